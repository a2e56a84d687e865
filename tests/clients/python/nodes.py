"""Three nodes of Ringwater, to be killed while programs work with them."""

import os
import socket
import subprocess
from contextlib import ExitStack, closing
from ctypes import c_int32
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka.admin import AdminClient, NewTopic

from harness import eventually, expect

PATIENCE_SECONDS = 120
NODES = [1, 2, 3]
PARTITIONS = range(3)


class Cluster(ExitStack):
    """Its directory, and the processes that it starts, end with it."""

    def __init__(self):
        super().__init__()
        self.home = Path(self.enter_context(TemporaryDirectory()))
        addresses = free_addresses(2 * len(NODES))
        self.listeners = dict(zip(NODES, addresses))
        self.peers = ",".join(f"{node}@{addresses[-node]}" for node in NODES)
        self.brokers = ",".join(self.listeners.values())
        self.processes = {}
        for node in NODES:
            self.start(node)

    def __exit__(self, failure, *details):
        for log in sorted(self.home.glob("*.log")) if failure else []:
            print(f"The end of {log.name}:", *log.read_text().splitlines()[-30:], sep="\n")
        return super().__exit__(failure, *details)

    def spawn(self, name, command):
        with (self.home / f"{name}.log").open("a") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.processes[name] = process
        self.callback(self.kill, name)

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def start(self, node):
        command = [os.environ["RINGWATER"], "serve", f"--node-id={node}", "--shards=2"]
        command += [f"--data-dir={self.home}/node-{node}", f"--listen={self.listeners[node]}"]
        # So that a node leads, until it is killed, all that it led at first.
        command += [f"--peers={self.peers}", "--set=auto.leader.rebalance.enable=false"]
        self.spawn(f"node-{node}", command)

    def create(self, *topics):
        patiently(lambda: expect("nodes", len(self.metadata().brokers), len(NODES)))
        for topic in topics:
            create(self.brokers, topic, len(NODES))

    def kill_each_node(self, topic, progress):
        """One at a time, so every coordinator and leader dies. `progress` must rise throughout."""
        for node in NODES:
            await_more(progress)
            topics = self.metadata().topics
            for name in [topic, "__transaction_state", "__consumer_offsets"]:
                leaders = {partition.leader for partition in topics[name].partitions.values()}
                assert node in leaders, f"node {node} leads no partition of {name}"
            self.bounce(node, lambda: await_more(progress))
        await_more(progress)
        self.expect_all_running()

    def bounce(self, node, meanwhile=lambda: None):
        """Kills the node, and brings it back once others lead in its place."""
        self.expect_all_running()
        self.kill(f"node-{node}")
        meanwhile()
        patiently(lambda: self.expect_in_sync(set(NODES) - {node}))
        self.start(node)
        patiently(lambda: self.expect_in_sync(set(NODES)))

    def coordinator_of(self, transactional_id):
        """Kafka spreads the ids by Java's hash of a string."""
        code = reduce(lambda code, char: c_int32(31 * code + ord(char)).value, transactional_id, 0)
        partitions = self.metadata().topics["__transaction_state"].partitions
        return partitions[abs(code) % len(partitions)].leader

    def expect_all_running(self):
        expect("ended", [name for name, it in self.processes.items() if it.poll() is not None], [])

    def expect_in_sync(self, nodes):
        for name, topic in self.metadata().topics.items():
            for index, partition in topic.partitions.items():
                expect(f"in sync for {name}-{index}", set(partition.isrs), nodes)

    def metadata(self):
        return admin(self.brokers).list_topics(timeout=10)


def admin(brokers):
    return AdminClient({"bootstrap.servers": brokers, "log_level": 0})


def create(brokers, topic, replicas):
    client = admin(brokers)
    client.create_topics([NewTopic(topic, len(PARTITIONS), replicas)])[topic].result()


def await_more(progress):
    """Waits for several rises, since the first may be of work that was already done."""
    for _ in range(10):
        before = progress()
        patiently(lambda before=before: expect("has made progress", progress() > before, True))


def patiently(attempt):
    return eventually(attempt, PATIENCE_SECONDS)


def free_addresses(count):
    with ExitStack() as stack:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [f"127.0.0.1:{stack.enter_context(closing(it)).getsockname()[1]}" for it in servers]
