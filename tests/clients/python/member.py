"""A member of a consumer group, as members.py describes it. The argument names the client."""

import os
import re
import subprocess
import sys
from contextlib import closing
from threading import Thread

BROKER, GROUP, TOPIC, PROTOCOL, INSTANCE, FETCH_BYTES = (
    os.environ[name] for name in ["BROKER", "GROUP", "TOPIC", "PROTOCOL", "INSTANCE", "FETCH_BYTES"]
)
BY_HAND = os.environ["COMMIT"] == "manual"

awaiting_end_of_input = Thread(target=sys.stdin.read, daemon=True)


def librdkafka_settings():
    settings = {
        "bootstrap.servers": BROKER,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": str(not BY_HAND).lower(),
        "auto.commit.interval.ms": 100,
        "fetch.wait.max.ms": 50,
        "max.partition.fetch.bytes": FETCH_BYTES,
        "check.crcs": "true",
        "log_level": 3,
    }
    if INSTANCE:
        settings["group.instance.id"] = INSTANCE
    if PROTOCOL == "consumer":
        return settings | {"group.protocol": "consumer"}
    assignor = {"eager": "range", "cooperative": "cooperative-sticky"}[PROTOCOL]
    return settings | {"partition.assignment.strategy": assignor, "heartbeat.interval.ms": 100}


def join_with_confluent_kafka():
    import confluent_kafka

    with closing(confluent_kafka.Consumer(librdkafka_settings() | {"group.id": GROUP})) as consumer:
        consumer.subscribe(
            [TOPIC],
            on_assign=lambda _, partitions: say_each("assigned", partitions),
            on_revoke=lambda _, partitions: say_each("revoked", partitions),
        )
        while awaiting_end_of_input.is_alive():
            if (m := consumer.poll(0.05)) is not None:
                assert not m.error(), m.error()
                say_read(m.topic(), m.partition(), m.offset(), m.timestamp()[1], m.key(), m.value())
                if BY_HAND:
                    consumer.commit(m, asynchronous=False)


def join_with_kafka_python():
    import kafka
    from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
    from kafka.coordinator.assignors.range import RangePartitionAssignor

    class Listener(kafka.ConsumerRebalanceListener):
        def on_partitions_assigned(self, assigned):
            say_each("assigned", assigned)

        def on_partitions_revoked(self, revoked):
            say_each("revoked", revoked)

    assignors = {"eager": RangePartitionAssignor, "cooperative": CooperativeStickyAssignor}
    consumer = kafka.KafkaConsumer(
        bootstrap_servers=BROKER,
        group_id=GROUP,
        group_instance_id=INSTANCE or None,
        partition_assignment_strategy=[assignors[PROTOCOL]],
        auto_offset_reset="earliest",
        enable_auto_commit=not BY_HAND,
        auto_commit_interval_ms=100,
        heartbeat_interval_ms=100,
        fetch_max_wait_ms=50,
        max_partition_fetch_bytes=int(FETCH_BYTES),
    )
    with closing(consumer):
        consumer.subscribe([TOPIC], listener=Listener())
        while awaiting_end_of_input.is_alive():
            for messages in consumer.poll(500).values():
                for m in messages:
                    say_read(m.topic, m.partition, m.offset, m.timestamp, m.key, m.value)
                if BY_HAND:
                    consumer.commit()


def join_with_kcat():
    """kcat prints records as it is told to, but rebalances only in its log."""
    flags = [f"-X{name}={value}" for name, value in librdkafka_settings().items()]
    command = ["kcat", *flags, "-u", "-Z", "-f", r"read %t %p %o %T %k %s\n", "-G", GROUP, TOPIC]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as kcat:
        Thread(target=lambda: (awaiting_end_of_input.join(), kcat.terminate()), daemon=True).start()
        for line in kcat.stdout:
            if line.startswith("read "):
                say(line.strip().replace("NULL", "null"))
            elif " rebalanced" in line:
                event = "revoked" if "revoke" in line else "assigned"
                for topic, partition in re.findall(r"(\S+) \[(\d+)\]", line):
                    say(event, topic, partition)
            elif not re.match("% (Waiting for group|Reached end)", line):
                sys.stderr.write(line)
    sys.exit(kcat.returncode)


def say(*words):
    print(" ".join(map(str, words)), flush=True)


def say_each(event, partitions):
    for it in partitions:
        say(event, it.topic, it.partition)


def say_read(topic, partition, offset, timestamp, key, value):
    text = "null" if value is None else value.decode()
    say("read", topic, partition, offset, timestamp, key.decode(), text)


if __name__ == "__main__":
    awaiting_end_of_input.start()
    {
        "confluent-kafka": join_with_confluent_kafka,
        "kafka-python": join_with_kafka_python,
        "kcat": join_with_kcat,
    }[sys.argv[1]]()
