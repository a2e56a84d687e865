"""Runs checks and reports them in the form that `tests/clients/run` reads."""

import signal
import time
from contextlib import contextmanager

TIMEOUT_SECONDS = 20


class Failed(BaseException):
    """Not an `Exception`, so that no retry loop swallows it, ours or a client's."""


@contextmanager
def check(name, seconds=TIMEOUT_SECONDS):
    def time_out(*_):
        raise Failed(f"timed out after {seconds} s")

    signal.signal(signal.SIGALRM, time_out)
    signal.alarm(seconds)
    try:
        yield
        print(f"ok {name}", flush=True)
    except (Exception, Failed) as error:  # noqa: BLE001
        print(f"FAIL {name}: {error!r}", flush=True)
    finally:
        signal.alarm(0)


def expect(what, got, want):
    if isinstance(got, list):
        for index, pair in enumerate(zip(got, want)):
            expect(f"{what}[{index}]", *pair)
        expect(f"number of {what}", len(got), len(want))
    assert got == want, f"{what}: got {got!r}, want {want!r}"


def eventually(attempt, seconds=5):
    """Retries for a few seconds: Kafka answers a topic change before it takes effect."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)
