"""Creates and deletes topics by raw requests, so that no client's start-up or back-off is timed."""

import socket
import struct
from typing import Self

from . import host
from .brokers import API_VERSIONS_REQUEST, Broker

# Each API's key and version.
CREATE_TOPICS, DELETE_TOPICS = (19, 2), (20, 1)
TIMEOUT_MS = 10_000


class Admin:
    """A connection that the broker has already answered on. Its methods give error codes."""

    def __init__(self, broker: Broker) -> None:
        self.socket = socket.create_connection((host.LOOPBACK, broker.port), 2 * TIMEOUT_MS / 1000)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._exchange(API_VERSIONS_REQUEST)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def create_topic(self, name: str) -> int:
        # One partition, one replica, no assignments, no settings, and not merely to validate.
        return self._ask(CREATE_TOPICS, name, struct.pack(">ihiii?", 1, 1, 0, 0, TIMEOUT_MS, False))

    def delete_topic(self, name: str) -> int:
        return self._ask(DELETE_TOPICS, name, struct.pack(">i", TIMEOUT_MS))

    def _ask(self, api: tuple[int, int], name: str, rest: bytes) -> int:
        one_topic = struct.pack(">ih", 1, len(name)) + name.encode("ascii")
        request = struct.pack(">hhih", *api, 0, -1) + one_topic + rest
        response = self._exchange(struct.pack(">i", len(request)) + request)
        # Both answers have a correlation id, a throttle time, the topic, and then its error code.
        return int.from_bytes(response[8 + len(one_topic) :][:2], signed=True)

    def _exchange(self, request: bytes) -> bytes:
        self.socket.sendall(request)
        return self._receive(int.from_bytes(self._receive(4)))

    def _receive(self, length: int) -> bytes:
        received = b""
        while len(received) < length:
            if not (more := self.socket.recv(length - len(received))):
                raise ConnectionError("a broker hung up before it answered")
            received += more
        return received
