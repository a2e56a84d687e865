"""The ways in which a node is made to fail, and is brought back."""

import os
import random
import signal
import time
from dataclasses import dataclass

from .brokers import Broker

REST_SECONDS = (0.3, 0.9)


@dataclass(frozen=True)
class Fault:
    title: str
    signal: signal.Signals

    def strike(self, node: Broker) -> None:
        os.kill(node.pid, self.signal)
        if self.signal == signal.SIGSTOP:
            # Unlike SIGKILL, it lets the other threads run until one of them has taken the signal.
            os.waitid(os.P_PID, node.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def revive(self, node: Broker) -> None:
        if self.signal == signal.SIGSTOP:
            os.kill(node.pid, signal.SIGCONT)
        else:
            node.kill()
            node.start()


KILL, FREEZE = Fault("`kill -9`", signal.SIGKILL), Fault("SIGSTOP", signal.SIGSTOP)


def rest() -> None:
    """For a random time that spans several heartbeats, so that a fault comes at any phase."""
    time.sleep(random.uniform(*REST_SECONDS))
