"""Has Kafka's DumpLogSegments read all that transactions leave on disk.

With no arguments, it makes the transactions. Once the broker has stopped, it is given the data
directory and the tool's command.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from clients import BROKER, ConfluentKafka
from files import NOISE, find
from harness import check, eventually, expect
from transactors import CONFLUENT_KAFKA, Transactor

# The name of the topic, the transactional id and the group.
NAME = "dumped"
SOURCE = "dumped-source"
# Each of these is a record and a marker. They fill more than a segment.
ENDS = ["abort", "commit"] * 4
VALUE = "x" * 200_000
# After them come two that copy a record, and one that stays open.
COPY_ENDS = ["abort", "commit"]
ALL_ENDS = ENDS + COPY_ENDS
OPEN_OFFSET = 2 * len(ALL_ENDS)


def transact():
    client = ConfluentKafka()
    for topic in [SOURCE, NAME]:
        client.create(topic, {"segment.bytes": "1048576"})
    eventually(lambda: expect("ends", [client.offset(it, -1) for it in [SOURCE, NAME]], [0, 0]))
    with Transactor(CONFLUENT_KAFKA, BROKER, NAME, SOURCE) as transactor:
        transactor.transact("commit", SOURCE, "copied")
        for end in ENDS:
            transactor.transact(end, NAME, VALUE)
        for number, end in enumerate(COPY_ENDS, len(ENDS)):
            transactor.do("begin")
            while client.offset(NAME, -1) <= 2 * number:
                transactor.do("copy", NAME, "-")
            transactor.do(end)
        transactor.transact(None, NAME, "open")


def read_files(data, *command):
    def dump(pattern, option="--deep-iteration", last=0):
        files = ",".join(map(str, sorted(Path(data).glob(pattern))[-last:]))
        assert files, f"no file is like {pattern}"
        arguments = [*command, option, "--files", files]
        done = subprocess.run(arguments, capture_output=True, text=True, check=True)
        expect("complaints", [it for it in done.stderr.splitlines() if not NOISE.match(it)], [])
        return done.stdout

    with check("DumpLogSegments reads the markers of transactions"):
        markers = find(r"^\| offset: (\d+) .* endTxnMarker: (\w+) coord", dump(f"{NAME}-0/*.log"))
        want = [(str(2 * i + 1), end.upper()) for i, end in enumerate(ALL_ENDS)]
        expect("markers", markers, want)

    with check("DumpLogSegments reads the .txnindex files"):
        entry = r"firstOffset: (\d+) lastOffset: (\d+) lastStableOffset: (\d+)"
        aborted = [tuple(map(int, it)) for it in find(entry, dump(f"{NAME}-0/*.txnindex"))]
        starts = [2 * i for i, end in enumerate(ALL_ENDS) if end == "abort"]
        expect("aborted", aborted, [(start, start + 1, start + 2) for start in starts])

    with check("DumpLogSegments finds an open transaction in a .snapshot"):
        snapshot = dump(f"{NAME}-0/*.snapshot", last=1)
        starts = set(find(r"currentTxnFirstOffset: (\S+)", snapshot))
        expect("open", starts, {f"OptionalLong[{OPEN_OFFSET}]"})

    with check("DumpLogSegments decodes __transaction_state"):
        check_states(dump("__transaction_state-*/*.log", "--transaction-log-decoder"))

    with check("DumpLogSegments decodes offsets that were committed in transactions"):
        check_offsets(dump("__consumer_offsets-*/*.log", "--offsets-decoder"))


def check_states(dump):
    """The records of all other transactional ids must decode too."""
    values = []
    for line in find(r"^\| offset: .*", dump):
        decoded = re.search(r" key: (\{.*\}) payload: (\{.*\}|<DELETE>)$", line)
        assert decoded, f"not decoded: {line}"
        if json.loads(decoded[1])["data"]["transactionalId"] == NAME:
            values.append(json.loads(decoded[2])["data"])
    states = [value["transactionStatus"] for value in values]
    ends = [end.title() for end in ["commit", *ALL_ENDS]]
    want = ["Empty", *(step + end for end in ends for step in ["Prepare", "Complete"])]
    expect("states", [state for state in states if state != "Ongoing"], want)
    expect("last state", states[-1], "Ongoing")
    expect(
        "partitions", values[-1]["transactionPartitions"], [{"topic": NAME, "partitionIds": [0]}]
    )
    expect("timeout", values[-1]["transactionTimeoutMs"], 60_000)


def check_offsets(dump):
    key = f'"group":"{NAME}","topic":"{SOURCE}","partition":0'
    commits = find(rf'producerId: (\d+) .* isTransactional: true .*\n.*{key}.*"offset":(\d+)', dump)
    expect("offsets", [offset for _, offset in commits], ["1", "1"])
    markers = find(rf"producerId: {commits[0][0]} .*\n.* endTxnMarker: (\w+)", dump)
    expect("markers", markers, [end.upper() for end in COPY_ENDS])


if __name__ == "__main__":
    if sys.argv[1:]:
        read_files(*sys.argv[1:])
    else:
        with check("transactions end in every way, and one stays open"):
            transact()
