"""The checks of consumer groups, and of reading a compacted topic, for any client.

Arguments: the client's name, and the command that runs one of its members.
"""

import os
import sys

from confluent_kafka import Producer

from clients import BROKER, kcat
from harness import check, expect
from members import CHECK_SECONDS, Group, patiently

NAME, *COMMAND = sys.argv[1:]
HAS_KIP_848 = NAME in ["java", "confluent-kafka", "franz-go"]


def main():
    run(shares_a_topic, protocol="eager", commit="auto")
    if NAME != "kcat":  # It cannot commit by hand.
        run(shares_a_topic, protocol="cooperative", commit="manual")
    if HAS_KIP_848:
        run(shares_a_topic, protocol="consumer", commit="auto")
    run(reads_a_compacted_topic, protocol="eager")
    if "BRIEF" in os.environ:
        return

    run(shares_a_topic, protocol="cooperative", commit="auto")
    run(keeps_static_places, protocol="eager")
    if HAS_KIP_848:
        run(shares_a_topic, protocol="consumer", commit="manual")
        run(follows_a_pattern, protocol="consumer")
        run(changes_protocol_and_back, protocol="cooperative")
    # franz-go 1.22 omits its instance id as it leaves such a group, so its place is never freed.
    if HAS_KIP_848 and NAME != "franz-go":
        run(keeps_static_places, protocol="consumer")


def run(story, **settings):
    words = [NAME, *story.__name__.split("_")]
    with (
        check(f"{' '.join(words)} ({', '.join(settings.values())})", CHECK_SECONDS),
        Group("-".join([*words, *settings.values()]), COMMAND, BROKER, **settings) as group,
    ):
        story(group)


def shares_a_topic(group):
    protocol = group.settings["protocol"]
    group.add_topic()
    first = group.join()
    group.settle()
    group.expect_type(protocol)

    second = group.join()
    group.settle()
    given_up = set(group.ends) if protocol == "eager" else second.owned
    expect("revoked", set(first.revoked), given_up)

    group.leave(first)
    group.settle()

    group.leave(second)
    group.write_to_each(group.ends)
    group.join()
    group.settle()


def keeps_static_places(group):
    group.add_topic()
    members = {instance: group.join(instance=instance) for instance in "ab"}
    group.settle()
    # One of the two leads a classic group.
    for instance, other in ["ab", "ba"]:
        share, revoked = set(members[instance].owned), list(members[other].revoked)
        group.leave(members[instance])
        members[instance] = group.join(instance=instance)
        group.settle()
        expect("the share of a member that came back", members[instance].owned, share)
        expect("revoked from the other", members[other].revoked, revoked)


def follows_a_pattern(group):
    group.client.create(f"{group.name}-unwanted", {})
    group.add_topic(f"{group.name}-1")
    group.join(topic=f"^{group.name}-[0-9]+")
    group.settle()
    group.add_topic(f"{group.name}-2")
    group.settle()


def changes_protocol_and_back(group):
    """Replaces one member at a time, so that the group is never empty."""
    group.add_topic()
    group.join()
    group.settle()
    for protocol in ["consumer", "cooperative"]:
        newcomer = group.join(protocol=protocol)
        group.settle()
        group.expect_type("consumer")
        group.leave(group.members[0])
        group.settle()
        group.expect_type(protocol)
        expect("revoked from the member that stays", newcomer.revoked, [])


def reads_a_compacted_topic(group):
    """files.py checks that this leaves gaps, emptied batches and tombstones."""
    eager_cleaning = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    group.add_topic(partitions=1, config={"cleanup.policy": "compact"} | eager_cleaning)
    (partition,) = group.ends

    def write(keys, value, settings):
        pairs = [(f"key-{key}", value) for key in keys]
        group.write(partition, pairs, Producer(group.client.config | settings))

    # An idempotent producer's last batch stays when it is emptied. Any other goes, and leaves a gap.
    idempotent = {"enable.idempotence": True}
    write(range(10), "emptied", idempotent)
    write(range(10), "dropped", {})
    for tens, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        write(range(10 * tens, 10 * tens + 10), "thinned" * 20, {"compression.type": codec})
    write(range(0, 50, 3), "emptied", idempotent)
    write(range(0, 50, 3), None, {})
    write(["last"], "in-the-active-segment", {})

    group.written = sorted({record.key: record for record in group.written}.values())
    read_all = ["-C", "-e", "-t", group.name, "-Xfetch.wait.max.ms=10", "-f."]
    patiently(lambda: expect("records after cleaning", len(kcat(*read_all)), len(group.written)))
    print("stored", group.name, "compacted", len(group.written))

    # With one batch in each fetch, some fetches bring no record at all.
    for fetch_bytes in [1 << 20, 1]:
        member = group.join(group=f"{group.name}-{fetch_bytes}", fetch_bytes=fetch_bytes)
        patiently(lambda member=member: expect("records read", member.read, group.written))


if __name__ == "__main__":
    main()
