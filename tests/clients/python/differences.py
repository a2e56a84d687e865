"""All that may differ between a tool's output for Ringwater and for Kafka.

A rule is (commands, pattern, replacement), and applies where `commands` matches a command's start.
"""

import re

# Kafka's controller gives itself this entry. Ringwater has none, so it is given one first.
KAFKAS_OWN_ENTRY = "configs --broker-defaults --alter --add-config min.insync.replicas=1"

# What differs from one run to the next.
MASKS = [
    ("", r"^\s+(at \S+\(.*|\.\.\. \d+ more)$", ""),
    ("", r"127\.0\.0\.1:\d+", "ADDRESS"),
    ("", r"adminclient-\d+", "CLIENT"),
    ("topics", r"TopicId: \S+", "TopicId: ID"),
    ("topics", r"(?<=Isr: )[\d,]+", lambda isr: ",".join(sorted(isr[0].split(",")))),
    ("consumer-groups", r"\b([ab])-[-0-9a-f]{36} ", r"\1-ID "),
    ("consumer-groups", r" [\w+/-]{22} +(?=([ab] +)?/127)", " ID "),
    ("features", r"Epoch: \d+", "Epoch: N"),
    ("transactions", r"\b\d{13}\b", "TIME"),
    # Each of Ringwater's shards gives out producer ids from a block of its own.
    ("transactions (describe |list|find)", r"^(\S+ *\t\S+ *\t)\d+", r"\1ID"),
    ("transactions describe-producers", r"^\d+", "ID"),
    ("transactions describe ", r"(?<=TIME)\s+\d+", " DURATION"),
    ("log-dirs", r'"logDir":"[^"]+"', '"logDir":PATH'),
    ("reassign-partitions", r'"/[^"]+"', "PATH"),
    ("reassign-partitions", r"(?<=Proposed partition reassignment configuration\n).*", "RANDOM"),
    ("producer-perf-test", r"^.* max latency\.$", ""),  # Progress, if the run is slow.
    ("producer-perf-test", r"[\d.]+ (records/sec|MB/sec|ms)", r"N \1"),
    # All but the megabytes and the records.
    ("consumer-perf-test", r"^\d[^,]+, [^,]+, ([^,]+), [^,]+, (\d+), .*", r"\1, \2"),
]

# Ringwater words its refusals in its own way. The error, which names the exception, must agree.
WORDING = [
    ("", r"(\.errors\.\w+Exception): .*", r"\1"),
    ("topics", r"^(Error while executing topic command) : .*", r"\1"),
    ("features", r"^(Could not \w+ \S+ to \d+\.) .*", r"\1"),
]

OUR_TOPIC_SETTINGS = "ack.durability max.decompressed.batch.bytes"
OUR_BROKER_SETTINGS = """
    advertised.peer.listener group.max.metadata.bytes http.listener io.driver log.ack.durability
    log.journal.bytes log.max.open.files log.tail.cache.bytes max.decompressed.batch.bytes
    num.shards offsets.partition.max.groups peer.listener transaction.state.log.partition.max.ids
"""
HIDDEN_BY_KAFKA = """
    follower.replication.throttled.rate leader.replication.throttled.rate
    group.consumer.regex.refresh.interval.ms log.initial.task.delay.ms
    producer.id.expiration.check.interval.ms
"""
# Both list these broker settings, but Ringwater has other defaults,
OTHER_DEFAULTS = """
    broker.id broker.session.timeout.ms controller.quorum.fetch.timeout.ms
    group.consumer.assignment.interval.ms group.consumer.max.size group.initial.rebalance.delay.ms
    group.max.size leader.imbalance.check.interval.seconds listeners log.dir log.dirs
    max.connections metadata.log.max.record.bytes.between.snapshots node.id offsets.load.buffer.size
    offsets.topic.segment.bytes queued.max.request.bytes replica.lag.time.max.ms
    replica.selector.class add.partitions.to.txn.retry.backoff.max.ms
    transaction.state.log.load.buffer.size transaction.state.log.segment.bytes
"""
# or needs no change to run on one node,
SET_FOR_KAFKA = """
    offsets.topic.replication.factor transaction.state.log.min.isr
    transaction.state.log.replication.factor
"""
# or shows what is in force where Kafka shows null.
NULL_IN_KAFKA = """
    advertised.listeners broker.rack log.flush.interval.ms log.retention.minutes log.roll.jitter.ms
    log.roll.ms
"""


def setting(*lists):
    """Matches the line of any setting in those lists."""
    names = " ".join(lists).split()
    return rf"^ +({'|'.join(map(re.escape, names))})=.*"


ALL_OF_A_BROKER = "configs --broker 1 --describe --all"
ONLY_RINGWATER = [
    ("configs", setting(OUR_TOPIC_SETTINGS), ""),
    (ALL_OF_A_BROKER, setting(OUR_BROKER_SETTINGS, HIDDEN_BY_KAFKA), ""),
]
ONLY_KAFKA = [
    # Share groups and streams groups are absent.
    ("configs .* groups", r"^ +(share|streams|errors\.deadletterqueue)\..*", ""),
    ("features", r"^Feature: (kraft|share|streams)\.version.*", ""),
]
OTHER_VALUES = [
    (ALL_OF_A_BROKER, setting(OTHER_DEFAULTS, SET_FOR_KAFKA, NULL_IN_KAFKA), r"  \1=OTHER"),
    ("configs .* groups", setting("consumer.assignment.interval.ms"), r"  \1=OTHER"),
    # The default is held in milliseconds, so it is shown in those, and is no synonym in hours.
    (ALL_OF_A_BROKER, r"(?<= log\.retention\.ms=)604800000", "null"),
    ("configs", r", DEFAULT_CONFIG:log\.retention\.hours=168", ""),
    # These features have only the level that is in force.
    ("features", r"^(Feature: (metadata|eligible)\S+)\s+SupportedMinVersion: \S+", r"\1"),
]


def comparable(command, ours, kafkas):
    """Returns the lines of each output that must be the same."""
    ours = lines(command, ours, ONLY_RINGWATER)
    kafkas = lines(command, kafkas, ONLY_KAFKA)
    if command == ALL_OF_A_BROKER:
        # Ringwater has fewer broker settings.
        names = {line.partition("=")[0] for line in ours}
        kafkas = [line for line in kafkas if "=" not in line or line.partition("=")[0] in names]
    if command.startswith("consumer-groups --describe"):
        # Members come in the order of their ids' hashes.
        return sorted(ours), sorted(kafkas)
    if command.startswith(("transactions list", "transactions describe-producers")):
        # So do transactions and producers.
        return sorted(ours), sorted(kafkas)
    return ours, kafkas


def lines(command, output, own_rules):
    for commands, pattern, replacement in own_rules + MASKS + WORDING + OTHER_VALUES:
        if re.match(commands, command):
            output = re.sub(pattern, replacement, output, flags=re.MULTILINE)
    # A column is as wide as what it holds, so spacing does not count.
    return [" ".join(line.split()) for line in output.splitlines() if line.strip()]
