"""Runs one of Kafka's tools against both brokers, and compares what it prints."""

import difflib
import json
import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from differences import comparable
from harness import check, eventually

OURS, KAFKAS = BROKERS = os.environ["BROKER"], os.environ["KAFKA"]
CLASSES = {
    "configs": "ConfigCommand",
    "console-consumer": "consumer.ConsoleConsumer",
    "console-producer": "ConsoleProducer",
    "consumer-groups": "consumer.group.ConsumerGroupCommand",
    "consumer-perf-test": "ConsumerPerformance",
    "delete-records": "DeleteRecordsCommand",
    "features": "FeatureCommand",
    "get-offsets": "GetOffsetShell",
    "groups": "GroupsCommand",
    "leader-election": "LeaderElectionCommand",
    "log-dirs": "LogDirsCommand",
    "producer-perf-test": "ProducerPerformance",
    "reassign-partitions": "reassign.ReassignPartitionsCommand",
    "topics": "TopicCommand",
    "transactions": "TransactionsCommand",
}


class Differs(Exception):
    def __repr__(self):
        return str(self)


class Comparison(ExitStack):
    """Kafka's output must also match a pattern, so that a mistyped command cannot pass.

    A command's `given` text, or JSON, is its input, and also the file that it calls FILE.
    """

    def __init__(self, command):
        super().__init__()
        self.file = Path(self.enter_context(TemporaryDirectory()), "given")
        self.file.touch()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.jvm = subprocess.Popen(command, text=True, **pipes)
        self.callback(self.jvm.kill)

    def once(self, command, pattern, given=""):
        with check(f"kafka-{command}", 120):
            self.compare(command, pattern, given)

    def soon(self, command, pattern, given=""):
        """For a command that changes nothing: it is repeated until earlier changes take effect."""
        with check(f"kafka-{command}", 120):
            eventually(lambda: self.compare(command, pattern, given), 15)

    def compare(self, command, pattern, given):
        self.file.write_text(given if isinstance(given, str) else json.dumps(given))
        ours, kafkas = (self.run(command, broker) for broker in BROKERS)
        if not re.search(pattern, kafkas, flags=re.DOTALL):
            raise Differs(f"Kafka's output does not match {pattern}:\n{kafkas}")
        ours, kafkas = comparable(command, ours, kafkas)
        if ours != kafkas:
            lines = difflib.unified_diff(kafkas, ours, "Kafka", "Ringwater", n=1, lineterm="")
            raise Differs("\n".join(["the outputs differ", *lines]))

    def run(self, command, broker):
        tool, *arguments = shlex.split(command.replace("FILE", str(self.file)))
        words = [CLASSES[tool], self.file, "--bootstrap-server", broker, *arguments]
        print(*words, sep="\t", file=self.jvm.stdin, flush=True)
        output = ""
        for line in self.jvm.stdout:
            output += line
            if line.startswith("exit status "):
                return output
        raise SystemExit(f"the tools' JVM ended:\n{output}")
