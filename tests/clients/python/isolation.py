"""Has one client commit, abort, and read what was committed.

Arguments: the client's name, and the command that runs its transactor.
"""

import sys

from clients import BROKER, ConfluentKafka, kcat
from harness import check, eventually, expect
from transactors import CONFLUENT_KAFKA, Transactor

NAME, *COMMAND = sys.argv[1:]
TOPIC = f"{NAME}-transactions"


def main():
    with check(f"{NAME} reads committed transactions and no aborted one", 45):
        client = ConfluentKafka()
        client.create(TOPIC, {}, partitions=2)
        eventually(lambda: expect("end of a new topic", client.offset(TOPIC, -1), 0))
        (kcat_commits if NAME == "kcat" else commits_and_aborts)()


def commits_and_aborts():
    with Transactor(COMMAND, BROKER, TOPIC) as transactor:
        for number, end in enumerate(["commit", "abort", "commit", "abort", "abort", "commit"]):
            transactor.transact(end, TOPIC, f"{end}-{number}", "elsewhere")
        committed = ["commit-0", "commit-2", "commit-5"]
        expect("values", transactor.do("read", TOPIC, committed[-1]), committed)


def kcat_commits():
    """kcat aborts only on a signal, and does not say when it has written."""
    with Transactor(CONFLUENT_KAFKA, BROKER, f"{TOPIC}-aborted") as other:
        for value in [b"first", b"second"]:
            other.transact("abort", TOPIC, "aborted")
            kcat("-P", "-t", TOPIC, "-p0", f"-Xtransactional.id={TOPIC}", stdin=value + b"\n")
    read = kcat("-C", "-t", TOPIC, "-p0", "-c2", "-Xisolation.level=read_committed")
    expect("values", read.split(), [b"first", b"second"])


if __name__ == "__main__":
    main()
