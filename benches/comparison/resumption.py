"""How long acks=all writes stop when one of three nodes fails, and what an idle cluster costs.

The nodes have their stock settings and share one core; the probe has the other. The clock starts
just before the signal, and stops when every partition has acknowledged a write that was sent after
it, on connections that were already open. That takes a new leader for a third of the partitions,
and a smaller ISR for the rest. Between trials the victim comes back, and the topic heals.
"""

import functools
import itertools
import os
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from . import ensembles, faults, host, replicated
from .brokers import KAFKA, RINGWATER, Broker, Contestants, Kafka, Ringwater
from .ensembles import Ensemble
from .faults import FREEZE, KILL, Fault
from .replicated import Topic

FEW_CEILINGS_MS = {KILL: 500, FREEZE: 3000}
MANY_CEILINGS_MS = {KILL: 2000}
TOPIC = "failover-probe"
SETTLE_SECONDS = 2
IDLE_SECONDS = 10


@dataclass(frozen=True)
class Method:
    trials: int
    kafka_trials: int
    few_partitions: int
    many_partitions: int


@dataclass(frozen=True)
class Trial:
    milliseconds: float
    rounds: int
    probe_cpu_ms: float
    unharmed_ms: float
    """What the same writes took just before the fault."""


@dataclass(frozen=True)
class Case:
    product: str
    partitions: int
    fault: Fault
    strikes_controller: bool
    ceiling_ms: float | None
    trials: list[Trial] = field(default_factory=list)

    @property
    def victim(self) -> str:
        return "the controller" if self.strikes_controller else "another node"


@dataclass(frozen=True)
class Idle:
    """All three nodes together."""

    partitions: int
    bytes_per_second: float
    packets_per_second: float
    cores: float


@dataclass(frozen=True)
class Results:
    cases: list[Case] = field(default_factory=list)
    idle: list[Idle] = field(default_factory=list)


def measure(contestants: Contestants, method: Method) -> Iterator[Results]:
    """Gives all that is known so far, after each trial."""
    os.sched_setaffinity(0, {int(host.GENERATOR_CORE)})
    results, few, many = Results(), method.few_partitions, method.many_partitions
    if binary := contestants.ringwater:
        ours = functools.partial(
            Ringwater, binary, contestants.ringwater_settings, host.BROKER_CORE
        )
        if few:
            with ensembles.started(RINGWATER, ours) as cluster:
                topic = replicated.create(cluster, TOPIC, few)
                yield from _trials(topic, FEW_CEILINGS_MS, method.trials, results)
        if many:
            with ensembles.started(RINGWATER, ours) as cluster:
                results.idle.append(_idle(cluster, 0))
                topic = replicated.create(cluster, TOPIC, many)
                results.idle.append(_idle(cluster, many))
                yield results
                yield from _trials(topic, MANY_CEILINGS_MS, method.trials, results)
    if few and (java := contestants.java):
        theirs = functools.partial(Kafka, java, (), host.BROKER_CORE)
        with ensembles.started(KAFKA, theirs) as kafka:
            topic = replicated.create(kafka, TOPIC, few)
            yield from _trials(topic, FEW_CEILINGS_MS, method.kafka_trials, results)


def _trials(
    topic: Topic, ceilings_ms: dict[Fault, int], count: int, results: Results
) -> Iterator[Results]:
    product = topic.cluster.product
    host.say(f"{product}, {topic.partitions:,} partitions")
    cases = [
        Case(product, topic.partitions, fault, strikes, ceiling if product == RINGWATER else None)
        for (fault, ceiling), strikes in itertools.product(ceilings_ms.items(), [True, False])
    ]
    results.cases.extend(cases)
    plan = list(itertools.product(range(1, count + 1), cases))
    for done, (number, case) in enumerate(plan, start=1):
        victim = _choose_victim(topic.cluster, case)
        case.trials.append(trial := _trial(topic, case.fault, victim))
        what = f"{case.fault.title:<9} of {case.victim:<14}"
        host.say(f"  trial {number:<2} {what} {trial.milliseconds:>9,.1f} ms")
        yield results
        if done < len(plan):
            _recover(topic, case.fault, victim)


def _recover(topic: Topic, fault: Fault, victim: Broker) -> None:
    started = time.monotonic()
    fault.revive(victim)
    topic.heal()
    healed = time.monotonic()
    topic.cluster.settle()
    host.say(
        f"    healed in {healed - started:.1f} s, quiet {time.monotonic() - healed:.1f} s later"
    )


def _choose_victim(cluster: Ensemble[Broker], case: Case) -> Broker:
    named: set[int | None] = set()

    def agree() -> bool:
        nonlocal named
        named = {node.controller() for node in nodes.values()}
        return len(named) == 1 and None not in named

    with replicated.connected(cluster.voters) as nodes:
        if not host.wait_until(agree, ensembles.SETTLE_SECONDS, pause=0.05):
            raise cluster.voters[0].failure(f"is in a cluster with these controllers: {named}")
    fitting = [it for it in cluster.voters if (it.seat.number in named) == case.strikes_controller]
    return random.choice(fitting)


def _trial(topic: Topic, fault: Fault, victim: Broker) -> Trial:
    with replicated.connected(topic.cluster.voters) as nodes:
        started = time.monotonic()
        topic.write_to_all(nodes)
        unharmed = time.monotonic() - started
        del nodes[victim.seat.number]
        faults.rest()

        started, used = time.monotonic(), time.process_time()
        fault.strike(victim)
        rounds = topic.write_to_all(nodes)
        seconds, cpu_seconds = time.monotonic() - started, time.process_time() - used
    return Trial(seconds * 1000, rounds, cpu_seconds * 1000, unharmed * 1000)


def _idle(cluster: Ensemble[Broker], partitions: int) -> Idle:
    def counters() -> tuple[float, ...]:
        sent = host.tcp_sent([node.pid for node in cluster.voters])
        return time.monotonic(), *sent, cluster.cpu_seconds()

    cluster.settle()
    time.sleep(SETTLE_SECONDS)
    before = counters()
    time.sleep(IDLE_SECONDS)
    seconds, *amounts = (now - then for then, now in zip(before, counters(), strict=True))
    idle = Idle(partitions, *(amount / seconds for amount in amounts))
    rates = f"{idle.bytes_per_second:,.0f} B/s, {idle.cores:.2%} of a core"
    host.say(f"{cluster.name}, idle with {partitions:,} partitions: {rates}")
    return idle
