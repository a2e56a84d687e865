"""The commands that tests/clients/compare gives to Kafka's tools.

Arguments: the number of nodes, and the command that runs Tools.java.
"""

import sys
from contextlib import ExitStack

from confluent_kafka.admin import AdminClient

from comparison import BROKERS, OURS, Comparison
from differences import KAFKAS_OWN_ENTRY
from harness import check, eventually, expect
from members import CONFLUENT_KAFKA, Group
from stray import write_stray
from transactors import CONFLUENT_KAFKA as TRANSACTOR
from transactors import Transactor

NODES, *COMMAND = sys.argv[1:]
SUCCESS, FAILURE = "exit status 0", "exit status 1"
FIND_HANGING = "transactions find-hanging --max-transaction-timeout 0"
NONE_HANGING = r"Duration\(min\)\s+exit"

comparison = Comparison(COMMAND)
once, soon = comparison.once, comparison.soon


def main():
    stories = {
        "1": [topics, topic_configs, other_configs, console, offsets, log_dirs, deleted_records]
        + [live_groups, offset_resets, deleted_groups, perf_tests, features]
        + [transactions, hanging_transactions],
        "3": [reassignments, elections],
    }
    with comparison:
        for broker in BROKERS:
            await_nodes(broker)
        comparison.run(KAFKAS_OWN_ENTRY, OURS)
        for story in stories[NODES]:
            story()


def await_nodes(broker):
    admin = AdminClient({"bootstrap.servers": broker, "log_level": 0})
    eventually(lambda: expect("nodes", len(admin.list_topics(timeout=5).brokers), int(NODES)), 120)


def topics():
    create = "topics --create --topic"
    once(f"{create} orders --partitions 2 --config retention.ms=86400000", "Created")
    once(f"{create} doomed", "Created")
    soon("topics --list", "doomed\norders")
    soon("topics --describe", "doomed.*PartitionCount: 2")
    once(f"{create} orders", "already exists")
    once(f"{create} orders --if-not-exists", SUCCESS)
    once(f"{create} wide --replication-factor 2", "InvalidReplicationFactor")
    once(f"{create} a/slash", "InvalidTopic")
    once(f"{create} odd --config retention.ms=soon", FAILURE)
    once("topics --alter --topic orders --partitions 3", SUCCESS)
    soon("topics --describe --topic orders", "PartitionCount: 3")
    once("topics --alter --topic orders --partitions 2", "InvalidPartitions")
    soon("topics --describe --topics-with-overrides", "retention.ms=86400000")
    soon("topics --describe --at-min-isr-partitions", "Partition: 2")
    soon("topics --describe --topic orders --partition-size-limit-per-response 1", "Partition: 2")
    once("topics --delete --topic doomed", SUCCESS)
    soon("topics --list", "^orders")
    once("topics --describe --topic doomed", "does not exist")


def topic_configs():
    orders = "configs --entity-type topics --entity-name orders"
    once(
        f"{orders} --alter --add-config segment.ms=600000,cleanup.policy=[compact,delete]", "Compl"
    )
    soon(f"{orders} --describe", "segment.ms=600000")
    once(f"{orders} --alter --delete-config cleanup.policy,retention.ms", "Completed")
    soon(f"{orders} --describe --all", "cleanup.policy=delete")
    for wrong in ["no.such.setting=1", "segment.bytes=1", "compression.type=zip"]:
        once(f"{orders} --alter --add-config {wrong}", "InvalidConfiguration")
    soon("configs --entity-type topics --describe", "segment.ms=600000")
    once("configs --topic absent --describe", "doesn't exist")


def other_configs():
    for brokers in ["--broker-defaults", "--broker 1"]:
        once(f"configs {brokers} --alter --add-config log.retention.ms=7200000", "Completed")
        soon(f"configs {brokers} --describe", "log.retention.ms=7200000")
    soon("configs --topic orders --describe --all", "DYNAMIC_BROKER_CONFIG:log.retention.ms")
    soon("configs --broker 1 --describe --all", "num.partitions=1")
    once("configs --broker 1 --alter --add-config node.id=2", "InvalidRequest")
    for brokers in ["--broker-defaults", "--broker 1"]:
        once(f"configs {brokers} --alter --delete-config log.retention.ms", "Completed")
    soon("configs --entity-type brokers --describe", "Default configs")

    tuned = "configs --entity-type groups --entity-name tuned"
    once(f"{tuned} --alter --add-config consumer.session.timeout.ms=50000", "Completed")
    soon(f"{tuned} --describe", "consumer.session.timeout.ms=50000")
    soon(f"{tuned} --describe --all", "consumer.heartbeat.interval.ms")
    soon("configs --entity-type groups --describe", "tuned")
    once(f"{tuned} --alter --add-config consumer.session.timeout.ms=1", "InvalidConfiguration")


