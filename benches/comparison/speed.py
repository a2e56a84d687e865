"""The speed comparison's method.

The brokers share one core and take turns on it, each paused while another runs; the load generator
has the other core. Kafka gets its best: it is warmed up under load, and for each cell it runs with
whichever of two thread settings did better. Every run has a fresh topic and freshly warmed memory,
the first runs of each cell are discarded, and medians are compared.
"""

import contextlib
import shlex
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import host
from .brokers import KAFKA, RINGWATER, Broker, Contestants, Kafka, Ringwater
from .cells import Cell
from .generator import Generator, Run

KAFKA_THREADS = {
    "stock": (),
    "single": ("num.network.threads=1", "num.io.threads=1"),
}
KAFKA_HOUSEKEEPING = (
    # Delete topics promptly, or a minute of runs would pile up on the disk.
    "log.segment.delete.delay.ms=200",
    "log.initial.task.delay.ms=0",
    # Being paused must not look like a failure to its own controller.
    "broker.session.timeout.ms=3600000",
)

# A trial that beats all before it by this factor earns Kafka another, up to a limit.
STILL_WARMING = 1.1
MOST_TRIALS = 12


@dataclass(frozen=True)
class Method:
    runs: int
    discarded: int
    warm_up_seconds: float
    kafka_threads: Sequence[str]


@dataclass(frozen=True)
class Series:
    """One broker's runs of one cell."""

    broker: str
    runs: list[Run]

    def median(self, of: Callable[[Run], float]) -> float:
        return statistics.median(map(of, self.runs))


@dataclass(frozen=True)
class Result:
    cell: Cell
    by_product: dict[str, Series]

    @property
    def ratio(self) -> float | None:
        """How many times better Ringwater did, if both ran."""
        if len(self.by_product) < 2:
            return None
        ours, theirs = (self.by_product[it].median(self.cell.figure) for it in (RINGWATER, KAFKA))
        return self.cell.merit(ours) / self.cell.merit(theirs)


def compare(
    contestants: Contestants, generator: Generator, cells: Sequence[Cell], method: Method
) -> list[Result]:
    with host.scratch() as scratch, contextlib.ExitStack() as running:
        brokers = []
        for broker in _brokers(contestants, method, scratch):
            brokers.append(running.enter_context(broker))
            broker.start()
            if broker.product == KAFKA:
                _warm_up(broker, generator, cells, method.warm_up_seconds)
            broker.pause()
        return [Contest(cell, generator, scratch).hold(brokers, method) for cell in cells]


def _brokers(contestants: Contestants, method: Method, scratch: Path) -> Iterator[Broker]:
    if contestants.ringwater:
        home, settings = scratch / "ringwater", contestants.ringwater_settings
        yield Ringwater(contestants.ringwater, home, host.BROKER_CORE, 1, settings)
    if contestants.java:
        for threads in method.kafka_threads:
            home, name = scratch / f"kafka-{threads}", f"{KAFKA} ({threads} threads)"
            settings = (*KAFKA_THREADS[threads], *KAFKA_HOUSEKEEPING)
            yield Kafka(contestants.java, home, host.BROKER_CORE, name, settings)


def _warm_up(broker: Broker, generator: Generator, cells: Sequence[Cell], seconds: float) -> None:
    """Goes round the cells until the JVM has had `seconds` of load to compile for."""
    host.say(f"Warming up {broker.name} with {seconds:g} s of load")
    turn = 0
    while seconds > 0:
        seconds -= generator.run(broker, *cells[turn % len(cells)].arguments(KAFKA)).seconds
        turn += 1


class Contest:
    """All the runs of one cell."""

    def __init__(self, cell: Cell, generator: Generator, scratch: Path) -> None:
        self.cell, self.generator = cell, generator
        self.ballast = scratch / "ballast"
        self.largest_run_bytes = 0

    def hold(self, brokers: Sequence[Broker], method: Method) -> Result:
        host.say(str(self.cell))
        trials = self._alternate(brokers, method.discarded, "trial")
        for broker, trial in trials.items():
            if broker.product == KAFKA:
                self._finish_warming(broker, trial)
        finalists = self._best_of_each_product(trials)
        series = self._alternate(finalists, method.runs, "run")
        return Result(self.cell, {broker.product: series[broker] for broker in finalists})

    def _finish_warming(self, broker: Broker, trial: Series) -> None:
        """Adds trials while the JVM is still getting faster at this cell."""
        while 1 < len(trial.runs) < MOST_TRIALS:
            *earlier, last = self._merits(trial)
            if last < max(earlier) * STILL_WARMING:
                return
            self._extend(trial, broker, "trial")

    def _best_of_each_product(self, trials: dict[Broker, Series]) -> list[Broker]:
        worst_first = sorted(trials, key=lambda it: max(self._merits(trials[it]), default=0))
        return list({broker.product: broker for broker in worst_first}.values())

    def _merits(self, series: Series) -> list[float]:
        return [self.cell.merit(self.cell.figure(run)) for run in series.runs]

    def _alternate(self, brokers: Sequence[Broker], runs: int, kind: str) -> dict[Broker, Series]:
        series = {broker: Series(broker.name, []) for broker in brokers}
        for _ in range(runs):
            for broker in brokers:
                self._extend(series[broker], broker, kind)
        return series

    def _extend(self, series: Series, broker: Broker, kind: str) -> None:
        series.runs.append(self._run(broker))
        figure = f"{self.cell.figure(series.runs[-1]):>11,.1f} {self.cell.unit}"
        host.say(f"  {kind:>5} {len(series.runs):<2} {broker.name:<22} {figure}")

    def _run(self, broker: Broker) -> Run:
        arguments = [*self.cell.arguments(broker.product), "--before", self._memory_warmer()]
        with broker.awake():
            run = self.generator.run(broker, *arguments)
        self.largest_run_bytes = max(self.largest_run_bytes, run.bytes)
        return run

    def _memory_warmer(self) -> str:
        """A command that writes and deletes a file as large as a run.

        On a virtual machine a page costs several times more on first use, and goes cold again
        within seconds of being freed. So this runs last, after the topic has been made.
        """
        is_read_only = self.cell.workload == "drain"
        mebibytes = 0 if is_read_only else self.largest_run_bytes // 2**20 + 1
        file = shlex.quote(str(self.ballast))
        return f"dd if=/dev/zero of={file} bs=1M count={mebibytes} status=none && rm {file}"
