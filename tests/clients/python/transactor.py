"""A transactor, as transactors.py describes it. The argument names the client."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import confluent_kafka
import kafka
from confluent_kafka import TopicPartition

BROKER, ID, SOURCE = (os.environ[name] for name in ["BROKER", "TRANSACTIONAL_ID", "SOURCE"])


class ConfluentKafka:
    def __init__(self):
        self.config = {"bootstrap.servers": BROKER, "log_level": 0}
        self.producers = []  # None is let go, since one that is stuck might not close.

    def init(self):
        self.start_producer()
        config = {"group.id": ID, "isolation.level": "read_committed", "fetch.wait.max.ms": 100}
        config |= {"enable.auto.commit": False, "auto.offset.reset": "earliest"}
        self.consumer = confluent_kafka.Consumer(self.config | config)
        if SOURCE:
            self.consumer.subscribe([SOURCE])

    def start_producer(self):
        self.producer = confluent_kafka.Producer(self.config | {"transactional.id": ID})
        self.producers.append(self.producer)
        self.producer.list_topics()  # Or it looks for its coordinator, and topics, a second later.
        self.producer.init_transactions()

    def begin(self):
        self.producer.begin_transaction()
        self.starts = {}

    def write(self, topic, *values):
        self.send(topic, enumerate(values))

    def copy(self, topic, tag):
        messages = self.poll()
        self.starts = {it.partition(): it.offset() for it in reversed(messages)} | self.starts
        try:
            self.forward(messages, topic, tag)
        except TimeoutError:
            # librdkafka waits for ever for a group's coordinator that has left the metadata, and
            # asks no broker for another: github.com/confluentinc/librdkafka/issues/5511.
            print("replacing a producer that is stuck sending offsets", file=sys.stderr)
            self.start_producer()
            self.producer.begin_transaction()
            self.forward(messages, topic, tag)

    def forward(self, messages, topic, tag):
        self.send(topic, [(it.partition(), tag.encode() + it.value()) for it in messages])
        if ends := {it.partition(): it.offset() + 1 for it in messages}:
            offsets = [TopicPartition(SOURCE, *end) for end in ends.items()]
            group = self.consumer.consumer_group_metadata()
            # In a thread, since the call ignores its own timeout when it is stuck.
            send = self.producer.send_offsets_to_transaction
            ThreadPoolExecutor().submit(send, offsets, group).result(10)

    def commit(self):
        self.producer.commit_transaction()

    def abort(self):
        self.producer.abort_transaction()
        for start in self.starts.items():
            self.consumer.seek(TopicPartition(SOURCE, *start))

    def read(self, topic, last):
        self.consumer.list_topics(topic)
        self.consumer.assign([TopicPartition(topic, 0, 0)])
        values = []
        while last not in values:
            values += [message.value().decode() for message in self.poll()]
        return values

    def send(self, topic, placed_values):
        errors = []
        for partition, value in placed_values:
            self.producer.produce(
                topic, value, partition=partition, on_delivery=lambda error, _: errors.append(error)
            )
        self.producer.flush()
        assert not any(errors), errors

    def poll(self):
        messages = self.consumer.consume(500, timeout=0.05)
        errors = [message.error() for message in messages if message.error()]
        assert not errors, errors
        return messages


class KafkaPython:
    """No check has it copy."""

    def init(self):
        self.producer = kafka.KafkaProducer(bootstrap_servers=BROKER, transactional_id=ID)
        self.producer.init_transactions()

    def begin(self):
        self.producer.begin_transaction()

    def write(self, topic, *values):
        for partition, value in enumerate(values):
            self.producer.send(topic, value.encode(), partition=partition).get()

    def commit(self):
        self.producer.commit_transaction()

    def abort(self):
        self.producer.abort_transaction()

    def read(self, topic, last):
        settings = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
        settings |= {"bootstrap_servers": BROKER, "fetch_max_wait_ms": 50}
        with closing(kafka.KafkaConsumer(**settings)) as consumer:
            consumer.assign([kafka.TopicPartition(topic, 0)])
            values = []
            while last not in values:
                values.append(next(consumer).value.decode())
        return values


def main(name):
    client = {"confluent-kafka": ConfluentKafka, "kafka-python": KafkaPython}[name]()
    for verb, *words in map(str.split, sys.stdin):
        try:
            print("ok", *getattr(client, verb)(*words) or [], flush=True)
        except Exception as error:  # noqa: BLE001
            print("error", repr(error.__cause__ or error), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