def console():
    parse = "--reader-property parse.key=true --reader-property parse.headers=true"
    produce = f"console-producer --topic orders --sync {parse} --reader-property null.marker=-"
    once(produce, SUCCESS, "".join(f"n:{i}\tkey-{i}\t{i % 7 or '-'}\n" for i in range(30)))

    fields = ["partition", "offset", "key", "headers", "epoch"]
    shown = " ".join(f"--formatter-property print.{field}=true" for field in fields)
    consume = "console-consumer --topic orders --timeout-ms 30000"
    for partition in range(3):
        once(f"{consume} --partition {partition} --offset 1 --max-messages 4 {shown}", "total of 4")

    once("topics --create --topic lines", "Created")
    soon("get-offsets --topic lines", "lines:0:0")
    once("console-producer --topic lines --sync --compression-codec zstd", SUCCESS, "a\nb\nc\nd\n")
    for protocol in ["classic", "consumer"]:
        group = f"--group console-{protocol} --command-property group.protocol={protocol}"
        consume = f"console-consumer --topic lines {group} --from-beginning --max-messages 2"
        once(consume, "a\nb\n")
        once(consume, "c\nd\n")


def offsets():
    for time in ["earliest", "latest", "max-timestamp", "earliest-local", "1"]:
        soon(f"get-offsets --topic orders --time {time}", r"orders:2:\d")
    soon("get-offsets --topic orders --time 99999999999999", f"^\n{SUCCESS}")
    soon("get-offsets --topic-partitions orders:1-,lines:0", "lines:0:4")
    once("get-offsets --topic absent", "Could not match")


def deleted_records():
    def delete(topic, partition, offset, pattern):
        plan = {"version": 1, "partitions": [{"topic": topic, "partition": partition}]}
        plan["partitions"][0]["offset"] = offset
        once("delete-records --offset-json-file FILE", pattern, plan)

    delete("orders", 0, 3, "low_watermark: 3")
    delete("orders", 0, 1, "low_watermark: 3")
    delete("orders", 1, -1, "low_watermark: [1-9]")
    delete("orders", 2, 1000, "OffsetOutOfRange")
    once("topics --create --topic table --config cleanup.policy=compact", "Created")
    soon("get-offsets --topic table", "table:0:0")
    delete("table", 0, 0, "PolicyViolation")
    soon("get-offsets --topic orders --time earliest", "orders:0:3")
    consume = "console-consumer --topic orders --partition 0 --offset earliest --max-messages 1"
    once(f"{consume} --formatter-property print.offset=true", "Offset:3")


def log_dirs():
    soon("log-dirs --describe --topic-list orders,lines", '"partition":"orders-2"')
    once("log-dirs --describe --broker-list 7", FAILURE)


def live_groups():
    for protocol in ["eager", "consumer"]:
        with ExitStack() as stack:
            for broker in BROKERS:
                group = stack.enter_context(Group(protocol, CONFLUENT_KAFKA, broker))
                group.add_topic()
                for instance in ["a", "b"]:
                    group.join(protocol=protocol, instance=instance)
                    group.settle()
            describe = f"consumer-groups --describe --group {protocol}"
            for view in ["--offsets", "--members", "--state"]:
                soon(f"{describe} {view}", "rdkafka|Stable")
                soon(f"{describe} {view} --verbose", "rdkafka|Stable")
            soon("consumer-groups --list --state stable --type", f"{protocol} .* Stable")

            in_use = f"consumer-groups --group {protocol} --topic {protocol}"
            once(f"{in_use} --reset-offsets --to-earliest --execute", "inactive")
            once(f"{in_use} --delete-offsets", "subscribed")
            once(f"consumer-groups --delete --group {protocol}", "GroupNotEmpty")
    soon("consumer-groups --list", "console-classic")
    soon("consumer-groups --list --type consumer", "console-consumer")
    soon("groups --list", "console-classic +Classic")
    once("consumer-groups --describe --group absent", "not found")


