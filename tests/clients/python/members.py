"""Consumer groups whose members are processes, so that one check serves every client.

A member's program is told what to do by its environment:

    BROKER, GROUP
    TOPIC          a name, or a pattern if it begins with ^
    PROTOCOL       eager or cooperative, which are classic; or consumer, which is KIP-848
    COMMIT         auto or manual
    INSTANCE       a static member's id, or nothing
    FETCH_BYTES    the limit for a partition in one fetch

It starts from the earliest offset if there is no commit, and closes its client when its input ends.
It reports on stdout, a line at a time:

    assigned TOPIC PARTITION
    revoked TOPIC PARTITION
    read TOPIC PARTITION OFFSET TIMESTAMP KEY VALUE    where VALUE may be null
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from confluent_kafka import ConsumerGroupTopicPartitions, Producer

from clients import ConfluentKafka, wait
from harness import eventually, expect

# Less than a session, so that a member whose leaving goes unnoticed fails the check.
PATIENCE_SECONDS = 30
CHECK_SECONDS = 90
START_MS = int(time.time() - 3600) * 1000
CONFLUENT_KAFKA = [sys.executable, Path(__file__).with_name("member.py"), "confluent-kafka"]


class Read(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: str
    value: str


class Member:
    def __init__(self, command, settings):
        self.owned = set()
        self.revoked = []
        self.read = []
        environment = os.environ | {name.upper(): str(value) for name, value in settings.items()}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=environment, text=True, **pipes)
        self.listener = Thread(target=self.listen)
        self.listener.start()

    def listen(self):
        for line in self.process.stdout:
            match [int(word) if word.isdigit() else word for word in line.split()]:
                case ["assigned", *partition]:
                    self.owned.add(tuple(partition))
                case ["revoked", *partition]:
                    self.owned.discard(tuple(partition))
                    self.revoked.append(tuple(partition))
                case ["read", *fields]:
                    self.read.append(Read(*fields))

    def stop(self):
        self.process.stdin.close()
        try:
            self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()
            self.listener.join()


class Group(ExitStack):
    """A group, the topics that it should read, and all that was written to them."""

    def __init__(self, name, command, broker, **settings):
        super().__init__()
        self.name = name
        self.command = command
        defaults = {"topic": name, "commit": "auto", "instance": "", "fetch_bytes": 1 << 20}
        self.settings = defaults | {"broker": broker, "group": name} | settings
        self.client = ConfluentKafka(broker)
        self.producer = Producer(self.client.config | {"enable.idempotence": True})
        self.members = []
        self.past_members = []
        self.ends = {}
        self.written = []

    def add_topic(self, topic=None, partitions=4, replicas=1, config=None):
        topic = topic or self.name
        self.client.create(topic, config or {}, partitions, replicas)
        eventually(lambda: expect("end of a new topic", self.client.offset(topic, -1), 0))
        self.ends |= {(topic, partition): 0 for partition in range(partitions)}

    def join(self, **settings):
        member = Member(self.command, self.settings | settings)
        self.callback(member.stop)
        self.members.append(member)
        return member

    def leave(self, member):
        member.stop()
        expect("a member's exit status", member.process.returncode, 0)
        self.members.remove(member)
        self.past_members.append(member)

    def write(self, partition, pairs, producer=None):
        """Writes one batch of (key, value)."""
        producer = self.producer if producer is None else producer
        topic, index = partition
        producer.list_topics(topic, timeout=10)  # Or it looks the topic up a second later.
        for key, value in pairs:
            timestamp = START_MS + 10 * len(self.written)
            producer.produce(topic, value, key, index, timestamp=timestamp)
            offset = self.ends[partition]
            self.written.append(Read(topic, index, offset, timestamp, key, value or "null"))
            self.ends[partition] += 1
        expect("unsent records", producer.flush(PATIENCE_SECONDS), 0)

    def write_to_each(self, partitions):
        for partition in partitions:
            self.write(partition, [(f"key-{i}", f"value-{len(self.written)}") for i in range(3)])

    def settle(self):
        """Waits until the members share the partitions evenly, then has them read and commit more."""
        patiently(self.expect_even_shares)
        self.write_to_each(self.ends)
        patiently(self.expect_all_read_once)
        patiently(self.expect_all_committed)

    def expect_even_shares(self):
        shares = [sorted(member.owned) for member in self.members]
        owned = sorted(partition for share in shares for partition in share)
        assert owned == sorted(self.ends), f"not one owner for each partition: {shares}"
        assert max(map(len, shares)) - min(map(len, shares)) <= 1, f"uneven shares: {shares}"

    def expect_all_read_once(self):
        read = [record for member in self.past_members + self.members for record in member.read]
        expect("records read", sorted(read), sorted(self.written))

    def expect_all_committed(self):
        query = [ConsumerGroupTopicPartitions(self.name)]
        answer = wait(self.client.admin.list_consumer_group_offsets(query)[self.name])
        commits = {(it.topic, it.partition): it.offset for it in answer.topic_partitions}
        expect("commits", commits, self.ends)

    def describe(self):
        return wait(self.client.admin.describe_consumer_groups([self.name])[self.name])

    def expect_type(self, protocol):
        want = "CONSUMER" if protocol == "consumer" else "CLASSIC"
        patiently(lambda: expect("the group's type", self.describe().type.name, want))


def patiently(attempt):
    return eventually(attempt, PATIENCE_SECONDS)
