"""Commits of 1 KB on three voters: Ringwater's ZAB library against ZooKeeper.

An ensemble's three servers share one core and one disk, and are paused while another's run. The
generator, zookeeper/Commits.java, has the other core and writes to the leader. ZooKeeper gets its
best: it is warmed up until it stops getting faster, and each side runs with whichever settings and
depth of pipelining did best in trials. Then the two alternate, and medians are compared.
"""

import contextlib
import functools
import json
import statistics
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import ensembles, host
from .brokers import RINGWATER
from .ensembles import ZOOKEEPER, Ensemble, KeyValue, Voter, ZooKeeper

TARGET = 2
PATHS = (
    "On both sides a write comes over TCP to the leader, is sent to two followers, is logged with "
    "a checksum and synced by all three, is applied to a map in memory, and is answered once a "
    "majority has it. Both take snapshots as they go. Ringwater's side is examples/key_value.rs, "
    "which parses a line of text, and does nothing more. ZooKeeper's is setData, which also checks "
    "a session and an ACL, keeps the znode's versions and times, looks for watches and quotas, and "
    "updates its metrics. Three JVMs on one core is hard on ZooKeeper."
)

ZOOKEEPER_SETTINGS = {
    "stock": (),
    # Fewer threads for the one core, larger batches, no throttle, and no digest of the tree.
    "tuned": (
        "nio.numSelectorThreads=1",
        "nio.numWorkerThreads=0",
        "commitProcessor.numWorkerThreads=0",
        "commitProcessor.maxCommitBatchSize=1000",
        "maxBatchSize=4000",
        "globalOutstandingLimit=100000",
        "digest.enabled=false",
    ),
}

# Past its time, a warm-up goes on while a round beats all before it by this factor, up to a limit.
STILL_WARMING = 1.05
MOST_EXTRA_ROUNDS = 12
ROUND_SECONDS = 10


@dataclass(frozen=True)
class Shape:
    connections: int
    in_flight: int

    def __str__(self) -> str:
        return f"{self.connections} x {self.in_flight:,}"


PIPELINED = (Shape(1, 1000), Shape(1, 4000), Shape(4, 1000), Shape(16, 64), Shape(16, 1000))
ONE_AT_A_TIME = Shape(1, 1)


@dataclass(frozen=True)
class Method:
    runs: int
    trials: int
    run_seconds: float
    warm_up_seconds: float


@dataclass(frozen=True)
class Run:
    """What the generator prints."""

    commits: int
    seconds: float
    p50_us: float
    p99_us: float
    p999_us: float
    server_cores: float
    generator_cores: float

    @property
    def per_second(self) -> float:
        return self.commits / self.seconds


@dataclass(frozen=True)
class Series:
    """One ensemble's runs in one shape."""

    servers: str
    shape: Shape
    runs: list[Run]

    def median(self, of: Callable[[Run], float]) -> float:
        return statistics.median(map(of, self.runs))


@dataclass(frozen=True)
class Workload:
    title: str
    unit: str
    shapes: Sequence[Shape]
    target: float | None

    def figure(self, run: Run) -> float:
        return run.p50_us if self.shapes == [ONE_AT_A_TIME] else run.per_second

    def merit(self, series: Series) -> float:
        """Higher is better, also for latency."""
        median = series.median(self.figure)
        return 1 / median if self.shapes == [ONE_AT_A_TIME] else median


WORKLOADS = (
    Workload("pipelined", "commits/s", PIPELINED, TARGET),
    Workload("one at a time", "µs", [ONE_AT_A_TIME], None),
)


@dataclass(frozen=True)
class Result:
    workload: Workload
    by_product: dict[str, Series]
    trials: list[Series]

    @property
    def ratio(self) -> float | None:
        """How many times better Ringwater did, if both ran."""
        merits = {product: self.workload.merit(it) for product, it in self.by_product.items()}
        return merits[RINGWATER] / merits[ZOOKEEPER] if ZOOKEEPER in merits else None


