"""Writes a transactional batch outside any transaction, as a client's delayed request would.

No client does that on purpose, so the two requests are put together here. It needs a lone node.
"""

import socket
import struct

from confluent_kafka import KafkaError
from kafka.record.default_records import DefaultRecordBatchBuilder

from harness import eventually, expect

# Each is an API's key and version.
PRODUCE, INIT_PRODUCER_ID = (0, 7), (22, 1)
ID = "stray"


def write_stray(broker, topic):
    """Writes to partition 0, and returns the name of the error."""
    producer_id, epoch = eventually(lambda: init_producer(broker))
    builder = DefaultRecordBatchBuilder(2, 0, True, producer_id, epoch, 0, 1000)
    builder.append(0, None, None, b"stray", [])
    batch = bytes(builder.build())
    request = string(ID) + struct.pack(">hii", -1, 10_000, 1) + string(topic)
    answer = exchange(broker, PRODUCE, request + struct.pack(">iii", 1, 0, len(batch)) + batch)
    (code,) = struct.unpack_from(">h", answer, 12 + len(string(topic)))
    return KafkaError(code).name()


def init_producer(broker):
    answer = exchange(broker, INIT_PRODUCER_ID, string(ID) + struct.pack(">i", 60_000))
    _, code, *producer = struct.unpack(">ihqh", answer)
    expect("error", code, 0)
    return producer


def exchange(broker, api, body):
    request = struct.pack(">hhi", *api, 0) + string(ID) + body
    with socket.create_connection(broker.split(":"), 20) as link, link.makefile("rb") as answers:
        link.sendall(struct.pack(">i", len(request)) + request)
        size, _ = struct.unpack(">ii", answers.read(8))
        return answers.read(size - 4)


def string(text):
    return struct.pack(">h", len(text)) + text.encode()
