"""What is compared: each workload of `ringwater bench`, in each way of syncing, and its target."""

from collections.abc import Sequence
from dataclasses import dataclass

from .brokers import KAFKA, RINGWATER
from .generator import Run


@dataclass(frozen=True)
class Mode:
    """Who syncs before answering. By default Ringwater does, and Kafka does not."""

    title: str
    topic_config: dict[str, str]
    targets: dict[int, dict[str, float]]
    """By the number of nodes, and then by workload."""


MODES = {
    "neither": Mode(
        "neither syncs",
        {RINGWATER: "ack.durability=page-cache"},
        {
            1: {
                "tiny": 2.2,
                "pipelined": 3,
                "batched": 2.5,
                "bulk": 1.1,
                "wide": 2,
                "drain": 1,
                "latency": 1.5,
            },
            3: {"tiny": 5, "batched": 4, "bulk": 1.5, "wide": 5, "latency": 2.5},
        },
    ),
    "both": Mode(
        "both sync",
        {KAFKA: "flush.messages=1"},
        {1: {"tiny": 10, "batched": 5, "wide": 20}, 3: {"tiny": 10, "batched": 5}},
    ),
    "defaults": Mode(
        "only Ringwater syncs", {}, {1: {"tiny": 1.3, "batched": 1}, 3: {"tiny": 2, "batched": 2}}
    ),
}

# What a run may store, on all replicas together, so that it times the broker and not the disk.
RUN_BYTES = 1_200_000_000


@dataclass(frozen=True)
class Shape:
    """How a workload differs on three nodes."""

    partitions: int
    connections: int
    seconds: float = 2
    flags: Sequence[str] = ()


REPLICATED = {
    "tiny": Shape(12, 48),
    "batched": Shape(12, 6),
    "bulk": Shape(12, 3),
    "wide": Shape(300, 3),
    "latency": Shape(3, 3, seconds=3, flags=["--rate=500"]),
}

RECORDS, MEGABYTES, MICROSECONDS = "records/s", "MB/s", "µs"
UNITS = {
    "tiny": RECORDS,
    "pipelined": RECORDS,
    "batched": MEGABYTES,
    "bulk": MEGABYTES,
    "wide": MEGABYTES,
    "drain": MEGABYTES,
    "latency": MICROSECONDS,
}


@dataclass(frozen=True)
class Cell:
    workload: str
    mode: Mode
    nodes: int

    def __str__(self) -> str:
        return f"{self.workload}, {self.mode.title}"

    @property
    def unit(self) -> str:
        return UNITS[self.workload]

    @property
    def target(self) -> float | None:
        return self.mode.targets[self.nodes].get(self.workload)

    @property
    def shape(self) -> Shape | None:
        """`None` on one node, where the workload is as `ringwater bench` has it."""
        return REPLICATED[self.workload] if self.nodes > 1 else None

    def topic_configs(self, product: str) -> list[str]:
        config = self.mode.topic_config.get(product)
        return [config] if config else []

    def arguments(self, seconds: float | None) -> list[str]:
        """What to tell `ringwater bench`, for a run of that length or of the usual one."""
        flags = []
        if shape := self.shape:
            flags += [f"--connections={shape.connections}", *shape.flags]
            seconds = seconds or shape.seconds
        if seconds:
            flags.append(f"--duration={seconds:f}s")
            if self.workload != "drain":
                flags.append(f"--bytes={RUN_BYTES // self.nodes}")
        return [self.workload, *flags]

    def figure(self, run: Run) -> float:
        if run.median_latency_us is not None:
            return run.median_latency_us
        return run.records_per_second if self.unit == RECORDS else run.megabytes_per_second

    def merit(self, figure: float) -> float:
        """Higher is better, also for latency."""
        return 1 / figure if self.unit == MICROSECONDS else figure


def choose(workloads: Sequence[str], modes: Sequence[str], nodes: int) -> list[Cell]:
    """The cells that have a target; or, if both lists are given, every pair of the two."""
    cells = [
        Cell(name, MODES[mode], nodes) for mode in modes or MODES for name in workloads or UNITS
    ]
    return cells if workloads and modes else [cell for cell in cells if cell.target]
