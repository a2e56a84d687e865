"""Work that goes on in the background while nodes are killed."""

from contextlib import closing
from threading import Event, Thread

from confluent_kafka import Consumer, IsolationLevel, TopicPartition
from confluent_kafka.admin import OffsetSpec

from harness import Failed, expect
from nodes import PARTITIONS, PATIENCE_SECONDS, admin, patiently


class Loop(Thread):
    """Calls `step` with 0, 1, 2 and so on, until it is stopped or the step fails."""

    def __init__(self, step, pause_seconds=0):
        super().__init__(daemon=True)
        self.step, self.pause_seconds = step, pause_seconds
        self.stopping = Event()
        self.steps = 0
        self.error = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, failure, *_):
        self.stopping.set()
        self.join(1 if failure else PATIENCE_SECONDS)
        if not failure:
            self.progress()
            expect("still running", self.is_alive(), False)

    def run(self):
        try:
            while not self.stopping.wait(self.pause_seconds):
                self.step(self.steps)
                self.steps += 1
        except Exception as error:  # noqa: BLE001
            self.error = error

    def progress(self):
        if self.error:
            raise Failed(f"step {self.steps}: {self.error!r}")
        return self.steps


class Reader(Loop):
    """Gathers the committed values of each partition of a topic, as they come."""

    def __init__(self, brokers, topic):
        super().__init__(self.poll)
        self.brokers, self.topic = brokers, topic
        self.values = [[] for _ in PARTITIONS]
        self.ends = {}

    def run(self):
        config = {"bootstrap.servers": self.brokers, "log_level": 0, "check.crcs": True}
        config |= {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        config |= {"isolation.level": "read_committed", "enable.partition.eof": True}
        with closing(Consumer(config | {"auto.offset.reset": "error"})) as self.consumer:
            self.consumer.assign([TopicPartition(self.topic, index, 0) for index in PARTITIONS])
            super().run()

    def poll(self, _):
        for message in self.consumer.consume(1000, timeout=0.05):
            if error := message.error():
                assert error.name() == "_PARTITION_EOF", error
                self.ends[message.partition()] = message.offset()
            else:
                self.values[message.partition()].append(message.value().decode())

    def progress(self):
        super().progress()
        return sum(map(len, self.values))

    def finish(self, at_least=0):
        """Returns the values once no transaction is open. A new reader must get the same."""
        patiently(lambda: expect("values that are missing", max(at_least - self.progress(), 0), 0))
        with Reader(self.brokers, self.topic) as late:
            patiently(self.expect_at_the_end)
            patiently(late.expect_at_the_end)
        expect("a later reader's values", late.values, self.values)
        return self.values

    def expect_at_the_end(self):
        self.progress()
        client = admin(self.brokers)
        query = {TopicPartition(self.topic, index): OffsetSpec.latest() for index in PARTITIONS}
        ends = client.list_offsets(query, isolation_level=IsolationLevel.READ_UNCOMMITTED)
        expect("ends", self.ends, {it.partition: end.result(10).offset for it, end in ends.items()})
