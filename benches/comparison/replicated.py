"""A topic with a replica on every node, and a probe that writes to each of its partitions."""

import contextlib
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from . import host
from .admin import Admin
from .brokers import Broker
from .ensembles import Ensemble

MIN_IN_SYNC = "min.insync.replicas=2"
# As the Java client's.
TIMEOUT_MS = 30_000
GIVE_UP_SECONDS = 120
SHORTEST_PAUSE_SECONDS = 0.001
HEALING_PAUSE_SECONDS = 0.1
INVALID_REPLICATION_FACTOR = 38

Connections = dict[int, Admin]


@contextlib.contextmanager
def connected(nodes: Sequence[Broker]) -> Iterator[Connections]:
    """A connection to each, by its number."""
    with contextlib.ExitStack() as opened:
        yield {it.seat.number: opened.enter_context(Admin(it, TIMEOUT_MS)) for it in nodes}


@dataclass(frozen=True)
class Topic:
    cluster: Ensemble[Broker]
    name: str
    partitions: int

    def heal(self) -> None:
        """Waits until every node sees full ISRs and preferred leaders, and all take writes."""
        with connected(self.cluster.voters) as nodes:
            self._await_full_health(nodes)
            self.write_to_all(nodes)

    def write_to_all(self, nodes: Connections) -> int:
        """Returns once each partition has taken an acks=all write, with the rounds that took.

        A round asks one of `nodes` for the leaders, and sends each leader that is among them one
        request for all that is still unwritten. So a failed node is never waited for.
        """
        unwritten, deadline = set(range(self.partitions)), time.monotonic() + GIVE_UP_SECONDS
        rounds, guides = 0, itertools.cycle(nodes.values())
        while unwritten:
            rounds, used = rounds + 1, time.process_time()
            codes = self._write(nodes, next(guides), unwritten)
            written = {index for index, code in codes.items() if code == 0}
            unwritten -= written
            if unwritten and time.monotonic() > deadline:
                errors = dict(Counter(codes.values()))
                raise self._failure(f"{len(unwritten)} partitions take no write (errors: {errors})")
            if not written:
                # No longer than a round's own work, so that asking does not keep the nodes busy.
                time.sleep(max(SHORTEST_PAUSE_SECONDS, time.process_time() - used))
        return rounds

    def delete(self) -> None:
        with Admin(self.cluster.voters[0], TIMEOUT_MS) as admin:
            if code := admin.delete_topic(self.name):
                raise self._failure(f"deleting {self.name} gave error {code}")

    def _write(self, nodes: Connections, guide: Admin, unwritten: set[int]) -> dict[int, int]:
        by_leader = defaultdict(list)
        for index, partition in guide.partitions(self.name).items():
            if index in unwritten and partition.leader in nodes:
                by_leader[partition.leader].append(index)
        for leader, indexes in by_leader.items():
            nodes[leader].send_writes(self.name, indexes)
        codes: dict[int, int] = {}
        for leader in by_leader:
            codes |= nodes[leader].written(self.name)
        return codes

    def _await_full_health(self, nodes: Connections) -> None:
        def is_healthy_to(node: Admin) -> bool:
            partitions = node.partitions(self.name).values()
            if sum(it.in_sync == len(nodes) for it in partitions) < self.partitions:
                return False
            if all(it.leader == it.preferred for it in partitions):
                return True
            # By itself Kafka would take five minutes.
            node.elect_preferred_leaders()
            return False

        if not host.wait_until(
            lambda: all(map(is_healthy_to, nodes.values())), GIVE_UP_SECONDS, HEALING_PAUSE_SECONDS
        ):
            raise self._failure(f"{self.name} lacks full ISRs or its preferred leaders")

    def _failure(self, what: str) -> host.ComparisonError:
        logs = (node.failure(f"is in a cluster where {what}") for node in self.cluster.voters)
        return host.ComparisonError("\n\n".join(map(str, logs)))


def create(
    cluster: Ensemble[Broker], name: str, partitions: int, configs: Sequence[str] = ()
) -> Topic:
    """A new topic, each of whose partitions has been written to on all replicas."""
    code, first = 0, cluster.voters[0]

    def is_answered() -> bool:
        nonlocal code
        code = admin.create_topic(name, partitions, len(cluster.voters), [MIN_IN_SYNC, *configs])
        # Just after the start, a node may have yet to register.
        return code != INVALID_REPLICATION_FACTOR

    with Admin(first, TIMEOUT_MS) as admin:
        host.wait_until(is_answered, GIVE_UP_SECONDS, HEALING_PAUSE_SECONDS)
    if code:
        raise first.failure(f"gave error {code} for creating {name}")
    topic = Topic(cluster, name, partitions)
    topic.heal()
    return topic
