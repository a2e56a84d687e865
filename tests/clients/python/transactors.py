"""Transactional producers that are processes, so that one check serves every client.

A transactor's program finds in its environment:

    BROKER, TRANSACTIONAL_ID
    SOURCE         a topic to copy from, in a group named as the id is; or nothing

It takes a command on each line of its input, and answers with "ok WORD..." or "error WHY":

    init                    starts the client; in Go, it may be repeated to replace the client
    begin, commit
    abort                   also goes back to where the transaction began to copy
    write TOPIC VALUE...    one to each partition from 0 up, and waits until they are acknowledged
    copy TOPIC TAG          writes what one poll brings, each value after TAG, and sends the offsets
    read TOPIC LAST         answers with partition 0's committed values, at least as far as LAST
"""

import os
import subprocess
import sys
from pathlib import Path

from harness import expect

CONFLUENT_KAFKA = [sys.executable, Path(__file__).with_name("transactor.py"), "confluent-kafka"]


class Refused(Exception):
    pass


class Transactor:
    """It is killed at the end of its `with`, which leaves a transaction open."""

    def __init__(self, command, broker, name, source=""):
        environment = os.environ | {"BROKER": broker, "TRANSACTIONAL_ID": name, "SOURCE": source}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=environment, text=True, **pipes)

    def __enter__(self):
        self.do("init")
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def do(self, *command):
        print(*command, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if answer.split()[:1] != ["ok"]:
            raise Refused(f"{command[0]}: {answer.strip() or 'the program ended'}")
        return answer.split()[1:]

    def transact(self, end, topic, *values):
        """The end is "commit", "abort", or None to leave the transaction open."""
        self.do("begin")
        self.do("write", topic, *values)
        if end:
            self.do(end)

    def expect_fenced(self, *command):
        try:
            self.do(*command)
        except Refused as refusal:
            why = str(refusal).lower()
            expect(f"{refusal} tells of fencing", "fence" in why or "epoch" in why, True)
        else:
            raise AssertionError(f"a zombie could {command[0]}")