class Generator:
    def __init__(self, java: Path, classes: Path) -> None:
        source = host.ROOT / "benches/zookeeper/Commits.java"
        host.output_of([java.with_name("javac"), "-d", classes, source])
        self.command: list[str | Path] = [java, "-Xms512M", "-cp", classes, "Commits"]

    def run(self, ensemble: Ensemble[Voter], shape: Shape, seconds: float) -> Run:
        protocol = "zookeeper" if ensemble.product == ZOOKEEPER else "key_value"
        with ensemble.awake():
            leader, pids = ensembles.leader_of(ensemble), (voter.pid for voter in ensemble.voters)
            load = map(
                str, [protocol, leader.port, shape.connections, shape.in_flight, seconds, *pids]
            )
            command = host.pinned(host.GENERATOR_CORE, [*self.command, *load])
            try:
                done = subprocess.run(
                    command, capture_output=True, text=True, check=False, timeout=seconds + 120
                )
            except subprocess.TimeoutExpired:
                raise leader.failure("has stopped answering") from None
            if done.returncode != 0:
                raise leader.failure(f"failed under load: {done.stderr.strip()}")
        return Run(**json.loads(done.stdout))


def compare(example: Path, java: Path, with_zookeeper: bool, method: Method) -> list[Result]:
    with host.scratch() as classes, contextlib.ExitStack() as running:
        generator, field = Generator(java, classes), []
        for starting in _ensembles(example, java if with_zookeeper else None):
            field.append(ensemble := running.enter_context(starting))
            if ensemble.product == ZOOKEEPER and method.warm_up_seconds:
                _warm_up(ensemble, generator, method.warm_up_seconds)
            ensemble.pause()
        return [_contest(workload, field, generator, method) for workload in WORKLOADS]


def _ensembles(
    example: Path, java: Path | None
) -> Iterator[contextlib.AbstractContextManager[Ensemble[Voter]]]:
    yield ensembles.started(RINGWATER, functools.partial(KeyValue, example))
    if java:
        for name, settings in ZOOKEEPER_SETTINGS.items():
            new_voter = functools.partial(ZooKeeper, java, settings)
            yield ensembles.started(f"{ZOOKEEPER} ({name})", new_voter, ports=2)


def _warm_up(ensemble: Ensemble[Voter], generator: Generator, seconds: float) -> None:
    """The rounds all have one shape, so that they can be compared."""
    host.say(f"Warming up {ensemble.name} with at least {seconds:g} s of load")
    round_seconds = min(seconds, ROUND_SECONDS)
    least_rounds, best = round(seconds / round_seconds), 0.0
    for count in range(1, least_rounds + MOST_EXTRA_ROUNDS + 1):
        rate = generator.run(ensemble, Shape(4, 250), round_seconds).per_second
        host.say(f"  round {count:<2} {rate:>11,.0f} commits/s")
        if count >= least_rounds and rate < best * STILL_WARMING:
            return
        best = max(best, rate)


def _contest(
    workload: Workload, field: Sequence[Ensemble[Voter]], generator: Generator, method: Method
) -> Result:
    def alternate(
        entries: Sequence[tuple[Ensemble[Voter], Shape]], runs: int, kind: str
    ) -> list[Series]:
        results = [Series(ensemble.name, shape, []) for ensemble, shape in entries]
        for count in range(1, runs + 1):
            for (ensemble, shape), series in zip(entries, results, strict=True):
                series.runs.append(generator.run(ensemble, shape, method.run_seconds))
                figure = f"{workload.figure(series.runs[-1]):>11,.0f} {workload.unit}"
                host.say(f"  {kind:>5} {count:<2} {ensemble.name:<18} {shape!s:<10} {figure}")
        return results

    host.say(workload.title)
    entries = [(ensemble, shape) for shape in workload.shapes for ensemble in field]
    trials = alternate(entries, method.trials, "trial")
    worst_first = sorted(zip(entries, trials, strict=True), key=lambda it: workload.merit(it[1]))
    finalists = {ensemble.product: (ensemble, shape) for (ensemble, shape), _ in worst_first}
    finals = alternate(list(finalists.values()), method.runs, "run")
    return Result(workload, dict(sorted(zip(finalists, finals, strict=True))), trials)
