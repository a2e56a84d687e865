"""The contests of transactions."""

from . import host
from .brokers import KAFKA, Broker
from .contests import Contest, Row, Tools, scratch_topic

SECONDS, PRODUCERS = 3, 64
MEGABYTES, COMMIT_MILLIS = 600, 100

# Kafka looks every 20 ms whether a producer's last transaction has been completed.
NO_BACKOFF = "add.partitions.to.txn.retry.backoff.ms=1"


def latency(tools: Tools, broker: Broker, seconds: float = SECONDS) -> float:
    return tools.measure(broker, "relayed", "relay", seconds)


def latency_with_flush(tools: Tools, broker: Broker) -> float:
    if broker.product != KAFKA:
        return latency(tools, broker)
    return tools.measure(broker, "flushed", "relay", SECONDS, "--flush")


def commits(tools: Tools, broker: Broker, seconds: float = SECONDS) -> float:
    with scratch_topic(broker) as topic:
        return tools.measure(broker, topic, "transactions", PRODUCERS, seconds)


def warm_up(tools: Tools, broker: Broker, seconds: float) -> None:
    """Kafka needs this long under each load before it stops getting faster."""
    commits(tools, broker, seconds)
    latency(tools, broker, seconds)


def cpu_factor(tools: Tools, broker: Broker) -> float:
    """The broker's CPU for each record in transactions, over that for plain produce."""

    def nanos_for_a_record(*millis: int) -> float:
        with scratch_topic(broker) as topic:
            tools.measure(broker, topic, "stream", 1, *millis)
            before = host.cpu_seconds(broker.pid)
            records = tools.measure(broker, topic, "stream", MEGABYTES, *millis)
            return (host.cpu_seconds(broker.pid) - before) / records * 1e9

    plain, transactional = nanos_for_a_record(), nanos_for_a_record(COMMIT_MILLIS)
    host.say(f"           {plain:.0f} ns for a plain record, {transactional:.0f} in a transaction")
    return transactional / plain


CONTESTS = {
    "transactions": [
        Contest(
            [
                Row("Begin until read", "ms", latency, False, 1),
                Row("The same, Kafka's topic syncing", "ms", latency_with_flush, False, 2),
                Row("Commits of 64 producers", "a second", commits, True, 3),
                Row(
                    "CPU for a record, over plain produce", "times", cpu_factor, False, ceiling=1.1
                ),
            ],
            [NO_BACKOFF],
            warm_up=warm_up,
        ),
        Contest(
            [Row("Begin until read, all of Kafka's logs syncing", "ms", latency, False, 2)],
            [NO_BACKOFF, "log.flush.interval.messages=1"],
            warm_up=latency,
        ),
    ]
}
