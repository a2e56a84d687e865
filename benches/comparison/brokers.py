"""Starts and stops the two brokers. Each is a context manager that cleans up after it."""

import contextlib
import os
import shutil
import signal
import socket
import struct
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from . import host

RINGWATER = "Ringwater"
KAFKA = "Kafka"
KAFKA_LIBS = host.ROOT / "target/peers/kafka/libs"

START_SECONDS = 120
STOP_SECONDS = 10
DELETING_THREADS = 32
SCRATCH_TOPIC_PREFIX = "ringwater-bench-"

# Length, API key, version, correlation id, and a null client id.
API_VERSIONS_REQUEST = struct.pack(">ihhih", 10, 18, 0, 0, -1)


@dataclass(frozen=True)
class Contestants:
    """The brokers to measure. `None` leaves one out."""

    ringwater: Path | None
    ringwater_settings: Sequence[str]
    java: Path | None


@dataclass(frozen=True)
class Seat:
    """A node's place among the others, if there are any."""

    number: int
    home: Path
    peer_addresses: dict[int, str]

    @property
    def is_alone(self) -> bool:
        return len(self.peer_addresses) == 1

    @property
    def voters(self) -> str:
        return ",".join(f"{number}@{at}" for number, at in self.peer_addresses.items())


def seats(count: int, directory: Path, ports: int = 1) -> list[Seat]:
    """Those of a new cluster, whose peer addresses have that many ports each."""
    numbers = range(1, count + 1)
    addresses = {it: ":".join(map(str, [host.LOOPBACK, *host.free_ports(ports)])) for it in numbers}
    return [Seat(number, directory / str(number), addresses) for number in numbers]


class Broker(ABC):
    """One broker on loopback, with a directory of its own for its data and its log."""

    process: subprocess.Popen[bytes] | None = None
    bears_pausing = True

    def __init__(self, product: str, seat: Seat, cores: str) -> None:
        self.product, self.seat, self.home, self.cores = product, seat, seat.home, cores
        self.name = product if seat.is_alone else f"{product} node {seat.number}"
        self.data = self.home / "data"
        (self.port,) = host.free_ports(1)
        self.address = f"{host.LOOPBACK}:{self.port}"
        self.home.mkdir()

    @abstractmethod
    def command(self) -> list[str | Path]: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        # Each deletion may wait for the disk, and thousands of partitions would take minutes.
        with ThreadPoolExecutor(DELETING_THREADS) as pool:
            pool.map(shutil.rmtree, self.data.glob("*/"))
        shutil.rmtree(self.home)

    @property
    def pid(self) -> int:
        assert self.process is not None, "the broker has been started"
        return self.process.pid

    def start(self) -> None:
        """Returns once the broker is ready for clients."""
        self.launch()
        self.await_ready()

    def launch(self) -> None:
        with (self.home / "log").open("ab") as log:
            # In a session of its own, Ctrl-C reaches it only through `stop`.
            command = host.pinned(self.cores, self.command())
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def await_ready(self) -> None:
        if not host.wait_until(self._is_ready, START_SECONDS, pause=0.001):
            raise self.failure(f"was not ready in {START_SECONDS} s")

    def stop(self) -> None:
        """One of several is killed: its data is about to be deleted, and its quorum may be gone."""
        if self.process is not None and self.seat.is_alone:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS)
        self.kill()

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def tidy(self) -> None:
        """Deletes the files that it no longer needs, and would not delete by itself."""
        return

    def holds_scratch_topic(self) -> bool:
        """Whether the last run's topic is still on the disk."""
        names = (name for _, directories, _ in os.walk(self.data) for name in directories)
        return any(name.startswith(SCRATCH_TOPIC_PREFIX) for name in names)

    def failure(self, what: str) -> host.ComparisonError:
        tail = (self.home / "log").read_text(errors="replace").splitlines()[-20:]
        return host.ComparisonError("\n".join([f"{self.name} {what}. Its log ends:", *tail]))

    def _is_ready(self) -> bool:
        if self.process is not None and self.process.poll() is not None:
            raise self.failure(f"exited with status {self.process.returncode}")
        return self._serves()

    def _serves(self) -> bool:
        try:
            with socket.create_connection((host.LOOPBACK, self.port), timeout=5) as connection:
                connection.sendall(API_VERSIONS_REQUEST)
                return bool(connection.recv(4096))
        except OSError:
            return False


class Ringwater(Broker):
    def __init__(self, binary: Path, settings: Sequence[str], cores: str, seat: Seat) -> None:
        """It runs a shard on each of `cores`."""
        super().__init__(RINGWATER, seat, cores)
        self.binary = binary
        self.flags = [f"--shards={len(cores.split(','))}", *(f"--set={it}" for it in settings)]
        if not seat.is_alone:
            self.flags += [f"--node-id={seat.number}", f"--peers={seat.voters}"]
            # A pause would cost an election each time, and an idle node only sends heartbeats.
            self.bears_pausing = False

    def command(self) -> list[str | Path]:
        place: list[str | Path] = ["--data-dir", self.data, "--listen", self.address]
        return [self.binary, "serve", *place, *self.flags]


class Kafka(Broker):
    """One KRaft node. Making one formats its storage, so that `start` does not include that."""

    CLUSTER_ID = "q1Sh-9_ISia_zwGINzRvyQ"
    HEAP = ("-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")

    def __init__(self, java: Path, settings: Sequence[str], cores: str, seat: Seat) -> None:
        super().__init__(KAFKA, seat, cores)
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        self.java: list[str | Path] = [java, quiet, "-cp", KAFKA_LIBS / "*"]
        self.properties = self.home / "server.properties"
        self.properties.write_text("\n".join([*self._place(), *settings, ""]))
        storage_tool = [*self.java, "kafka.tools.StorageTool"]
        host.output_of([*storage_tool, "format", "-t", self.CLUSTER_ID, "-c", self.properties])

    def command(self) -> list[str | Path]:
        return [*self.java, *self.HEAP, "kafka.Kafka", self.properties]

    def stop(self) -> None:
        """A clean stop takes many seconds, to sync data that is about to be deleted."""
        self.kill()

    def _place(self) -> list[str]:
        controller = self.seat.peer_addresses[self.seat.number]
        return [
            "process.roles=broker,controller",
            f"node.id={self.seat.number}",
            f"log.dirs={self.data}",
            f"controller.quorum.voters={self.seat.voters}",
            "controller.listener.names=CONTROLLER",
            f"listeners=PLAINTEXT://{self.address},CONTROLLER://{controller}",
            f"advertised.listeners=PLAINTEXT://{self.address}",
            "offsets.topic.replication.factor=1",
            "transaction.state.log.replication.factor=1",
            "transaction.state.log.min.isr=1",
        ]
