"""Has one client's transactions outlive each node of three, and then fences its zombies.

Arguments: the client's name, and the command that runs its transactor.
"""

import sys
from contextlib import closing, contextmanager, suppress

from confluent_kafka import Consumer, TopicPartition

from harness import check, expect
from nodes import PARTITIONS, Cluster, patiently
from traffic import Loop, Reader
from transactors import Refused, Transactor

NAME, *COMMAND = sys.argv[1:]


def main():
    with check(f"{NAME} writes and copies exactly once while nodes die", 400), Cluster() as cluster:
        writes_and_copies(cluster)
    with check(f"{NAME} has its zombies fenced by a new coordinator", 200), Cluster() as cluster:
        fences_zombies(cluster)


def end_of(number):
    return "abort" if number % 4 == 1 else "commit"


def writes_and_copies(cluster):
    """One program writes each transaction's number to every partition, and another copies them."""
    cluster.create("written", "copied")
    writer = cluster.enter_context(Transactor(COMMAND, cluster.brokers, "writer"))
    copier = cluster.enter_context(Transactor(COMMAND, cluster.brokers, "copier", "written"))

    confirmed = set()

    def write(number):
        with replacing_if_lost(writer):
            writer.transact(end_of(number), "written", *[number for _ in PARTITIONS])
            confirmed.add(number)

    def copy(number):
        with replacing_if_lost(copier):
            copier.do("begin")
            copier.do("copy", "copied", f"{number}:")
            copier.do(end_of(number))

    with Reader(cluster.brokers, "written") as written, Reader(cluster.brokers, "copied") as copied:
        with Loop(copy) as copying:
            with Loop(write) as writing:

                def progress():
                    writing.progress(), copying.progress()
                    return min(map(len, copied.values))

                cluster.kill_each_node("written", progress)
            got = written.finish()
            # A commit that was not confirmed may have happened, in every partition or in none.
            ended = sorted(confirmed | set(map(int, got[0])))
            want = [str(number) for number in ended if end_of(number) == "commit"]
            expect("written", got, [want for _ in PARTITIONS])
            patiently(lambda: expect("all is copied", progress() >= len(want), True))
        for values in copied.finish():
            tags, numbers = zip(*(value.split(":") for value in values))
            expect("copied", list(numbers), want)
            expect("ends of the copies", {end_of(int(tag)) for tag in tags}, {"commit"})
    expect_nothing_left(cluster.brokers, "copier", "written")
    print(f"{writing.steps} transactions wrote, and {copying.steps} copied")


@contextmanager
def replacing_if_lost(transactor):
    """The only error allowed: franz-go gives up if it twice asks the dead node for a coordinator."""
    try:
        yield
    except Refused as refusal:
        if "unable to dial" not in str(refusal):
            raise
        print(f"replacing a client after {refusal}")
        patiently(lambda: transactor.do("init"))


def expect_nothing_left(brokers, group, topic):
    """The group's offsets are stable, and no committed record follows them."""
    config = {"bootstrap.servers": brokers, "group.id": group, "log_level": 0}
    config |= {"enable.auto.commit": False, "enable.partition.eof": True}
    with closing(Consumer(config | {"auto.offset.reset": "earliest"})) as consumer:
        consumer.assign([TopicPartition(topic, index) for index in PARTITIONS])
        events = [it.error() and it.error().name() for it in consumer.consume(len(PARTITIONS), 60)]
    expect("after the group's offsets", events, ["_PARTITION_EOF" for _ in PARTITIONS])


def fences_zombies(cluster):
    """Each holder of the id has a transaction open while nodes die. The next one aborts it."""
    cluster.create("fenced")

    def take_over(value):
        holder = cluster.enter_context(Transactor(COMMAND, cluster.brokers, "contested"))
        holder.transact("commit", "fenced", *[value for _ in PARTITIONS])
        holder.transact(None, "fenced", *[f"{value}-open" for _ in PARTITIONS])
        return holder

    with Reader(cluster.brokers, "fenced") as reader:
        first = take_over("first")
        cluster.bounce(cluster.coordinator_of("contested"))
        second = take_over("second")
        first.expect_fenced("commit")
        cluster.bounce(cluster.coordinator_of("contested"))
        third = take_over("third")
        second.expect_fenced("write", "fenced", *["zombie" for _ in PARTITIONS])
        with suppress(Refused):
            second.do("commit")
            raise AssertionError("a zombie could commit")
        cluster.bounce(cluster.coordinator_of("contested"))
        third.do("commit")
        want = ["first", "second", "third", "third-open"]
        expect("values", reader.finish(), [want for _ in PARTITIONS])


if __name__ == "__main__":
    main()
