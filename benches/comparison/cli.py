"""Builds Ringwater, fetches Apache Kafka, runs both on loopback, and prints Markdown tables.

It needs cores 0 and 1 to itself and 5 GB of disk under target/, which it gives back. By default it
runs every workload that has a target, in about a quarter of an hour.

examples:
  benches/compare
  benches/compare footprint
  benches/compare --only ringwater -w tiny,wide -m neither --discard 1
"""

import argparse
import json
import signal
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from . import cells, footprint, host, report, speed
from .brokers import KAFKA_LIBS, Contestants
from .generator import Generator


def main() -> None:
    options = _parser().parse_args()
    # These unwind as Ctrl-C does, so that brokers stop and their data is deleted.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        _compare(options)
    except (host.ComparisonError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")


def _compare(options: argparse.Namespace) -> None:
    host.check_cores()
    built = _build()
    contestants = Contestants(
        ringwater=None if options.only == "kafka" else options.ringwater or built,
        ringwater_settings=options.set,
        java=None if options.only == "ringwater" else _install_kafka(),
    )
    if options.subject == "footprint":
        footprints = footprint.compare(contestants, Generator(built))
        tables, data = report.footprint_table(footprints), report.footprint_data(footprints)
    else:
        chosen = cells.choose(options.workloads, options.modes)
        method = speed.Method(options.runs, options.discard, options.warm_up, options.kafka_threads)
        results = speed.compare(contestants, Generator(built), chosen, method)
        tables, data = report.speed_tables(results), report.speed_data(results)

    setting = _describe(contestants)
    print(f"{setting}\n\n{tables}")
    if options.json:
        options.json.write_text(json.dumps({"setting": setting, "results": data}, indent=2) + "\n")


def _build() -> Path:
    host.output_of(["cargo", "build", "--release"])
    metadata = json.loads(host.output_of(["cargo", "metadata", "--no-deps", "--format-version=1"]))
    return Path(metadata["target_directory"]) / "release/ringwater"


def _install_kafka() -> Path:
    return Path(host.output_of([host.ROOT / "benches/kafka/install"]).strip())


def _describe(contestants: Contestants) -> str:
    if contestants.java is None:
        return f"{host.describe()}."
    kafka = max(KAFKA_LIBS.glob("kafka_*.jar")).stem.partition("-")[2]
    java = host.output_of([contestants.java, "--version"]).splitlines()[0]
    return f"{host.describe()}. Kafka {kafka} on {java}."


def _parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    add = parser.add_argument
    add("subject", nargs="?", choices=["speed", "footprint"], default="speed")
    add("--only", choices=["ringwater", "kafka"], help="leave the other broker out")
    add("--ringwater", type=Path, metavar="BINARY", help="the broker to run in place of this build")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for Ringwater")
    add("--json", type=Path, metavar="FILE", help="also write the results here, with every run")
    _add_speed_options(parser)
    return parser


def _add_speed_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("speed").add_argument
    add("-w", "--workloads", type=_some_of(cells.UNITS), default=[], help=",".join(cells.UNITS))
    add(
        "-m",
        "--modes",
        type=_some_of(cells.MODES),
        default=[],
        help="who syncs: neither, both, or defaults (only Ringwater does)",
    )
    add("--runs", type=_at_least(1), default=3, help="timed runs of each broker (default: 3)")
    add(
        "--discard",
        type=_at_least(0),
        default=3,
        help="runs before those, which also pick Kafka's threads (default: 3)",
    )
    add(
        "--warm-up",
        type=_at_least(0),
        default=40,
        metavar="SECONDS",
        help="load on each Kafka before any run (default: 40)",
    )
    add(
        "--kafka-threads",
        type=_some_of(speed.KAFKA_THREADS),
        default=list(speed.KAFKA_THREADS),
        help="stock, or single for one network and one I/O thread (default: the better)",
    )


def _some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def comma_list(text: str) -> list[str]:
        chosen = list(dict.fromkeys(text.split(",")))
        if not all(name in names for name in chosen):
            raise argparse.ArgumentTypeError(f"choose from {','.join(names)}")
        return chosen

    return comma_list


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"it must be at least {least}")
        return int(text)

    return count
