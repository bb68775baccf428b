"""Just enough of the client protocol to pipeline requests, and to misbehave on purpose."""

import socket
import struct
from collections import deque
from collections.abc import Iterable, Iterator

from harness.servers import HOST, Failure

# An opcode and its encoded arguments.
Request = tuple[int, bytes]

NO_NODE = -101
DATA_CHANGED = 3
SESSION_TIMEOUT_MS = 600_000

_EVENT_XID = -1
_INT = struct.Struct(">i")
_REQUEST_HEADER = struct.Struct(">iii")
_REPLY_HEADER = struct.Struct(">iqi")
# A batch must fit in the socket's buffers, since no reply is read until it is sent.
_BATCH_BYTES = 32 * 1024


class Refused(Failure):
    def __init__(self, code: int) -> None:
        super().__init__(f"the server answered with error {code}")
        self.code = code


class Session:
    """A session that never pings: it needs a maxSessionTimeout that outlasts the run."""

    def __init__(self, port: int) -> None:
        self.events: deque[tuple[int, str]] = deque()
        self._port = port
        self._id = 0
        self._password = bytes(16)
        self._xid = 0
        self._connect()

    def resume(self) -> None:
        """Continues this session on a new connection."""
        self.disconnect()
        self._connect()

    def disconnect(self) -> None:
        self._input.close()
        self.socket.close()

    def close(self) -> None:
        self.call((-11, b""))
        self.disconnect()

    def call(self, request: Request) -> bytes:
        (body,) = self.pipeline([request])
        return body

    def run(self, requests: Iterable[Request]) -> None:
        """Pipelines requests for their effect alone."""
        deque(self.pipeline(requests), maxlen=0)

    def pipeline(self, requests: Iterable[Request]) -> Iterator[bytes]:
        """The body of each reply, in order. Any error code raises."""
        batch = bytearray()
        first = self._xid + 1
        for request in requests:
            batch += self.encode(request)
            if len(batch) >= _BATCH_BYTES:
                yield from self._exchange(batch, first)
                batch.clear()
                first = self._xid + 1
        yield from self._exchange(batch, first)

    def encode(self, request: Request) -> bytes:
        opcode, arguments = request
        self._xid += 1
        return _REQUEST_HEADER.pack(8 + len(arguments), self._xid, opcode) + arguments

    def has(self, path: str) -> bool:
        try:
            self.call(exists(path))
        except Refused as refusal:
            if refusal.code != NO_NODE:
                raise
            return False
        return True

    def _connect(self) -> None:
        self.socket = socket.create_connection((HOST, self._port), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self.socket.makefile("rb")
        hello = struct.pack(">iqiq", 0, 0, SESSION_TIMEOUT_MS, self._id) + _buffer(self._password)
        self.socket.sendall(_buffer(hello))
        _, timeout, self._id, _, self._password = struct.unpack_from(">iiqi16s", self._frame())
        if timeout == 0:
            raise Failure("the session has expired")

    def _exchange(self, batch: bytearray, first_xid: int) -> Iterator[bytes]:
        self.socket.sendall(batch)
        return (self._reply(xid) for xid in range(first_xid, self._xid + 1))

    def _reply(self, wanted_xid: int) -> bytes:
        while True:
            frame = self._frame()
            xid, _, code = _REPLY_HEADER.unpack_from(frame)
            body = frame[_REPLY_HEADER.size :]
            if xid == _EVENT_XID:
                self.events.append((integer(body), body[12:].decode()))
            elif xid != wanted_xid:
                raise Failure(f"reply {xid} came where {wanted_xid} was due")
            elif code != 0:
                raise Refused(code)
            else:
                return body

    def _frame(self) -> bytes:
        return self._read(integer(self._read(4)))

    def _read(self, size: int) -> bytes:
        data = self._input.read(size)
        if len(data) < size:
            raise Failure("the server closed a connection")
        return data


def _buffer(data: bytes) -> bytes:
    return _INT.pack(len(data)) + data


def _string(text: str) -> bytes:
    return _buffer(text.encode())


_OPEN_ACL = struct.pack(">ii", 1, 31) + _string("world") + _string("anyone")
_ANY_VERSION = _INT.pack(-1)


def create(path: str, data: bytes = b"", *, ephemeral: bool = False) -> Request:
    return 1, _string(path) + _buffer(data) + _OPEN_ACL + _INT.pack(ephemeral)


def delete(path: str) -> Request:
    return 2, _string(path) + _ANY_VERSION


def exists(path: str) -> Request:
    return 3, _string(path) + b"\0"


def get_data(path: str, *, watch: bool = False) -> Request:
    return 4, _string(path) + bytes([watch])


def set_data(path: str, data: bytes) -> Request:
    return 5, _string(path) + _buffer(data) + _ANY_VERSION


def get_children(path: str) -> Request:
    return 8, _string(path) + b"\0"


def get_ephemerals(prefix: str) -> Request:
    return 103, _string(prefix)


def count_descendants(path: str) -> Request:
    return 104, _string(path)


def integer(body: bytes, offset: int = 0) -> int:
    return int(_INT.unpack_from(body, offset)[0])


def strings(body: bytes) -> Iterator[str]:
    end = 4
    for _ in range(integer(body)):
        start = end + 4
        end = start + integer(body, end)
        yield body[start:end].decode()
