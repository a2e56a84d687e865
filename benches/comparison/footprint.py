"""What each broker costs when it is not being fast: starting, idling, recovering, being wide.

Each broker runs alone, on both cores, with its stock settings.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from . import host
from .brokers import KAFKA, RINGWATER, Broker, Contestants, Kafka, Ringwater, seats
from .generator import Generator

SETTLE_SECONDS = 10
IDLE_SECONDS = 10
PATIENCE = ("--timeout", "5m")


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    ceiling: float


READY = Measure("Start until ready for clients", "ms", 50)
IDLE_MEMORY = Measure("Idle: memory (RSS)", "MB", 15)
IDLE_CPU = Measure("Idle: CPU", "% of a core", 0.1)
RECOVERY = Measure("`kill -9` with 2 GB stored, until a write succeeds", "s", 1)
WIDE_TIME = Measure("Create 4,000 partitions and write to each", "s", 2)
WIDE_MEMORY = Measure("Memory (RSS) after that", "MB", 50)

Figures = Iterator[tuple[Measure, float]]


def compare(contestants: Contestants, generator: Generator) -> dict[str, dict[Measure, float]]:
    """Each product's figures. Every experiment gets a new broker with no data."""
    results: dict[str, dict[Measure, float]] = {}
    with host.scratch() as scratch:
        for product, new_broker in _makers(contestants, scratch):
            for experiment in (_start_and_idle, _recover, _spread):
                with new_broker() as broker:
                    for measure, figure in experiment(broker, generator):
                        host.say(f"{product}: {measure.title}: {figure:,.2f} {measure.unit}")
                        results.setdefault(product, {})[measure] = figure
    return results


def _makers(contestants: Contestants, scratch: Path) -> Iterator[tuple[str, Callable[[], Broker]]]:
    settings = contestants.ringwater_settings
    if binary := contestants.ringwater:
        yield RINGWATER, lambda: Ringwater(binary, settings, host.BOTH_CORES, seats(1, scratch)[0])
    if java := contestants.java:
        yield KAFKA, lambda: Kafka(java, (), host.BOTH_CORES, seats(1, scratch)[0])


def _start_and_idle(broker: Broker, _: Generator) -> Figures:
    started = time.monotonic()
    broker.start()
    yield READY, (time.monotonic() - started) * 1000
    time.sleep(SETTLE_SECONDS)
    yield IDLE_CPU, host.cores_used(broker.pid, IDLE_SECONDS) * 100
    yield IDLE_MEMORY, host.resident_megabytes(broker.pid)


def _recover(broker: Broker, generator: Generator) -> Figures:
    broker.start()
    generator.run([broker], "bulk", "--topic=stored", "--partitions=16", "--bytes=2GB", *PATIENCE)
    killed = time.monotonic()
    broker.kill()
    broker.start()
    one_write_to_each = ("--connections=1", "--partitions-per-request=16", "--records=16")
    generator.run([broker], "tiny", "--topic=stored", *one_write_to_each, *PATIENCE)
    yield RECOVERY, time.monotonic() - killed


def _spread(broker: Broker, generator: Generator) -> Figures:
    broker.start()
    started = time.monotonic()
    one_write_to_each = ("--connections=1", "--records-per-batch=1", "--records=4000")
    generator.run(
        [broker], "wide", "--topic=wide", "--partitions=4000", *one_write_to_each, *PATIENCE
    )
    yield WIDE_TIME, time.monotonic() - started
    yield WIDE_MEMORY, host.resident_megabytes(broker.pid)
