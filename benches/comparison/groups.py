"""The contests of consumer groups and of compaction."""

import contextlib
import functools
import shlex
import time
from collections.abc import Callable, Iterator

from . import host
from .brokers import RINGWATER, Broker
from .contests import Contest, Row, Tools, scratch_topic

CLIENTS, COMMIT_SECONDS = 64, 3
MEMBERS, PARTITIONS = 500, 5000
KEYS, MEGABYTES = 1_000_000, 1000
PROBE = ("produce", "--rate=2000", "--record-size=1KB", "--records-per-batch=1", "--partitions=1")
COMPACTION_SECONDS = 300
PAGE_CACHE = "--topic-config=ack.durability=page-cache"

# About what Ringwater has by default, for a group of this size.
SHORT_TIMERS = (
    "group.initial.rebalance.delay.ms=100",
    "group.consumer.assignment.interval.ms=0",
    "group.consumer.min.heartbeat.interval.ms=100",
    "group.consumer.heartbeat.interval.ms=100",
)

_pass_seconds: dict[Broker, float] = {}


def commits(tools: Tools, broker: Broker, seconds: float = COMMIT_SECONDS) -> float:
    return tools.measure(broker, "narrow", "commits", CLIENTS, seconds)


def settling(protocol: str, tools: Tools, broker: Broker) -> float:
    return tools.measure(broker, "wide", "settle", protocol, MEMBERS, PARTITIONS)


def compaction_rate(tools: Tools, broker: Broker) -> float:
    with _filled(tools, broker) as (topic, size_bytes, await_compaction):
        tools.measure(broker, topic, "compact")
        started = time.monotonic()
        _pass_seconds[broker] = await_compaction() - started
        return size_bytes / 1e6 / _pass_seconds[broker]


def latency_factor(tools: Tools, broker: Broker, *flags: str) -> float:
    """The p99 of produce while a pass runs, over that for as long just before it."""
    # The probe must not outlast the pass, which takes no less than it did without one.
    seconds = _pass_seconds[broker]
    probe = [*PROBE, f"--duration={seconds:.3f}s", *(flags if broker.product == RINGWATER else ())]
    with _filled(tools, broker) as (topic, _, await_compaction):
        calm = tools.generator.run([broker], *probe).request_p99_us
        start = shlex.join(map(str, tools.command(broker, topic, "compact")))
        busy = tools.generator.run([broker], *probe, f"--before={start}").request_p99_us
        await_compaction()
    host.say(f"           p99 {calm:,.0f} µs, and {busy:,.0f} µs during {seconds:.1f} s of a pass")
    return busy / calm


def _settling_rows(suffix: str, target: float | None) -> list[Row]:
    protocols = {"classic": "classic", "consumer": "KIP-848"}
    return [
        Row(f"Settling, {name}{suffix}", "s", functools.partial(settling, it), False, target)
        for it, name in protocols.items()
    ]


CONTESTS = {
    "groups": [
        Contest([Row("Offset commits", "a second", commits, True, 2)], warm_up=commits),
        Contest(_settling_rows("", 2)),
        Contest(_settling_rows(", Kafka with short timers", None), SHORT_TIMERS),
    ],
    "compaction": [
        Contest(
            [
                Row("Compaction", "MB/s", compaction_rate, True, 2),
                Row("p99 of produce meanwhile", "times", latency_factor, False, ceiling=2),
                Row(
                    "The same, neither syncing",
                    "times",
                    lambda tools, broker: latency_factor(tools, broker, PAGE_CACHE),
                    False,
                    ceiling=2,
                ),
            ]
        )
    ],
}


@contextlib.contextmanager
def _filled(tools: Tools, broker: Broker) -> Iterator[tuple[str, float, Callable[[], float]]]:
    """A topic, its size, and a way to wait for the end of its compaction, which gives the time."""
    with scratch_topic(broker) as topic:
        size_bytes = tools.measure(broker, topic, "fill", KEYS, MEGABYTES)
        host.output_of(["sync"])
        last_closed = sorted((broker.data / f"{topic}-0").glob("*.log"))[-2]
        before = last_closed.stat().st_size

        def is_compacted() -> bool:
            with contextlib.suppress(FileNotFoundError):
                return last_closed.stat().st_size < before
            return True

        def await_compaction() -> float:
            if not host.wait_until(is_compacted, COMPACTION_SECONDS, pause=0.005):
                raise broker.failure(f"has not compacted {topic} in {COMPACTION_SECONDS} s")
            return time.monotonic()

        yield topic, size_bytes, await_compaction
