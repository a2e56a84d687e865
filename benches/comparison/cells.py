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
    targets: dict[str, float]


MODES = {
    "neither": Mode(
        "neither syncs",
        {RINGWATER: "ack.durability=page-cache"},
        {
            "tiny": 2.2,
            "pipelined": 3,
            "batched": 2.5,
            "bulk": 1.1,
            "wide": 2,
            "drain": 1,
            "latency": 1.5,
        },
    ),
    "both": Mode("both sync", {KAFKA: "flush.messages=1"}, {"tiny": 10, "batched": 5, "wide": 20}),
    "defaults": Mode("only Ringwater syncs", {}, {"tiny": 1.3, "batched": 1}),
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

    def __str__(self) -> str:
        return f"{self.workload}, {self.mode.title}"

    @property
    def unit(self) -> str:
        return UNITS[self.workload]

    @property
    def target(self) -> float | None:
        return self.mode.targets.get(self.workload)

    def arguments(self, product: str) -> list[str]:
        """What to tell `ringwater bench`."""
        config = self.mode.topic_config.get(product)
        return [self.workload, *(["--topic-config", config] if config else [])]

    def figure(self, run: Run) -> float:
        if run.median_latency_us is not None:
            return run.median_latency_us
        return run.records_per_second if self.unit == RECORDS else run.megabytes_per_second

    def merit(self, figure: float) -> float:
        """Higher is better, also for latency."""
        return 1 / figure if self.unit == MICROSECONDS else figure


def choose(workloads: Sequence[str], modes: Sequence[str]) -> list[Cell]:
    """The cells that have a target; or, if both lists are given, every pair of the two."""
    cells = [Cell(name, MODES[mode]) for mode in modes or MODES for name in workloads or UNITS]
    return cells if workloads and modes else [cell for cell in cells if cell.target]