def offset_resets():
    for group in ["console-classic", "console-consumer", "new"]:
        reset = f"consumer-groups --reset-offsets --group {group}"
        for target in ["--to-latest", "--shift-by -2", "--to-offset 5", "--by-duration PT1H"]:
            once(f"{reset} --topic orders {target} --execute", "NEW-OFFSET.*orders")
        once(f"{reset} --topic orders:2 --to-datetime 2100-01-01T00:00:00.000 --execute", "orders")
        once(f"{reset} --all-topics --to-earliest --dry-run --export", "orders,0,3")
        once(f"{reset} --from-file FILE --execute", "lines +0 +1", "lines,0,1\n")
        soon(f"consumer-groups --describe --group {group}", "no active members.*lines +0 +1 +4 +3")
        soon(f"consumer-groups --describe --group {group} --state", "Empty")


def deleted_groups():
    once("consumer-groups --delete-offsets --group new --topic orders:0,1", "Successful")
    once("consumer-groups --delete-offsets --group absent --topic orders", "does not exist")
    once("topics --delete --topic lines", SUCCESS)
    soon("consumer-groups --describe --group new", "^(?!.*lines).*orders +2")
    once("consumer-groups --delete --group new --group console-consumer", "successful")
    once("consumer-groups --delete --group new", "GroupIdNotFound")
    soon("consumer-groups --list", "^(?!.*new).*console-classic")


def perf_tests():
    once("topics --create --topic load --partitions 4", "Created")
    soon("get-offsets --topic load", "load:3:0")
    load = "--topic load --num-records 5000"
    once(f"producer-perf-test {load} --record-size 1000 --throughput -1", "5000 records sent")
    for protocol in ["classic", "consumer"]:
        group = f"--group perf-{protocol} --command-property group.protocol={protocol}"
        once(f"consumer-perf-test {load} {group} --timeout 60000", r"4\.7684, [\d.]+, 5000,")


def features():
    soon("features describe", "group.version")
    once("features downgrade --feature group.version=0 --dry-run", "can be downgraded")
    once("features disable --feature group.version", "was disabled")
    soon("features describe", r"group.version[^\n]*FinalizedVersionLevel: 0")
    once("features upgrade --feature group.version=1", "was upgraded")
    soon("features describe", r"group.version[^\n]*FinalizedVersionLevel: 1")
    for level, change in [(0, "downgrade"), (1, "upgrade"), (2, "upgrade")]:
        once(f"features {change} --feature transaction.version={level}", f"was {change}d")
        soon("features describe", rf"transaction.version[^\n]*FinalizedVersionLevel: {level}")
    once("features upgrade --feature transaction.version=3", "Could not upgrade")
    once("features upgrade --feature group.version=9", "Could not upgrade")
    once("features upgrade --feature no.such.version=1", "Could not upgrade")
    once("features downgrade --feature metadata.version=7", "Could not downgrade")


def transactions():
    once("topics --create --topic ledger --partitions 2", "Created")
    soon("get-offsets --topic ledger", "ledger:1:0")
    for name, end in [("committed", "commit"), ("aborted", "abort"), ("open", None)]:
        for broker in BROKERS:
            with Transactor(TRANSACTOR, broker, name) as transactor:
                transactor.transact(end, "ledger", name, name)
        state = f"Complete{end.title()}" if end else "Ongoing.*ledger-0"
        soon(f"transactions describe --transactional-id {name}", state)
    soon("transactions list", "open.*Ongoing")
    soon("transactions list --duration-filter 3600000", r"TransactionState\s+exit")
    soon("transactions list --transactional-id-pattern .*ted", "^(?!.*open).*aborted")
    once("transactions list --transactional-id-pattern (", "INVALID_REGULAR_EXPRESSION")
    once("transactions describe --transactional-id absent", "could not be found")
    soon("transactions describe-producers --topic ledger --partition 0", r"\t4 ")
    # Its coordinator knows of this one, so it does not hang.
    soon(f"{FIND_HANGING} --topic ledger", NONE_HANGING)

    once("transactions forceTerminateTransaction --transactionalId open", SUCCESS)
    soon("transactions describe --transactional-id open", "Empty")
    soon("transactions describe-producers --topic ledger --partition 0", r"^(?!.*\t4 )")
    once("transactions abort --topic ledger --partition 0 --start-offset 4", "Could not find")


