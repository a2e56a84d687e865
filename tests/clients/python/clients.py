"""Three clients behind the same few verbs. Each works on partition 0.

`produce` takes librdkafka's settings and returns the acknowledged offsets.
"""

import json
import os
import subprocess
from contextlib import closing
from typing import NamedTuple

import confluent_kafka
import confluent_kafka.admin
import kafka

BROKER = os.environ["BROKER"]


class Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes]]


class ConfluentKafka:
    def __init__(self, broker=BROKER):
        self.config = {"bootstrap.servers": broker, "log_level": 3}
        self.admin = confluent_kafka.admin.AdminClient(self.config)

    def create(self, topic, config, partitions=1, replicas=1):
        new = confluent_kafka.admin.NewTopic(topic, partitions, replicas, config=config)
        wait(self.admin.create_topics([new])[topic])

    def delete(self, topic):
        wait(self.admin.delete_topics([topic])[topic])

    def partition_counts(self):
        topics = self.admin.list_topics(timeout=10).topics
        return {name: len(topic.partitions) for name, topic in topics.items()}

    def produce(self, topic, records, settings):
        producer = confluent_kafka.Producer(self.config | settings)
        producer.list_topics(topic, timeout=10)  # Or it looks the topic up a second later.
        reports = []
        for record in records:
            producer.produce(
                topic,
                partition=0,
                timestamp=record.timestamp,
                key=record.key,
                value=record.value,
                headers=record.headers,
                on_delivery=lambda error, message: reports.append(error or message.offset()),
            )
        assert producer.flush(10) == 0, "records were left unsent"
        return reports

    def consume(self, topic, start, count):
        # A group's name is required, though nothing joins it or commits to it.
        settings = {"group.id": "unused", "enable.auto.commit": False, "check.crcs": True}
        settings["fetch.wait.max.ms"] = 50
        with closing(confluent_kafka.Consumer(self.config | settings)) as consumer:
            consumer.list_topics(topic, timeout=10)
            consumer.assign([confluent_kafka.TopicPartition(topic, 0, start)])
            messages = consumer.consume(count, timeout=10)
        errors = [m.error() for m in messages if m.error()]
        assert not errors, errors
        return [
            Record(m.offset(), m.timestamp()[1], m.key(), m.value(), m.headers()) for m in messages
        ]

    def offset(self, topic, timestamp):
        spec = confluent_kafka.admin.OffsetSpec
        named = {-2: spec.earliest(), -1: spec.latest()}
        partition = confluent_kafka.TopicPartition(topic, 0)
        query = {partition: named.get(timestamp) or spec.for_timestamp(timestamp)}
        return wait(self.admin.list_offsets(query)[partition]).offset


def wait(future):
    return future.result(timeout=10)


class KafkaPython:
    def __init__(self):
        self.admin = kafka.KafkaAdminClient(bootstrap_servers=BROKER)

    def create(self, topic, config):
        options = {"num_partitions": 1, "replication_factor": 1, "configs": config}
        self.admin.create_topics({topic: options})

    def delete(self, topic):
        self.admin.delete_topics([topic])

    def partition_counts(self):
        return {topic["name"]: len(topic["partitions"]) for topic in self.admin.describe_topics()}

    def produce(self, topic, records, settings):
        codec = settings.get("compression.type", "none")
        producer = kafka.KafkaProducer(
            bootstrap_servers=BROKER,
            acks=settings.get("acks", "all"),
            enable_idempotence=settings.get("enable.idempotence", False),
            compression_type=None if codec == "none" else codec,
        )
        with closing(producer):
            sent = [
                producer.send(topic, r.value, r.key, r.headers, 0, r.timestamp) for r in records
            ]
            return [future.get(timeout=10).offset for future in sent]

    def consume(self, topic, start, count):
        partition = kafka.TopicPartition(topic, 0)
        with self.consumer() as consumer:
            consumer.assign([partition])
            consumer.seek(partition, start)
            messages = [next(consumer) for _ in range(count)]
        return [Record(m.offset, m.timestamp, m.key, m.value, m.headers) for m in messages]

    def offset(self, topic, timestamp):
        partition = kafka.TopicPartition(topic, 0)
        with self.consumer() as consumer:
            if timestamp == -2:
                return consumer.beginning_offsets([partition])[partition]
            if timestamp == -1:
                return consumer.end_offsets([partition])[partition]
            found = consumer.offsets_for_times({partition: timestamp})[partition]
            return found.offset if found else -1

    def consumer(self):
        return closing(kafka.KafkaConsumer(bootstrap_servers=BROKER, fetch_max_wait_ms=50))


class Kcat(ConfluentKafka):
    """kcat cannot create or delete a topic, so it leaves those two to confluent-kafka.

    Nor can it choose timestamps or report offsets, and it gives all records the same headers.
    """

    def partition_counts(self):
        topics = json.loads(kcat("-L", "-J"))["topics"]
        return {topic["topic"]: len(topic["partitions"]) for topic in topics}

    def produce(self, topic, records, settings):
        flags = [f"-X{name}={str(value).lower()}" for name, value in settings.items()]
        flags += [f"-H{name}={value.decode()}" for name, value in records[0].headers]
        lines = b"".join(b"%s:%s\n" % (r.key or b"", r.value or b"") for r in records)
        kcat("-P", "-t", topic, "-p0", "-K:", "-Z", *flags, stdin=lines)

    def consume(self, topic, start, count):
        flags = ["-Xcheck.crcs=true", "-Xfetch.wait.max.ms=50"]
        lines = kcat("-C", "-t", topic, "-p0", f"-o{start}", f"-c{count}", "-J", *flags)
        return [parse_record(json.loads(line)) for line in lines.splitlines()]

    def offset(self, topic, timestamp):
        return int(kcat("-Q", "-t", f"{topic}:0:{timestamp}").split()[-1])


def kcat(*arguments, stdin=b""):
    command = ["kcat", "-b", BROKER, "-m10", *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def parse_record(fields):
    def encode(text):
        return None if text is None else text.encode()

    names, values = fields["headers"][::2], fields["headers"][1::2]
    headers = list(zip(names, map(encode, values)))
    key, value = encode(fields["key"]), encode(fields["payload"])
    return Record(fields["offset"], fields["ts"], key, value, headers)
