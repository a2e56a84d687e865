"""Starts, pauses and stops the two brokers. Each is a context manager that cleans up after it."""

import contextlib
import os
import shutil
import signal
import socket
import struct
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from . import host

RINGWATER = "Ringwater"
KAFKA = "Kafka"
KAFKA_LIBS = host.ROOT / "target/peers/kafka/libs"

START_SECONDS = 120
STOP_SECONDS = 10
SETTLE_SECONDS = 30
QUIET_CORES = 0.1
SCRATCH_TOPIC_PREFIX = "ringwater-bench-"

# Length, API key, version, correlation id, and a null client id.
API_VERSIONS_REQUEST = struct.pack(">ihhih", 10, 18, 0, 0, -1)


@dataclass(frozen=True)
class Contestants:
    """The brokers to measure. `None` leaves one out."""

    ringwater: Path | None
    ringwater_settings: Sequence[str]
    java: Path | None


class Broker(ABC):
    """One broker on loopback, with a directory of its own for its data and its log."""

    process: subprocess.Popen[bytes] | None = None

    def __init__(self, product: str, name: str, home: Path, cores: str) -> None:
        self.product, self.name, self.home, self.cores = product, name, home, cores
        self.data = home / "data"
        self.port, self.controller_port = host.free_ports(2)
        self.address = f"{host.LOOPBACK}:{self.port}"
        home.mkdir()

    @abstractmethod
    def command(self) -> list[str | Path]: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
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
        if self.process is not None:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(STOP_SECONDS)
            self.kill()

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def pause(self) -> None:
        """Lets it finish its chores, and then keeps it off the core that the others need."""
        host.wait_until(self._is_quiet, SETTLE_SECONDS)
        os.kill(self.pid, signal.SIGSTOP)

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        os.kill(self.pid, signal.SIGCONT)
        yield
        self.pause()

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

    def _is_quiet(self) -> bool:
        """Whether the last run's topic is gone from the disk, and the broker is idle."""
        is_idle = host.cores_used(self.pid, 0.05) < QUIET_CORES
        names = (name for _, directories, _ in os.walk(self.data) for name in directories)
        return is_idle and not any(name.startswith(SCRATCH_TOPIC_PREFIX) for name in names)


class Ringwater(Broker):
    def __init__(
        self, binary: Path, home: Path, cores: str, shards: int, settings: Sequence[str]
    ) -> None:
        super().__init__(RINGWATER, RINGWATER, home, cores)
        self.binary = binary
        self.flags = [f"--shards={shards}", *(f"--set={setting}" for setting in settings)]

    def command(self) -> list[str | Path]:
        place: list[str | Path] = ["--data-dir", self.data, "--listen", self.address]
        return [self.binary, "serve", *place, *self.flags]


class Kafka(Broker):
    """One KRaft node. Making one formats its storage, so that `start` does not include that."""

    CLUSTER_ID = "q1Sh-9_ISia_zwGINzRvyQ"
    HEAP = ("-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20")

    def __init__(
        self, java: Path, home: Path, cores: str, name: str = KAFKA, settings: Sequence[str] = ()
    ) -> None:
        super().__init__(KAFKA, name, home, cores)
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        self.java: list[str | Path] = [java, quiet, "-cp", KAFKA_LIBS / "*"]
        self.properties = home / "server.properties"
        self.properties.write_text("\n".join([*self._one_node(), *settings, ""]))
        storage_tool = [*self.java, "kafka.tools.StorageTool"]
        host.output_of([*storage_tool, "format", "-t", self.CLUSTER_ID, "-c", self.properties])

    def command(self) -> list[str | Path]:
        return [*self.java, *self.HEAP, "kafka.Kafka", self.properties]

    def stop(self) -> None:
        """A clean stop takes many seconds, to sync data that is about to be deleted."""
        self.kill()

    def _one_node(self) -> list[str]:
        controller = f"{host.LOOPBACK}:{self.controller_port}"
        return [
            "process.roles=broker,controller",
            "node.id=1",
            f"log.dirs={self.data}",
            f"controller.quorum.voters=1@{controller}",
            "controller.listener.names=CONTROLLER",
            f"listeners=PLAINTEXT://{self.address},CONTROLLER://{controller}",
            f"advertised.listeners=PLAINTEXT://{self.address}",
            "offsets.topic.replication.factor=1",
            "transaction.state.log.replication.factor=1",
            "transaction.state.log.min.isr=1",
        ]
