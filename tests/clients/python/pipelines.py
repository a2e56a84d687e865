"""Has Kafka Streams, Kafka Connect or MirrorMaker 2 work exactly once while each of three nodes dies.

Arguments: streams, connect or mirror, and the command that runs it when given a file of settings.
MirrorMaker copies from the broker in $KAFKA.
"""

import json
import os
import sys
from collections import Counter
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

from confluent_kafka import Producer

from harness import check, expect
from nodes import PARTITIONS, Cluster, await_more, create, free_addresses, patiently
from traffic import Loop, Reader

NAME, *COMMAND = sys.argv[1:]
PAUSE_SECONDS = 0.005


def main():
    title, story = {
        "streams": ("Kafka Streams counts", streams),
        "connect": ("Kafka Connect reads a file", connect),
        "mirror": ("MirrorMaker 2 copies from Kafka", mirror),
    }[NAME]
    with check(f"{title} exactly once while nodes die", 600), Cluster() as cluster:
        print(f"{story(cluster)} records went through")


def streams(cluster):
    cluster.create("words", "counts")
    settings = {
        "application.id": "counter",
        "bootstrap.servers": cluster.brokers,
        "processing.guarantee": "exactly_once_v2",
        "replication.factor": 3,
        "state.dir": cluster.home / "state",
        "statestore.cache.max.bytes": 0,  # So that every count is written.
        "group.instance.id": "only",  # So that nothing waits for the killed program.
    }
    launch(cluster, settings)

    def word(number):
        return f"word-{number * number % 101}"

    with Reader(cluster.brokers, "counts") as reader:
        with feed(cluster.brokers, "words", word) as feeding:
            cluster.kill_each_node("counts", reader.progress)
            crash_the_program(cluster, settings, reader)
        got = {}
        for values in reader.finish(feeding.steps):
            for name, count in (value.split("=") for value in values):
                got.setdefault(name, []).append(int(count))
    want = Counter(map(word, range(feeding.steps)))
    expect("words", set(got), set(want))
    for name, count in want.items():
        expect(f"counts of {name}", got[name], list(range(1, count + 1)))
    return feeding.steps


def connect(cluster):
    """A sink is promised each record at least once, and so may have some twice."""
    cluster.create("lines")
    source, sink = cluster.home / "source", cluster.home / "sink"
    source.touch()
    rest = f"http://{free_addresses(1)[0]}"
    settings = {
        "bootstrap.servers": cluster.brokers,
        "group.id": "workers",
        "listeners": rest,
        "exactly.once.source.support": "enabled",
        "plugin.discovery": "service_load",
        "offset.flush.interval.ms": 500,
        "scheduled.rebalance.max.delay.ms": 0,
        "consumer.isolation.level": "read_committed",
        "consumer.group.instance.id": "only",
    }
    for part in ["config", "offset", "status"]:
        settings[f"{part}.storage.topic"] = f"connect-{part}"
    for part in ["key", "value"]:
        settings[f"{part}.converter"] = "org.apache.kafka.connect.storage.StringConverter"
    launch(cluster, settings)
    reads = {"file": source, "topic": "lines", "exactly.once.support": "required"}
    patiently(lambda: add_connector(rest, "FileStreamSource", reads))
    patiently(lambda: add_connector(rest, "FileStreamSink", {"file": sink, "topics": "lines"}))

    with Reader(cluster.brokers, "lines") as reader, source.open("a", buffering=1) as file:
        with Loop(lambda number: file.write(f"{number}\n"), PAUSE_SECONDS) as feeding:
            cluster.kill_each_node("lines", reader.progress)
            crash_the_program(cluster, settings, reader)
        got = [int(value) for values in reader.finish(feeding.steps) for value in values]
    expect("lines", sorted(got), list(range(feeding.steps)))
    patiently(lambda: expect("lines not in the sink", set(got) - numbers_in(sink), set()))
    return feeding.steps


def add_connector(rest, name, config):
    body = json.dumps(config | {"connector.class": name}, default=str).encode()
    headers = {"Content-Type": "application/json"}
    request = Request(f"{rest}/connectors/{name}/config", body, headers, method="PUT")
    build_opener(ProxyHandler({})).open(request, timeout=60).close()


def numbers_in(file):
    return set(map(int, file.read_text().split()))


def mirror(cluster):
    kafka = os.environ["KAFKA"]
    patiently(lambda: create(kafka, "events", 1))
    settings = {
        "clusters": "kafka, ringwater",
        "kafka.bootstrap.servers": kafka,
        "ringwater.bootstrap.servers": cluster.brokers,
        "kafka->ringwater.enabled": "true",
        "ringwater.exactly.once.source.support": "enabled",
        "dedicated.mode.enable.internal.rest": "true",
        "listeners": f"http://{free_addresses(1)[0]}",
        "ringwater.offset.flush.interval.ms": 500,
        "ringwater->kafka.emit.heartbeats.enabled": "false",
        "replication.factor": 3,
        "offset-syncs.topic.replication.factor": 1,  # This topic is in Kafka.
    }
    cluster.create()
    launch(cluster, settings)
    patiently(lambda: cluster.metadata().topics["kafka.events"])

    with Reader(cluster.brokers, "kafka.events") as reader:
        with feed(kafka, "events", str) as feeding:
            cluster.kill_each_node("kafka.events", reader.progress)
        want = [list(map(str, range(it, feeding.steps, len(PARTITIONS)))) for it in PARTITIONS]
        expect("events", reader.finish(feeding.steps), want)
        # Markers take offsets, so this shows that the copies were written in transactions.
        assert sum(reader.ends.values()) > feeding.steps, "no transaction ended"
    return feeding.steps


def launch(cluster, settings):
    file = cluster.home / "settings.properties"
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    cluster.spawn(NAME, [*COMMAND, file])


def crash_the_program(cluster, settings, reader):
    """It must then find its place, and its state, in what it had committed."""
    cluster.kill(NAME)
    launch(cluster, settings)
    await_more(reader.progress)


@contextmanager
def feed(brokers, topic, value_of):
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True, "log_level": 0})

    def write(number):
        producer.produce(topic, value_of(number), partition=number % len(PARTITIONS))

    with Loop(write, PAUSE_SECONDS) as feeding:
        yield feeding
    expect("unsent records", producer.flush(60), 0)


if __name__ == "__main__":
    main()
