"""Has Kafka's DumpLogSegments decode __consumer_offsets, and compares with what groups did.

Arguments: the running broker's data directory, and the tool's command.
"""

import json
import re
import subprocess
import sys
import time
from base64 import urlsafe_b64encode
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import TopicCollection

from clients import BROKER, wait
from harness import check, expect
from members import CHECK_SECONDS, CONFLUENT_KAFKA, Group

DATA, *TOOL = sys.argv[1:]
# The types of record, as Kafka numbers them.
OFFSET, CLASSIC_GROUP, GROUP, MEMBER, TARGET, MEMBER_TARGET, MEMBER_SHARE = 1, 2, 3, 5, 6, 7, 8
MATCHES = 16  # Kafka stores the topics that a pattern matches. Ringwater finds them again.
PARTITIONS = [0, 1, 2, 3]


class Recent:
    """Equals any time since this program started."""

    since = time.time() * 1000

    def __eq__(self, other):
        return self.since <= other <= time.time() * 1000


class Same:
    """Equals the first positive number that it meets."""

    value = None

    def __eq__(self, other):
        self.value = self.value or other
        return self.value == other > 0


def main():
    with check("DumpLogSegments decodes a classic group and its commits", CHECK_SECONDS):
        decodes_a_classic_group()
    with check("DumpLogSegments decodes a KIP-848 group and its commits", CHECK_SECONDS):
        decodes_a_consumer_group()
    with check("DumpLogSegments finds nothing left of a deleted group", CHECK_SECONDS):
        with lone_member("deleted", protocol="consumer", instance="") as (group, _):
            group.leave(group.members[0])
            wait(group.client.admin.delete_consumer_groups([group.name])[group.name])
        expect("records", decode(group.name), {})


def decodes_a_classic_group():
    with lone_member("classic", protocol="eager") as (group, member_id):
        member = {
            "memberId": member_id,
            "groupInstanceId": "one",
            "clientId": "rdkafka",
            "clientHost": "/127.0.0.1",
            "rebalanceTimeout": 300_000,
            "sessionTimeout": 45_000,
            "subscription": {"topics": [group.name]},
            "assignment": {"assignedPartitions": [{"topic": group.name, "partitions": PARTITIONS}]},
        }
        state = {
            "protocolType": "consumer",
            "generation": 1,
            "protocol": "range",
            "leader": member_id,
            "currentStateTimestamp": Recent(),
            "members": [member],
        }
        expect_records(group, {(CLASSIC_GROUP,): state})


def decodes_a_consumer_group():
    pattern = "^decoded-consume[r]"
    with lone_member("consumer", protocol="consumer", topic=pattern) as (group, member_id):
        share = [{"topicId": topic_id(group), "partitions": PARTITIONS}]
        member = {
            "instanceId": "one",
            "clientId": "rdkafka",
            "clientHost": "/127.0.0.1",
            "subscribedTopicNames": [],
            "subscribedTopicRegex": f"({pattern})",
            "rebalanceTimeoutMs": 300_000,
            "classicMemberMetadata": None,
        }
        epoch = Same()
        stable = {"memberEpoch": epoch, "state": 0, "partitionsPendingRevocation": []}
        records = {
            (GROUP,): {"epoch": epoch},
            (TARGET,): {"assignmentEpoch": epoch},
            (MEMBER, member_id): member,
            (MEMBER_TARGET, member_id): {"topicPartitions": share},
            (MEMBER_SHARE, member_id): stable | {"assignedPartitions": share},
        }
        expect_records(group, records)


@contextmanager
def lone_member(suffix, **settings):
    with Group(f"decoded-{suffix}", CONFLUENT_KAFKA, BROKER, instance="one") as group:
        group.add_topic()
        group.join(**settings)
        group.settle()
        yield group, group.describe().members[0].member_id


def topic_id(group):
    described = group.client.admin.describe_topics(TopicCollection([group.name]))
    uuid = wait(described[group.name]).topic_id
    halves = [uuid.get_most_significant_bits(), uuid.get_least_significant_bits()]
    raw = b"".join(half.to_bytes(8, "big", signed=True) for half in halves)
    return urlsafe_b64encode(raw).decode().rstrip("=")


def expect_records(group, membership):
    commit = {"leaderEpoch": 0, "metadata": "", "commitTimestamp": Recent()}
    commit["topicId"] = topic_id(group)
    commits = {(OFFSET, *place): commit | {"offset": end} for place, end in group.ends.items()}
    want, got = membership | commits, decode(group.name)
    expect("keys", set(got), set(want))
    expect_fields("records", got, want)


def expect_fields(what, got, want):
    """Ignores the fields that `want` lacks."""
    if isinstance(want, dict):
        for name, field in want.items():
            expect_fields(f"{what}.{name}", got[name], field)
    elif isinstance(want, list):
        expect(f"length of {what}", len(got), len(want))
        for pair in zip(got, want):
            expect_fields(what, *pair)
    else:
        expect(what, got, want)


def decode(group):
    """Returns a group's live records by type and key. Those of all other groups must decode too."""
    files = ",".join(map(str, sorted(Path(DATA).glob("__consumer_offsets-*/*.log"))))
    command = [*TOOL, "--offsets-decoder", "--files", files]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    expect("complaints", re.findall(r"^(?!WARNING: ).+", done.stderr, flags=re.MULTILINE), [])
    live = {}
    for line in re.findall(r"^\| offset: .*", done.stdout, flags=re.MULTILINE):
        decoded = re.search(r" key: (\{.*\}) payload: (\{.*\}|<DELETE>)$", line)
        assert decoded, f"not decoded: {line}"
        key = json.loads(decoded[1])
        owner, *rest = key["data"].values()
        if owner == group and int(key["type"]) != MATCHES:
            value = None if decoded[2] == "<DELETE>" else json.loads(decoded[2])["data"]
            live[int(key["type"]), *rest] = value
    return {key: value for key, value in live.items() if value is not None}


if __name__ == "__main__":
    main()
