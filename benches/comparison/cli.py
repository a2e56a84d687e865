"""Builds Ringwater, fetches Apache Kafka, runs both on loopback, and prints Markdown tables.

It needs cores 0 and 1 to itself and 5 GB of disk under target/, which it gives back. By default it
runs every workload that has a target, in about a quarter of an hour.

With `--nodes 3` each broker has three nodes and three replicas, and it takes about 20 minutes.

`failover` times how long acks=all writes stop when one of three nodes is killed or frozen, and
measures what an idle cluster costs. It takes about 8 minutes, of which Kafka has half.

`groups` times offset commits and rebalances, and `compaction` the cleaner and what it does to
producers. They take about 15 and 8 minutes. `transactions` times their latency, their rate and their
cost, in about 10 minutes.

`quorum` takes about half an hour. It compares the commits of three voters with ZooKeeper's, times
the failover of three nodes, and counts their elections while both cores are saturated.

If $RINGWATER names a binary, it is both the broker and the generator, in place of a build.

examples:
  benches/compare
  benches/compare footprint
  benches/compare --only ringwater -w tiny,wide -m neither --discard 1
  benches/compare --nodes 3 --only ringwater -w tiny -m neither
  benches/compare failover --only ringwater --trials 10
  benches/compare quorum --parts failover --rounds 100
"""

import argparse
import json
import os
import signal
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict
from pathlib import Path

from . import (
    cells,
    commits,
    contests,
    failover,
    footprint,
    groups,
    host,
    quorum_report,
    report,
    resumption,
    resumption_report,
    saturation,
    speed,
    transactions,
)
from .brokers import KAFKA_LIBS, Contestants
from .ensembles import ZOOKEEPER_LIBS
from .generator import Generator

CONTESTS = groups.CONTESTS | transactions.CONTESTS
QUORUM_PARTS = ("commits", "failover", "saturation")
# By how many JVMs share the core.
WARM_UP_SECONDS = {1: 40, 3: 200}

# Tables, and data for JSON.
Steps = Iterator[tuple[str, object]]


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.subject == "quorum" and options.only == "kafka":
        parser.error("Kafka has no part in `quorum`")
    if options.nodes > 1 and options.subject in ("footprint", *CONTESTS):
        parser.error(f"`{options.subject}` is of one node")
    if options.nodes > 1 and not set(options.workloads) <= set(cells.REPLICATED):
        parser.error(f"the workloads for three nodes are {','.join(cells.REPLICATED)}")
    if options.warm_up is None:
        options.warm_up = WARM_UP_SECONDS[3 if options.subject == "quorum" else options.nodes]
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
    subjects = {"speed": _speed, "footprint": _footprint, "failover": _failover}
    subjects |= dict.fromkeys(CONTESTS, _contests)
    setting, tables = _describe(contestants), None
    # Each step gives all the results so far, so that a failure or Ctrl-C does not lose them.
    try:
        for so_far, data in subjects[options.subject](options, contestants, Generator(built)):
            tables = so_far
            _save(options.json, setting, data)
    finally:
        if tables:
            print(f"{setting}\n\n{tables}")


def _speed(options: argparse.Namespace, contestants: Contestants, generator: Generator) -> Steps:
    chosen = cells.choose(options.workloads, options.modes, options.nodes)
    method = speed.Method(
        options.nodes, options.runs, options.discard, options.warm_up, options.kafka_threads
    )
    results = []
    for result in speed.compare(contestants, generator, chosen, method):
        results.append(result)
        host.say(f"= {report.speed_line(result)}")
        yield report.speed_tables(results), report.speed_data(results)


def _footprint(_: argparse.Namespace, contestants: Contestants, generator: Generator) -> Steps:
    footprints = footprint.compare(contestants, generator)
    yield report.footprint_table(footprints), report.footprint_data(footprints)


def _failover(options: argparse.Namespace, contestants: Contestants, _: Generator) -> Steps:
    method = resumption.Method(options.trials, options.kafka_trials, options.few, options.many)
    for results in resumption.measure(contestants, method):
        yield resumption_report.tables(results), asdict(results)


def _contests(options: argparse.Namespace, contestants: Contestants, generator: Generator) -> Steps:
    tools, results = contests.Tools(_build(example="load"), generator), []
    method = (options.runs, options.discard, options.warm_up)
    for result in contests.compare(CONTESTS[options.subject], contestants, tools, *method):
        results.append(result)
        yield contests.table(results), {it.row.title: it.figures for it in results}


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
    if not example and (binary := os.environ.get("RINGWATER")):
        return Path(binary).absolute()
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
    subjects = ["speed", "footprint", "failover", "quorum", *CONTESTS]
    add("subject", nargs="?", choices=subjects, default="speed")
    add("--only", choices=["ringwater", "kafka"], help="leave the other broker out")
    add("--ringwater", type=Path, metavar="BINARY", help="the broker to run in place of this build")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for Ringwater")
    add("--json", type=Path, metavar="FILE", help="also write the results here, with every run")
    _add_speed_options(parser)
    _add_failover_options(parser)
    _add_quorum_options(parser)
    return parser


def _add_speed_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("speed").add_argument
    add("--nodes", type=int, choices=[1, 3], default=1, help="and as many replicas (default: 1)")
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
        help="load on each Kafka or ZooKeeper before any run (default: 40; three nodes: 200)",
    )
    add(
        "--kafka-threads",
        type=_some_of(speed.KAFKA_THREADS),
        default=list(speed.KAFKA_THREADS),
        help="stock, or single for one network and one I/O thread (default: the better)",
    )


def _add_failover_options(parser: argparse.ArgumentParser) -> None:
    def add(flag: str, least: int, default: int, meaning: str) -> None:
        described = f"{meaning} (default: {default})"
        group.add_argument(
            flag, type=_at_least(least), default=default, metavar="N", help=described
        )

    group = parser.add_argument_group("failover")
    add("--trials", 1, 5, "of each fault and victim, for Ringwater")
    add("--kafka-trials", 1, 2, "the same for Kafka")
    add("--few", 0, 30, "partitions for kills and freezes; 0 leaves those out")
    add("--many", 0, 10_000, "partitions for Ringwater's kills and idling; 0 leaves those out")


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
