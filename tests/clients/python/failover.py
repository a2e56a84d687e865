"""Kills the coordinator of a group of each protocol, while their members read and commit.

Arguments: a node's id, its process id, and the command that runs a member.
"""

import os
import signal
import sys
from itertools import count

from clients import BROKER, ConfluentKafka
from harness import expect
from members import Group, patiently

NODE, PID = map(int, sys.argv[1:3])
COMMAND = sys.argv[3:]


def main():
    with new_group("cooperative") as classic, new_group("consumer") as consumer:
        groups = [classic, consumer]
        for group in groups:
            group.add_topic(replicas=3)
            group.join()
            group.join()
        for group in groups:
            group.settle()
        revoked = revocations(groups)

        # Partition 0 rests, so that no later commit could make up for a lost one.
        for turn in range(20):
            for group in groups:
                group.write_to_each(list(group.ends)[1:])
            if turn == 10:
                os.kill(PID, signal.SIGKILL)

        for group in groups:
            group.client = ConfluentKafka(BROKER)  # The old one may wait for the dead node.
            patiently(group.expect_all_read_once)
            patiently(group.expect_all_committed)
        expect("revoked", revocations(groups), revoked)

        for group in groups:
            group.leave(group.members[0])
            group.settle()
            print(f"ok a {group.settings['protocol']} group outlives its coordinator")


def new_group(protocol):
    """Finds a name whose coordinator is the node to be killed."""
    for number in count():
        group = Group(f"{protocol}-{number}", COMMAND, BROKER, protocol=protocol, commit="manual")
        if patiently(group.describe).coordinator.id == NODE:
            return group


def revocations(groups):
    return [list(member.revoked) for group in groups for member in group.members]


if __name__ == "__main__":
    main()
