"""Builds Ringwater, fetches Apache Kafka, runs both on loopback, and prints Markdown tables.

It needs cores 0 and 1 to itself and 5 GB of disk under target/, which it gives back. By default it
runs every workload that has a target, in about a quarter of an hour.

`quorum` takes about half an hour. It compares the commits of three voters with ZooKeeper's, times
the failover of three nodes, and counts their elections while both cores are saturated.

examples:
  benches/compare
  benches/compare footprint
  benches/compare --only ringwater -w tiny,wide -m neither --discard 1
  benches/compare quorum --parts failover --rounds 100
"""

import argparse
import json
import signal
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict
from pathlib import Path

from . import cells, commits, failover, footprint, host, quorum_report, report, saturation, speed
from .brokers import KAFKA_LIBS, Contestants
from .ensembles import ZOOKEEPER_LIBS
from .generator import Generator

QUORUM_PARTS = ("commits", "failover", "saturation")
WARM_UP_SECONDS = {"speed": 40, "quorum": 200}


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.subject == "quorum" and options.only == "kafka":
        parser.error("Kafka has no part in `quorum`")
    if options.warm_up is None:
        options.warm_up = WARM_UP_SECONDS.get(options.subject)
    # These unwind as Ctrl-C does, so that brokers stop and their data is deleted.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        host.check_cores()
        (_compare_quorum if options.subject == "quorum" else _compare)(options)
    except (host.ComparisonError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")


def _compare(options: argparse.Namespace) -> None:
    built = _build()
    contestants = Contestants(
        ringwater=None if options.only == "kafka" else options.ringwater or built,
        ringwater_settings=options.set,
        java=None if options.only == "ringwater" else _install("kafka"),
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
    _save(options.json, setting, data)


def _compare_quorum(options: argparse.Namespace) -> None:
    """Each part is reported as it ends, so that a later one's failure does not lose it."""
    setting, results = f"{host.describe()}.", {}
    if "commits" in options.parts and not options.only:
        java = _java_version(_install("zookeeper"))
        zookeeper = max(ZOOKEEPER_LIBS.glob("zookeeper-[0-9]*.jar")).stem.partition("-")[2]
        setting += f" ZooKeeper {zookeeper} on {java}."
    print(setting, flush=True)
    for part, tables, data in _quorum_parts(options):
        print(f"\n{tables}", flush=True)
        results[part] = data
        _save(options.json, setting, results)


def _quorum_parts(options: argparse.Namespace) -> Iterator[tuple[str, str, object]]:
    if "commits" in options.parts:
        method = commits.Method(
            options.runs, max(options.discard, 1), options.run_seconds, options.warm_up
        )
        example, java = _build(example="key_value"), _install("zookeeper")
        results = commits.compare(example, java, not options.only, method)
        yield "commits", quorum_report.commits_tables(results), quorum_report.commits_data(results)
    if "failover" in options.parts:
        faults = failover.measure(options.ringwater or _build(), options.set, options.rounds)
        yield "failover", quorum_report.failover_table(faults), [*map(asdict, faults)]
    if "saturation" in options.parts:
        built = _build()
        soak = saturation.measure(options.ringwater or built, built, options.set, options.duration)
        yield "saturation", quorum_report.saturation_table(soak), asdict(soak)


def _save(file: Path | None, setting: str, results: object) -> None:
    if file:
        file.write_text(json.dumps({"setting": setting, "results": results}, indent=2) + "\n")


def _build(example: str | None = None) -> Path:
    host.output_of(["cargo", "build", "--release", *(["--example", example] if example else [])])
    metadata = json.loads(host.output_of(["cargo", "metadata", "--no-deps", "--format-version=1"]))
    release = Path(metadata["target_directory"]) / "release"
    return release / "examples" / example if example else release / "ringwater"


def _install(peer: str) -> Path:
    """Fetches its jars, and gives the path of java."""
    return Path(host.output_of([host.ROOT / "benches/kafka/install", peer]).strip())


def _java_version(java: Path) -> str:
    return host.output_of([java, "--version"]).splitlines()[0]


def _describe(contestants: Contestants) -> str:
    if contestants.java is None:
        return f"{host.describe()}."
    kafka = max(KAFKA_LIBS.glob("kafka_*.jar")).stem.partition("-")[2]
    return f"{host.describe()}. Kafka {kafka} on {_java_version(contestants.java)}."


def _parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    add = parser.add_argument
    add("subject", nargs="?", choices=["speed", "footprint", "quorum"], default="speed")
    add("--only", choices=["ringwater", "kafka"], help="leave the other broker out")
    add("--ringwater", type=Path, metavar="BINARY", help="the broker to run in place of this build")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for Ringwater")
    add("--json", type=Path, metavar="FILE", help="also write the results here, with every run")
    _add_speed_options(parser)
    _add_quorum_options(parser)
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
        metavar="SECONDS",
        help="load on each Kafka before any run (default: 40), or on each ZooKeeper (200)",
    )
    add(
        "--kafka-threads",
        type=_some_of(speed.KAFKA_THREADS),
        default=list(speed.KAFKA_THREADS),
        help="stock, or single for one network and one I/O thread (default: the better)",
    )


def _add_quorum_options(parser: argparse.ArgumentParser) -> None:
    shared = (
        "For commits, --runs and --warm-up apply too, and --discard counts each shape's trials."
    )
    add = parser.add_argument_group("quorum", shared).add_argument
    add("--parts", type=_some_of(QUORUM_PARTS), default=QUORUM_PARTS, help=",".join(QUORUM_PARTS))
    add(
        "--run-seconds",
        type=_at_least(1),
        default=3,
        metavar="SECONDS",
        help="the timed part of a run of commits (default: 3)",
    )
    add("--rounds", type=_at_least(1), default=50, help="failovers of each kind (default: 50)")
    add(
        "--duration",
        type=_at_least(2),
        default=600,
        metavar="SECONDS",
        help="of saturation (default: 600)",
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
