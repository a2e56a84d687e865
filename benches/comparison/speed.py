"""The speed comparison's method.

The brokers share one core and take turns on it, each paused while another runs; the load generator
has the other core. Kafka gets its best: it is warmed up under load, and for each cell it runs with
whichever of two thread settings did better. Every run has a fresh topic and freshly warmed memory,
the first runs of each cell are discarded, and medians are compared.

With three nodes, all three share that core, and each topic has three replicas.
"""

import contextlib
import functools
import itertools
import shlex
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import ensembles, host, replicated
from .brokers import KAFKA, RINGWATER, SCRATCH_TOPIC_PREFIX, Broker, Contestants, Kafka, Ringwater
from .cells import Cell
from .ensembles import Ensemble
from .generator import Generator, Run

Cluster = Ensemble[Broker]

KAFKA_THREADS = {
    "stock": (),
    "single": ("num.network.threads=1", "num.io.threads=1"),
}
KAFKA_HOUSEKEEPING = (
    # Delete topics promptly, or a minute of runs would pile up on the disk.
    "log.segment.delete.delay.ms=200",
    "log.initial.task.delay.ms=0",
    # Being paused must not look like a failure to its own controller, or to its quorum.
    "broker.session.timeout.ms=3600000",
    "controller.quorum.fetch.timeout.ms=3600000",
)

# A trial, or a lap of the warm-up, that beats all before it by this factor earns Kafka another.
STILL_WARMING = 1.1
MOST_TRIALS = 12
# A warm-up's time is cut into this many laps of the workloads, if that leaves runs long enough.
LAPS, MOST_EXTRA_LAPS = 5, 3
SHORTEST_WARMING_SECONDS = 2

_topic_numbers = itertools.count()


@dataclass(frozen=True)
class Method:
    nodes: int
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
) -> Iterator[Result]:
    """Gives each cell's result as soon as it is known."""
    with host.scratch() as scratch, contextlib.ExitStack() as running:
        clusters = []
        for starting in _clusters(contestants, method):
            clusters.append(cluster := running.enter_context(starting))
            if cluster.product == KAFKA and method.warm_up_seconds:
                _warm_up(cluster, generator, cells, method.warm_up_seconds)
            cluster.pause()
        for cell in cells:
            yield Contest(cell, generator, scratch).hold(clusters, method)


def _clusters(
    contestants: Contestants, method: Method
) -> Iterator[contextlib.AbstractContextManager[Cluster]]:
    if binary := contestants.ringwater:
        ours = functools.partial(
            Ringwater, binary, contestants.ringwater_settings, host.BROKER_CORE
        )
        yield ensembles.started(RINGWATER, ours, method.nodes)
    if java := contestants.java:
        for threads in method.kafka_threads:
            settings = (*KAFKA_THREADS[threads], *KAFKA_HOUSEKEEPING)
            theirs = functools.partial(Kafka, java, settings, host.BROKER_CORE)
            yield ensembles.started(f"{KAFKA} ({threads} threads)", theirs, method.nodes)


def _warm_up(cluster: Cluster, generator: Generator, cells: Sequence[Cell], seconds: float) -> None:
    """Goes round the workloads for `seconds` of load, and on while the JVM still gets faster."""
    host.say(f"Warming up {cluster.name} with at least {seconds:g} s of load")
    # Each workload in the first of its modes, which is the one that works the JVM hardest.
    lap = list({cell.workload: cell for cell in reversed(cells)}.values())
    run_seconds = max(seconds / LAPS / len(lap), SHORTEST_WARMING_SECONDS)
    merits: list[float] = []

    def go_round() -> float:
        runs = [(cell, _load(cluster, generator, cell, seconds=run_seconds)) for cell in lap]
        merits.append(statistics.geometric_mean(it.merit(it.figure(run)) for it, run in runs))
        figures = (f"{it.workload} {it.figure(run):,.1f} {it.unit}" for it, run in runs)
        host.say(f"  lap {len(merits):<2} {', '.join(figures)}")
        return sum(run.seconds for _, run in runs)

    while seconds > 0:
        seconds -= go_round()
    for _ in range(MOST_EXTRA_LAPS):
        if _is_still_warming(merits):
            go_round()


def _is_still_warming(merits: Sequence[float]) -> bool:
    return len(merits) > 1 and merits[-1] >= max(merits[:-1]) * STILL_WARMING


def _load(
    cluster: Cluster, generator: Generator, cell: Cell, *flags: str, seconds: float | None = None
) -> Run:
    """One run, on a fresh topic."""
    arguments, configs = [*cell.arguments(seconds), *flags], cell.topic_configs(cluster.product)
    if cell.shape is None:
        return generator.run(
            cluster.voters, *arguments, *(f"--topic-config={it}" for it in configs)
        )
    # The generator would start as soon as there are leaders, up to a second before Kafka's
    # followers begin to fetch, and that would be half of the run.
    name = f"{SCRATCH_TOPIC_PREFIX}{next(_topic_numbers)}"
    topic = replicated.create(cluster, name, cell.shape.partitions, configs)
    run = generator.run(cluster.voters, *arguments, f"--topic={name}")
    topic.delete()
    return run


class Contest:
    """All the runs of one cell."""

    def __init__(self, cell: Cell, generator: Generator, scratch: Path) -> None:
        self.cell, self.generator = cell, generator
        self.ballast = scratch / "ballast"
        self.largest_run_bytes = 0

    def hold(self, clusters: Sequence[Cluster], method: Method) -> Result:
        host.say(str(self.cell))
        trials = self._alternate(clusters, method.discarded, "trial")
        for cluster, trial in trials.items():
            if cluster.product == KAFKA:
                self._finish_warming(cluster, trial)
        finalists = self._best_of_each_product(trials)
        series = self._alternate(finalists, method.runs, "run")
        return Result(self.cell, {cluster.product: series[cluster] for cluster in finalists})

    def _finish_warming(self, cluster: Cluster, trial: Series) -> None:
        """Adds trials while the JVM is still getting faster at this cell."""
        while len(trial.runs) < MOST_TRIALS and _is_still_warming(self._merits(trial)):
            self._extend(trial, cluster, "trial")

    def _best_of_each_product(self, trials: dict[Cluster, Series]) -> list[Cluster]:
        worst_first = sorted(trials, key=lambda it: max(self._merits(trials[it]), default=0))
        return list({cluster.product: cluster for cluster in worst_first}.values())

    def _merits(self, series: Series) -> list[float]:
        return [self.cell.merit(self.cell.figure(run)) for run in series.runs]

    def _alternate(
        self, clusters: Sequence[Cluster], runs: int, kind: str
    ) -> dict[Cluster, Series]:
        series = {cluster: Series(cluster.name, []) for cluster in clusters}
        for _ in range(runs):
            for cluster in clusters:
                self._extend(series[cluster], cluster, kind)
        return series

    def _extend(self, series: Series, cluster: Cluster, kind: str) -> None:
        series.runs.append(self._run(cluster))
        figure = f"{self.cell.figure(series.runs[-1]):>11,.1f} {self.cell.unit}"
        host.say(f"  {kind:>5} {len(series.runs):<2} {cluster.name:<22} {figure}")

    def _run(self, cluster: Cluster) -> Run:
        with cluster.awake():
            run = _load(cluster, self.generator, self.cell, f"--before={self._memory_warmer()}")
        self.largest_run_bytes = max(self.largest_run_bytes, run.bytes * self.cell.nodes)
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