def hanging_transactions():
    verify = "transaction.partition.verification.enable"
    once("topics --create --topic stuck", "Created")
    soon("get-offsets --topic stuck", "stuck:0:0")
    for verifies, error in [("true", "INVALID_TXN_STATE"), ("false", "NO_ERROR")]:
        once(f"configs --broker-defaults --alter --add-config {verify}={verifies}", "Completed")
        soon("configs --broker 1 --describe --all", f"{verify}={verifies}")
        with check(f"a write outside any transaction gets {error} if {verify}={verifies}", 60):
            expect("errors", [write_stray(it, "stuck") for it in BROKERS], [error, error])
    once("console-producer --topic stuck --sync", SUCCESS, "later\n")
    read = "console-consumer --topic stuck --partition 0 --offset 0 --max-messages 1"
    read += " --isolation-level read_committed"
    once(f"{read} --timeout-ms 2000", "total of 0")
    soon(f"{FIND_HANGING} --topic stuck", r"stuck\s+0 ")
    soon(f"{FIND_HANGING} --broker-id 1", r"stuck\s+0 ")
    once("transactions abort --topic stuck --partition 0 --start-offset 0", SUCCESS)
    soon(f"{FIND_HANGING} --broker-id 1", NONE_HANGING)
    soon("transactions describe-producers --topic stuck --partition 0", "None")
    once(f"{read} --timeout-ms 30000", "^later")


def reassign(options, pattern, *replicas, run=once):
    """Each list of replicas is for one partition of `moved`."""
    moves = [{"topic": "moved", "partition": i, "replicas": it} for i, it in enumerate(replicas)]
    plan = {"version": 1, "partitions": moves}
    run(f"reassign-partitions --reassignment-json-file FILE {options}", pattern, plan)


def reassignments():
    describe = "topics --describe --topic moved"
    placed = "--replica-assignment 1:2,2:3 --config min.insync.replicas=1"
    once(f"topics --create --topic moved {placed}", "Created")
    soon(describe, "Isr: 1,2.*Isr: 2,3")
    generate = "reassign-partitions --generate --topics-to-move-json-file FILE --broker-list 1,2,3"
    soon(generate, "Proposed", {"version": 1, "topics": [{"topic": "moved"}]})

    reassign("--execute", "Successfully started", [3, 2], [2, 3, 1])
    reassign("--verify", "moved-0 is completed.*moved-1 is completed", [3, 2], [2, 3, 1], run=soon)
    soon(describe, "Replicas: 3,2.*Replicas: 2,3,1")
    reassign("--execute", "Unknown broker", [3, 7])

    load = "--num-records 20000 --record-size 1000 --throughput -1 --command-property batch.size=200000"
    once(f"producer-perf-test --topic moved {load}", "20000 records sent")
    reassign("--execute --throttle 1000", "throttle limit was set", [3, 2, 1])
    soon("reassign-partitions --list", "adding: 1")
    soon(describe, "Adding Replicas: 1")
    soon("configs --entity-type brokers --entity-name 1 --describe", "throttled.rate")
    reassign("--verify", "still in progress", [3, 2, 1])
    reassign("--cancel", "Successfully cancelled", [3, 2, 1])
    soon("reassign-partitions --list", "No partition reassignments")
    soon(describe, "^(?!.*throttled).*Replicas: 3,2\t")


def elections():
    describe = "topics --describe --topic moved"
    reassign("--execute", "Successfully started", [2, 3], [1, 2, 3])
    soon(describe, "Leader: 3\tReplicas: 2,3.*Leader: 2\tReplicas: 1,2,3")
    elect = "leader-election --election-type preferred"
    once(f"{elect} --topic moved --partition 0", "Successfully completed")
    soon(describe, "Leader: 2\tReplicas: 2,3")
    once(f"{elect} --topic moved --partition 0", "Valid replica already elected")
    once(f"{elect} --all-topic-partitions", "Successfully completed.*moved-1")
    soon(describe, "Leader: 1\tReplicas: 1,2,3")
    both = {"partitions": [{"topic": "moved", "partition": index} for index in range(2)]}
    once("leader-election --election-type unclean --path-to-json-file FILE", "already", both)
    once(f"{elect} --topic absent --partition 0", "UnknownTopicOrPartition")


if __name__ == "__main__":
    main()
