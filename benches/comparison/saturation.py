"""Whether three `ringwater serve` nodes keep their leader while both cores are saturated.

The nodes share the cores with `ringwater bench produce`, which writes as fast as they sync, and
with busy loops. Meanwhile topics are created and deleted, through each node in turn.
"""

import contextlib
import functools
import itertools
import json
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import ensembles, host
from .admin import Admin
from .brokers import RINGWATER
from .ensembles import Ensemble, Node

BUSY_LOOPS = 4
CHANGE_PAUSE_SECONDS = 0.25
REPORT_SECONDS = 30
MOST_DISK_BYTES = 5e9
RETENTION = ("log.retention.check.interval.ms=250", "log.initial.task.delay.ms=0")
LOAD = (
    "--topic=load",
    "--partitions=12",
    "--connections=6",
    "--topic-config=retention.bytes=33554432",
    "--topic-config=segment.bytes=33554432",
)


@dataclass
class Result:
    seconds: float = 0
    elections: int = 0
    fencings: int = 0
    cores_busy: list[float] = field(default_factory=list)
    node_cores: float = 0
    produced_bytes: int = 0
    load_failures: int = 0
    change_milliseconds: list[float] = field(default_factory=list)
    failed_changes: int = 0
    most_disk_bytes: int = 0


def measure(binary: Path, generator: Path, settings: Sequence[str], seconds: float) -> Result:
    new_node = functools.partial(Node, binary, [*RETENTION, *settings])
    with ensembles.started(RINGWATER, new_node) as cluster:
        before, fencings = ensembles.healthy(cluster), _fencings(cluster)
        result = Result()
        with contextlib.ExitStack() as running:
            for _ in range(BUSY_LOOPS):
                running.enter_context(_background(["sh", "-c", "while :; do :; done"]))
            running.enter_context(_metered(cluster, result))
            _load(cluster, generator, time.monotonic() + seconds, result)
        result.elections = ensembles.healthy(cluster).epoch - before.epoch
        result.fencings = _fencings(cluster) - fencings
    return result


def _load(cluster: Ensemble[Node], generator: Path, end: float, result: Result) -> None:
    """The generator ends at its first error, as when a broker is fenced. It is started again."""
    brokers = ",".join(node.address for node in cluster.voters)
    changes = _changes(cluster, result)
    while (left := end - time.monotonic()) > 1:
        limit = f"--duration={left * 1000:.0f}ms"
        with _background(
            [generator, "bench", "produce", *LOAD, limit, "-b", brokers, "--json"]
        ) as bench:
            while bench.poll() is None:
                next(changes)
            report, complaint = bench.communicate()
        if bench.returncode == 0:
            result.produced_bytes += json.loads(report)["bytes"]
        else:
            host.say(f"  the generator failed: {complaint.strip()}")
            result.load_failures += 1


def _changes(cluster: Ensemble[Node], result: Result) -> Iterator[None]:
    """Each step creates a topic and deletes it, looks at the disk, and rests."""
    reported = time.monotonic()
    for count, node in enumerate(itertools.cycle(cluster.voters)):
        with Admin(node) as admin:
            for change in (admin.create_topic, admin.delete_topic):
                started = time.monotonic()
                result.failed_changes += change(f"trickle-{count}") != 0
                result.change_milliseconds.append((time.monotonic() - started) * 1000)
        result.most_disk_bytes = max(result.most_disk_bytes, _disk_bytes(cluster))
        if result.most_disk_bytes > MOST_DISK_BYTES:
            raise node.failure("is in a cluster whose retention has fallen behind")
        if time.monotonic() > reported + REPORT_SECONDS:
            reported = time.monotonic()
            host.say(f"  {node.status()}, {len(result.change_milliseconds):,} changes")
        time.sleep(CHANGE_PAUSE_SECONDS)
        yield


@contextlib.contextmanager
def _background(command: Sequence[str | Path]) -> Iterator[subprocess.Popen[str]]:
    """In a session of its own, as each node is, since Linux may share the cores out by session."""
    pinned, pipe = host.pinned(host.BOTH_CORES, command), subprocess.PIPE
    with subprocess.Popen(
        pinned, stdout=pipe, stderr=pipe, text=True, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def _metered(cluster: Ensemble[Node], result: Result) -> Iterator[None]:
    started, used, idle = time.monotonic(), cluster.cpu_seconds(), host.idle_seconds()
    yield
    result.seconds = time.monotonic() - started
    result.node_cores = (cluster.cpu_seconds() - used) / result.seconds
    idled = (now - then for then, now in zip(idle, host.idle_seconds(), strict=True))
    result.cores_busy = [1 - seconds / result.seconds for seconds in idled]


def _fencings(cluster: Ensemble[Node]) -> int:
    return sum(node.fencings() for node in cluster.voters)


def _disk_bytes(cluster: Ensemble[Node]) -> int:
    total = 0
    for node in cluster.voters:
        for directory, _, names in os.walk(node.data):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    total += Path(directory, name).stat().st_blocks * 512
    return total
