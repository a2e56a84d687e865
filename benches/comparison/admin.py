"""Raw requests of Kafka's protocol, so that no client's start-up or back-off is timed."""

import socket
import struct
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from . import host
from .brokers import API_VERSIONS_REQUEST, Broker

# Each API's key and version.
PRODUCE, METADATA, CREATE_TOPICS, DELETE_TOPICS = (0, 3), (3, 4), (19, 2), (20, 1)
ELECT_LEADERS, DESCRIBE_QUORUM = (43, 1), (55, 0)
TIMEOUT_MS = 10_000
NULL_STRING, NULL_ARRAY = struct.pack(">h", -1), struct.pack(">i", -1)


class Partition(NamedTuple):
    leader: int
    preferred: int
    in_sync: int
    """How many replicas are."""


class Admin:
    """A connection that the broker has already answered on. Its changes give error codes."""

    def __init__(self, broker: Broker, timeout_ms: int = TIMEOUT_MS) -> None:
        self.timeout = struct.pack(">i", timeout_ms)
        self.socket = socket.create_connection((host.LOOPBACK, broker.port), 2 * timeout_ms / 1000)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.socket.sendall(API_VERSIONS_REQUEST)
        self._answer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def create_topic(
        self, name: str, partitions: int = 1, replicas: int = 1, configs: Sequence[str] = ()
    ) -> int:
        shape = struct.pack(">ih", partitions, replicas) + _array([])  # With no assignments.
        settings = _array([b"".join(map(_string, it.split("=", 1))) for it in configs])
        validate_only = b"\0"
        return self._change(CREATE_TOPICS, name, shape + settings + self.timeout + validate_only)

    def delete_topic(self, name: str) -> int:
        return self._change(DELETE_TOPICS, name, self.timeout)

    def elect_preferred_leaders(self) -> None:
        """Of all partitions. What came of it shows in the metadata."""
        self._ask(ELECT_LEADERS, b"\0" + NULL_ARRAY + self.timeout)

    def controller(self) -> int | None:
        """The quorum's leader. In Metadata, Kafka names any broker."""
        # This API has compact lengths, and empty tagged fields after its header and each struct.
        log = b"\2\x13__cluster_metadata\2\0\0\0\0"
        answer = self._ask(DESCRIBE_QUORUM, b"\0" + log + b"\0\0\0")
        _, found, rest = answer.partition(log)
        error, leader = struct.unpack_from(">hi", rest) if found else (0, -1)
        return None if error or leader < 0 else leader

    def partitions(self, topic: str) -> dict[int, Partition]:
        """None of them, if the broker does not know the topic."""
        auto_create = b"\0"
        answer = self._ask(METADATA, _one_topic(topic) + auto_create)
        # The brokers come first. After the topic's name are a flag, a count, and the partitions.
        at = answer.index(_string(topic)) + len(_string(topic)) + 5
        partitions = {}
        while at < len(answer):
            index, leader, replicas, preferred = struct.unpack_from(">2xiiii", answer, at)
            at += 14 + 4 * replicas
            (in_sync,) = struct.unpack_from(">i", answer, at)
            at += 4 + 4 * in_sync
            partitions[index] = Partition(leader, preferred, in_sync)
        return partitions

    def send_writes(self, topic: str, partitions: Iterable[int]) -> None:
        """Sends a record to each with acks=all. Call `written` next."""
        batch = _batch_of_one()
        batches = _array([struct.pack(">ii", index, len(batch)) + batch for index in partitions])
        acks = struct.pack(">h", -1)
        self._send(PRODUCE, NULL_STRING + acks + self.timeout + _one_topic(topic) + batches)

    def written(self, topic: str) -> dict[int, int]:
        """Each partition's error code."""
        # They lie between the topic's name and a count, and the throttle time.
        return dict(struct.iter_unpack(">ih16x", self._answer()[len(_one_topic(topic)) + 4 : -4]))

    def _change(self, api: tuple[int, int], name: str, rest: bytes) -> int:
        answer = self._ask(api, _one_topic(name) + rest)
        # Both answers have a throttle time, the topic, and then its error code.
        return int.from_bytes(answer[4 + len(_one_topic(name)) :][:2], signed=True)

    def _ask(self, api: tuple[int, int], body: bytes) -> bytes:
        self._send(api, body)
        return self._answer()

    def _send(self, api: tuple[int, int], body: bytes) -> None:
        request = struct.pack(">hhi", *api, 0) + NULL_STRING + body
        self.socket.sendall(struct.pack(">i", len(request)) + request)

    def _answer(self) -> bytes:
        """What follows the correlation id."""
        return self._receive(int.from_bytes(self._receive(4)))[4:]

    def _receive(self, length: int) -> bytes:
        received = b""
        while len(received) < length:
            if not (more := self.socket.recv(length - len(received))):
                raise ConnectionError("a broker hung up before it answered")
            received += more
        return received


def _string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode("ascii")


def _array(items: Sequence[bytes]) -> bytes:
    return struct.pack(">i", len(items)) + b"".join(items)


def _one_topic(name: str) -> bytes:
    return _array([_string(name)])


def _batch_of_one() -> bytes:
    # In zigzag varints: its length, no attributes, two deltas of 0, no key, one byte, no headers.
    record = b"\x0e\0\0\0\1\2x\0"
    now_ms, no_producer = time.time_ns() // 10**6, (-1, -1, -1)
    checked = struct.pack(">hiqqqhii", 0, 0, now_ms, now_ms, *no_producer, 1) + record
    body = struct.pack(">ibI", -1, 2, _crc32c(checked)) + checked
    return struct.pack(">qi", 0, len(body)) + body


def _crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    return crc ^ 0xFFFFFFFF
