"""Runs checks and reports them in the form that `tests/clients/run` reads."""

import signal
import time
from contextlib import contextmanager

TIMEOUT_SECONDS = 20


class TimedOut(BaseException):
    """Not an `Exception`, so that no client's retry loop swallows it."""


def time_out(*_):
    raise TimedOut(f"after {TIMEOUT_SECONDS} s")


@contextmanager
def check(name):
    signal.signal(signal.SIGALRM, time_out)
    signal.alarm(TIMEOUT_SECONDS)
    try:
        yield
        print(f"ok {name}", flush=True)
    except (Exception, TimedOut) as error:  # noqa: BLE001
        print(f"FAIL {name}: {error!r}", flush=True)
    finally:
        signal.alarm(0)


def expect(what, got, want):
    if isinstance(got, list):
        for index, pair in enumerate(zip(got, want)):
            expect(f"{what}[{index}]", *pair)
        expect(f"number of {what}", len(got), len(want))
    assert got == want, f"{what}: got {got!r}, want {want!r}"


def eventually(attempt):
    """Retries for a few seconds: Kafka answers a topic change before it takes effect."""
    deadline = time.monotonic() + 5
    while True:
        try:
            return attempt()
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)
