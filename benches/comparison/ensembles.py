"""Nodes that run as one: Kafka, `ringwater serve`, ZooKeeper, or the key_value example."""

import contextlib
import json
import os
import signal
import socket
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from . import host
from .brokers import RINGWATER, START_SECONDS, Broker, Ringwater, Seat, seats

ZOOKEEPER = "ZooKeeper"
ZOOKEEPER_LIBS = host.ROOT / "target/peers/zookeeper/libs"
VOTERS = 3
SETTLE_SECONDS = 30
QUIET_CORES = 0.1

B_co = TypeVar("B_co", bound=Broker, covariant=True)


class Ensemble(Generic[B_co]):
    def __init__(self, name: str, voters: Sequence[B_co]) -> None:
        self.name, self.voters, self.product = name, voters, voters[0].product

    def cpu_seconds(self) -> float:
        return sum(host.cpu_seconds(voter.pid) for voter in self.voters)

    def settle(self) -> None:
        """Lets it finish its chores."""
        for voter in self.voters:
            voter.tidy()
        host.wait_until(self._is_quiet, SETTLE_SECONDS)

    def pause(self) -> None:
        """Once it has settled, keeps it off the core that the others need."""
        self.settle()
        self._signal(signal.SIGSTOP)

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        self._signal(signal.SIGCONT)
        yield
        self.pause()

    def _is_quiet(self) -> bool:
        is_idle = sum(host.cores_used(voter.pid, 0.05) for voter in self.voters) < QUIET_CORES
        return is_idle and not any(voter.holds_scratch_topic() for voter in self.voters)

    def _signal(self, number: signal.Signals) -> None:
        for voter in self.voters:
            if voter.bears_pausing:
                os.kill(voter.pid, number)


@contextlib.contextmanager
def started(
    name: str, new_voter: Callable[[Seat], B_co], size: int = VOTERS, ports: int = 1
) -> Iterator[Ensemble[B_co]]:
    """A new ensemble, whose peer addresses have that many ports each."""
    with host.scratch() as scratch, contextlib.ExitStack() as running:
        voters = [new_voter(seat) for seat in seats(size, scratch, ports)]
        for voter in voters:
            running.push(voter)
            voter.launch()
        for voter in voters:
            voter.await_ready()
        yield Ensemble(name, voters)


class Voter(Broker):
    """A server that answers lines of text."""

    @abstractmethod
    def leads(self) -> bool: ...

    def ask(self, line: str) -> str:
        """The answer to a line of text, or nothing."""
        try:
            with socket.create_connection((host.LOOPBACK, self.port), timeout=5) as connection:
                connection.sendall(f"{line}\n".encode())
                return connection.recv(4096).decode()
        except OSError:
            return ""


def leader_of(ensemble: Ensemble[Voter]) -> Voter:
    host.wait_until(lambda: any(it.leads() for it in ensemble.voters), START_SECONDS, pause=0.05)
    for voter in ensemble.voters:
        if voter.leads():
            return voter
    raise ensemble.voters[0].failure("has no leader")


class KeyValue(Voter):
    def __init__(self, binary: Path, seat: Seat) -> None:
        super().__init__(RINGWATER, seat, host.BROKER_CORE)
        self.binary = binary

    def command(self) -> list[str | Path]:
        peers = ",".join(self.seat.peer_addresses.values())
        place = [f"--data-dir={self.data}", f"--listen={self.address}"]
        return [self.binary, f"--node={self.seat.number}", f"--peers={peers}", *place]

    def leads(self) -> bool:
        return f"leader={self.seat.number}" in self.ask("STATUS").split()

    def _serves(self) -> bool:
        return self.ask("GET ready") == "MISSING\n"


class ZooKeeper(Voter):
    HEAP = ("-Xms1G", "-Xmx1G")
    KEPT_FILES = 2

    def __init__(self, java: Path, properties: Sequence[str], seat: Seat) -> None:
        super().__init__(ZOOKEEPER, seat, host.BROKER_CORE)
        self.java, self.properties = java, properties
        self.data.mkdir()
        (self.data / "myid").write_text(f"{seat.number}\n")
        self.config = self.home / "zoo.cfg"
        self.config.write_text("\n".join([*self._one_of_three(), ""]))

    def command(self) -> list[str | Path]:
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        flags = [*self.HEAP, quiet, *(f"-Dzookeeper.{it}" for it in self.properties)]
        main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        return [self.java, *flags, "-cp", ZOOKEEPER_LIBS / "*", main, self.config]

    def leads(self) -> bool:
        return "Mode: leader" in self.ask("srvr")

    def tidy(self) -> None:
        """Between runs, so ZooKeeper is not charged for it. Each name ends in a zxid."""
        for kind in ("log", "snapshot"):
            files = self.data.glob(f"version-2/{kind}.*")
            for file in sorted(files, key=lambda it: int(it.suffix[1:], 16))[: -self.KEPT_FILES]:
                file.unlink()

    def _serves(self) -> bool:
        return "Mode: " in self.ask("srvr")

    def _one_of_three(self) -> list[str]:
        return [
            f"dataDir={self.data}",
            f"clientPortAddress={host.LOOPBACK}",
            f"clientPort={self.port}",
            "admin.enableServer=false",
            "forceSync=yes",
            "tickTime=2000",
            # Being paused must not look like a failure to the others.
            "initLimit=1800",
            "syncLimit=1800",
            *(f"server.{number}={at}" for number, at in self.seat.peer_addresses.items()),
        ]


@dataclass(frozen=True)
class Status:
    leader: int
    epoch: int
    live: int
    """Voters that are in the quorum, and are not fenced as brokers."""


class Node(Ringwater):
    """`ringwater serve` as a member of the quorum, on both cores."""

    def __init__(self, binary: Path, settings: Sequence[str], seat: Seat) -> None:
        super().__init__(binary, settings, host.BOTH_CORES, seat)

    def status(self) -> Status | None:
        """`None` while it has no leader."""
        try:
            asked = ["quorum", "status", "--json", "--timeout=5s", "--bootstrap", self.address]
            report = json.loads(host.output_of([self.binary, *asked]))
        except host.ComparisonError:
            return None
        present = (it for it in report["nodes"] if it["state"] in ("leading", "following"))
        return Status(
            report["leader"], report["epoch"], sum(it["fenced"] is False for it in present)
        )

    def fencings(self) -> int:
        """How often it has fenced a broker. Asking now and then would miss a short spell."""
        return (self.home / "log").read_text(errors="replace").count("fencing node")


def healthy(cluster: Ensemble[Node]) -> Status:
    """Waits until every node has the same leader, and sees all three live."""
    seen: set[Status | None] = set()

    def agree() -> bool:
        nonlocal seen
        seen = {node.status() for node in cluster.voters}
        return len(seen) == 1 and all(it and it.live == VOTERS for it in seen)

    if host.wait_until(agree, SETTLE_SECONDS, pause=0.05) and (status := seen.pop()):
        return status
    raise cluster.voters[0].failure(f"is in a cluster that has not healed: {seen}")
