"""The checks for kcat, confluent-kafka and kafka-python. The argument names the client."""

import sys
import time
from unittest.mock import ANY

from clients import ConfluentKafka, KafkaPython, Kcat, Record
from harness import check, eventually, expect

NAME = sys.argv[1]
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
EARLIEST, LATEST, NOT_FOUND = -2, -1, -1
START_MS = int(time.time() - 3600) * 1000

# The header makes even a lone null record shrink: clients send uncompressed what does not.
RECORDS = [
    Record(
        offset=i,
        timestamp=ANY if NAME == "kcat" else START_MS + 1000 * i,
        key=None if i % 10 == 3 else b"key-%d" % i,
        value=None if i % 10 == 7 else b"value-%d " % i * 50,
        headers=[("client", NAME.encode()), ("padding", b"x" * 300)],
    )
    for i in range(100)
]

client = {"kcat": Kcat, "confluent-kafka": ConfluentKafka, "kafka-python": KafkaPython}[NAME]()


def main():
    for codec in CODECS:
        with check(f"{NAME} writes and reads {codec}"):
            topic = create(codec)
            round_trip(topic, {"compression.type": codec})
            print("stored", topic, codec, len(RECORDS))

    for sent, stored in zip(CODECS, CODECS[1:] + CODECS[:1]):
        with check(f"{NAME} writes {sent} and reads it recompressed to {stored}"):
            setting = "uncompressed" if stored == "none" else stored
            topic = create(f"{sent}-to-{stored}", {"compression.type": setting})
            round_trip(topic, {"compression.type": sent})
            print("stored", topic, stored, len(RECORDS))

    for acks in [0, 1, "all"]:
        with check(f"{NAME} writes with acks={acks}"):
            round_trip(create(f"acks-{acks}"), {"acks": acks})

    with check(f"{NAME} writes idempotently"):
        round_trip(create("idempotent"), {"enable.idempotence": True})

    with check(f"{NAME} finds offsets and reads from the middle"):
        finds_offsets()

    with check(f"{NAME} creates a topic by writing to it"):
        round_trip(f"{NAME}-automatic", {"enable.idempotence": True})
        expect("partitions", client.partition_counts()[f"{NAME}-automatic"], 3)

    with check(f"{NAME} sees a deleted topic go and come back empty"):
        topic = create("deleted")
        round_trip(topic, {})
        client.delete(topic)
        eventually(lambda: expect("listed", topic in client.partition_counts(), False))
        round_trip(create("deleted"), {})


def finds_offsets():
    topic = create("offsets")
    for start in range(0, 100, 20):
        client.produce(topic, RECORDS[start : start + 20], {})
        time.sleep(0.01)  # kcat stamps records with the time.
    times = [record.timestamp for record in client.consume(topic, 0, 100)]

    expect("earliest", client.offset(topic, EARLIEST), 0)
    expect("latest", client.offset(topic, LATEST), 100)
    expect("before the first", client.offset(topic, times[0] - 1), 0)
    expect("between two", client.offset(topic, times[39] + 1), 40)
    expect("exact", client.offset(topic, times[50]), times.index(times[50]))
    expect("after the last", client.offset(topic, times[99] + 1), NOT_FOUND)
    expect("records", client.consume(topic, 42, 58), RECORDS[42:])


def create(suffix, config=None):
    topic = f"{NAME}-{suffix}"
    client.create(topic, config or {})
    eventually(lambda: expect("partitions", client.partition_counts().get(topic), 1))
    eventually(lambda: expect("end of a new topic", client.offset(topic, LATEST), 0))
    return topic


def round_trip(topic, settings):
    offsets = client.produce(topic, RECORDS, settings)
    if NAME != "kcat" and settings.get("acks") != 0:
        expect("acknowledged offsets", offsets, [record.offset for record in RECORDS])
    expect("records", client.consume(topic, 0, len(RECORDS)), RECORDS)
    expect("end", client.offset(topic, LATEST), len(RECORDS))


if __name__ == "__main__":
    main()
