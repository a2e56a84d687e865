"""How long three `ringwater serve` nodes take to commit again after losing their leader.

The clock starts just before the signal, and stops when a survivor confirms a CreateTopics that was
sent after it, on a connection that was already open. A refusal is retried at once.
"""

import functools
import itertools
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import ensembles, host
from .admin import Admin
from .brokers import RINGWATER
from .ensembles import Ensemble, Node
from .faults import FREEZE, KILL, Fault, rest

GIVE_UP_SECONDS = 30
CEILINGS_MS = {KILL: 200, FREEZE: 2000}


@dataclass(frozen=True)
class Round:
    milliseconds: float
    requests: int
    epochs: int


@dataclass(frozen=True)
class Result:
    fault: Fault
    rounds: list[Round]


def measure(binary: Path, settings: Sequence[str], rounds: int) -> list[Result]:
    results = [Result(fault, []) for fault in CEILINGS_MS]
    with ensembles.started(RINGWATER, functools.partial(Node, binary, settings)) as cluster:
        for count, result in itertools.product(range(1, rounds + 1), results):
            result.rounds.append(last := _round(cluster, result.fault))
            host.say(f"  round {count:<3} {result.fault.title:<9} {last.milliseconds:>8,.1f} ms")
    return results


def _round(cluster: Ensemble[Node], fault: Fault) -> Round:
    before = ensembles.healthy(cluster)
    leader = cluster.voters[before.leader - 1]
    survivor = random.choice([node for node in cluster.voters if node is not leader])
    with Admin(survivor) as admin:
        rest()
        started = time.monotonic()
        fault.strike(leader)
        # Each has a new name, since one that failed may have taken effect.
        requests = 1
        while code := admin.create_topic(topic := f"failover-{before.epoch}-{requests}"):
            if time.monotonic() > started + GIVE_UP_SECONDS:
                raise survivor.failure(f"still gave error {code} after {GIVE_UP_SECONDS} s")
            requests += 1
        milliseconds = (time.monotonic() - started) * 1000

        after = survivor.status()
        if after is None or after.leader == before.leader or after.epoch <= before.epoch:
            raise survivor.failure(f"confirmed a change without a new leader: {before}, {after}")
        admin.delete_topic(topic)
    fault.revive(leader)
    return Round(milliseconds, requests, after.epoch - before.epoch)
