"""Contests on one node, under the loads that load/ makes.

As in the speed comparison, the brokers take turns on one core and the load has the other. Each row
starts with trials, which warm Kafka up and choose the best of its settings.
"""

import contextlib
import functools
import itertools
import statistics
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import ensembles, host, report
from .admin import Admin
from .brokers import KAFKA, RINGWATER, SCRATCH_TOPIC_PREFIX, Broker, Contestants, Kafka, Ringwater
from .generator import Generator
from .speed import KAFKA_HOUSEKEEPING, KAFKA_THREADS, Cluster

EAGER_CLEANER = "log.cleaner.backoff.ms=10"
KAFKA_SETTINGS = {
    "stock threads": KAFKA_THREADS["stock"],
    # It would otherwise wait for a second commit to write with the first.
    "single threads": (
        *KAFKA_THREADS["single"],
        "group.coordinator.threads=1",
        "group.coordinator.append.linger.ms=0",
    ),
}

_topic_numbers = itertools.count()


@dataclass(frozen=True)
class Tools:
    load: Path
    generator: Generator

    def command(self, broker: Broker, topic: str, *arguments: object) -> list[str | Path]:
        load: list[str | Path] = [self.load, broker.address, topic, *map(str, arguments)]
        return host.pinned(host.GENERATOR_CORE, load)

    def measure(self, broker: Broker, topic: str, *arguments: object) -> float:
        command = self.command(broker, topic, *arguments)
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise broker.failure(f"failed under `{arguments[0]}`: {done.stderr.strip()}")
        return float(done.stdout or 0)


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    measure: Callable[[Tools, Broker], float]
    is_rate: bool
    target: float | None = None
    """For the ratio to Kafka."""
    ceiling: float | None = None
    """For Ringwater's own figure."""

    def merit(self, figures: Sequence[float]) -> float:
        return statistics.median(figures) if self.is_rate else 1 / statistics.median(figures)


@dataclass(frozen=True)
class Contest:
    rows: Sequence[Row]
    kafka_settings: Sequence[str] = ()
    warm_up: Callable[[Tools, Broker, float], object] | None = None


@dataclass(frozen=True)
class Result:
    row: Row
    figures: dict[str, list[float]] = field(default_factory=dict)
    brokers: dict[str, str] = field(default_factory=dict)


@contextlib.contextmanager
def scratch_topic(broker: Broker) -> Iterator[str]:
    """A name for the load to make a topic of, which is then deleted."""
    yield (topic := f"{SCRATCH_TOPIC_PREFIX}{next(_topic_numbers)}")
    with Admin(broker) as admin:
        admin.delete_topic(topic)
    host.wait_until(lambda: not broker.holds_scratch_topic(), ensembles.SETTLE_SECONDS, pause=0.05)


def compare(
    contests: Sequence[Contest],
    contestants: Contestants,
    tools: Tools,
    runs: int,
    trials: int,
    warm_up: float,
) -> Iterator[Result]:
    for contest in contests:
        with contextlib.ExitStack() as running:
            clusters = []
            for starting in _clusters(contestants, contest):
                clusters.append(cluster := running.enter_context(starting))
                if contest.warm_up and cluster.product == KAFKA:
                    contest.warm_up(tools, cluster.voters[0], warm_up)
                cluster.pause()
            for row in contest.rows:
                yield _hold(row, clusters, tools, runs, max(trials, 1))


def table(results: Sequence[Result]) -> str:
    def cells(result: Result) -> list[str]:
        row, ours, theirs = result.row, result.figures.get(RINGWATER), result.figures.get(KAFKA)
        ratio = row.merit(ours) / row.merit(theirs) if ours and theirs else None
        target = report.ABSENT
        if row.target and ratio:
            target = report.target(row.target, ratio < row.target)
        elif row.ceiling and ours:
            target = "at most " + report.target(row.ceiling, statistics.median(ours) > row.ceiling)
        figures = (report.median_and_spread(it) if it else report.ABSENT for it in (ours, theirs))
        shown = f"{ratio:.2f}" if ratio else report.ABSENT
        return [row.title, row.unit, *figures, shown, target, result.brokers.get(KAFKA, "")]

    header = ["Workload", "Unit", RINGWATER, KAFKA, "Ratio", "Target", "Kafka's best"]
    return report.table(header, map(cells, results))


def _clusters(
    contestants: Contestants, contest: Contest
) -> Iterator[contextlib.AbstractContextManager[Cluster]]:
    if binary := contestants.ringwater:
        own = (EAGER_CLEANER, *contestants.ringwater_settings)
        yield ensembles.started(
            RINGWATER, functools.partial(Ringwater, binary, own, host.BROKER_CORE), 1
        )
    if java := contestants.java:
        # Threads matter only under a load that needs a warm-up.
        for name, threads in list(KAFKA_SETTINGS.items())[: 2 if contest.warm_up else 1]:
            settings = (*threads, *KAFKA_HOUSEKEEPING, EAGER_CLEANER, *contest.kafka_settings)
            theirs = functools.partial(Kafka, java, settings, host.BROKER_CORE)
            yield ensembles.started(name, theirs, 1)


def _hold(row: Row, clusters: Sequence[Cluster], tools: Tools, runs: int, trials: int) -> Result:
    def alternate(among: Sequence[Cluster], count: int, kind: str) -> dict[Cluster, list[float]]:
        figures: dict[Cluster, list[float]] = {cluster: [] for cluster in among}
        for number, cluster in itertools.product(range(1, count + 1), among):
            with cluster.awake():
                figures[cluster].append(figure := row.measure(tools, cluster.voters[0]))
            host.say(f"  {kind:>5} {number:<2} {cluster.name:<16} {report.number(figure):>9}")
        return figures

    host.say(f"{row.title}, {row.unit}")
    tried = alternate(clusters, trials, "trial")
    worst_first = sorted(clusters, key=lambda it: row.merit(tried[it][-1:]))
    finalists = {cluster.product: cluster for cluster in worst_first}
    figures = alternate(list(finalists.values()), runs, "run")
    return Result(
        row,
        {product: figures[cluster] for product, cluster in finalists.items()},
        {product: cluster.name for product, cluster in finalists.items()},
    )
