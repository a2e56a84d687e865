"""Runs `ringwater bench` on its own core, and reads its report."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import host
from .brokers import Broker


@dataclass(frozen=True)
class Run:
    """What one run measured."""

    seconds: float
    bytes: int
    records_per_second: float
    megabytes_per_second: float
    median_latency_us: float | None
    request_p99_us: float
    broker_cores: float
    records_per_cpu_second: float
    generator_cores: float


@dataclass(frozen=True)
class Generator:
    binary: Path

    def run(self, brokers: Sequence[Broker], *arguments: str) -> Run:
        """The CPU of all the `brokers` is added up."""
        addresses = ",".join(broker.address for broker in brokers)
        target = [f"--bootstrap={addresses}", *(f"--broker-pid={it.pid}" for it in brokers)]
        command = host.pinned(
            host.GENERATOR_CORE, [self.binary, "bench", *arguments, *target, "--json"]
        )
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise brokers[0].failure(f"failed under `bench {arguments[0]}`: {done.stderr.strip()}")
        return _parse(done.stdout)


def _parse(text: str) -> Run:
    report = json.loads(text)
    latency = report["end_to_end_latency_us"]
    return Run(
        seconds=report["seconds"],
        bytes=report["bytes"],
        records_per_second=report["records_per_second"],
        megabytes_per_second=report["megabytes_per_second"],
        median_latency_us=latency["p50"] if latency else None,
        request_p99_us=(report["request_latency_us"] or {}).get("p99", 0.0),
        broker_cores=report["broker_cpu"]["cores"],
        records_per_cpu_second=report["broker_cpu"]["records_per_cpu_second"] or 0.0,
        generator_cores=report["generator_cpu"]["cores"],
    )
