"""The machine that the comparison runs on: its cores, ports, processes and scratch space."""

import contextlib
import os
import platform
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LOOPBACK = "127.0.0.1"
GENERATOR_CORE = "0"
BROKER_CORE = "1"
BOTH_CORES = "0,1"

_ports_given: set[int] = set()


class ComparisonError(Exception):
    """Something that ends the comparison, worded for whoever ran it."""


def say(message: str) -> None:
    """Reports progress on stderr, since stdout is for the results."""
    print(message, file=sys.stderr, flush=True)


def describe() -> str:
    """The processor and the kernel, to be printed beside any figures."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, {os.cpu_count()} cores, Linux {platform.release()}"


def check_cores() -> None:
    if not os.sched_getaffinity(0) >= {0, 1}:
        raise ComparisonError("cores 0 and 1 are needed; run it where both may be used")


def pinned(cores: str, command: Sequence[str | Path]) -> list[str | Path]:
    """A command that keeps its process id, runs on `cores`, and dies with this script."""
    return ["setpriv", "--pdeathsig", "KILL", "taskset", "--cpu-list", cores, *command]


def output_of(command: Sequence[str | Path]) -> str:
    """Runs a command at the project's root, and gives its stdout."""
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise ComparisonError(f"this failed: {' '.join(map(str, command))}\n{done.stdout}")
    return done.stdout


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A directory under target/, so on a real disk, which is deleted whatever happens."""
    (ROOT / "target").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="compare-", dir=ROOT / "target") as path:
        yield Path(path)


def free_ports(count: int) -> list[int]:
    """None is given twice, since whoever got it first may have yet to bind it."""
    ports: set[int] = set()
    while len(ports) < count:
        with socket.create_server((LOOPBACK, 0)) as listener:
            ports |= {listener.getsockname()[1]} - _ports_given
    _ports_given.update(ports)
    return list(ports)


def wait_until(condition: Callable[[], bool], seconds: float, pause: float = 0.0) -> bool:
    """Says whether `condition` came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def cpu_seconds(pid: int) -> float:
    """What a process has used, by its CPU clock: /proc counts in steps of 10 ms."""
    return time.clock_gettime((~pid << 3) | 2)  # What clock_getcpuclockid(3) gives on Linux.


def cores_used(pid: int, seconds: float) -> float:
    """Watches a process for a while."""
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / seconds


def tcp_sent(pids: Sequence[int]) -> tuple[int, int]:
    """Bytes of payload, and packets, that these processes' open connections have sent so far."""
    lines = output_of(["ss", "--tcp", "--info", "--processes", "--numeric", "--oneline"])
    theirs = " ".join(it for it in lines.splitlines() if any(f"pid={pid}," in it for pid in pids))

    def total(counter: str) -> int:
        return sum(map(int, re.findall(rf"\b{counter}:(\d+)", theirs)))

    return total("bytes_sent"), total("segs_out")


def idle_seconds() -> list[float]:
    """For how long cores 0 and 1 have each been idle, or waiting for the disk."""
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    ticks = (int(row[4]) + int(row[5]) for row in rows if row[0] in ("cpu0", "cpu1"))
    return [count / os.sysconf("SC_CLK_TCK") for count in ticks]


def resident_megabytes(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6
