"""Just enough of the client protocol to pipeline requests, and to misbehave on purpose."""

import socket
import struct
from collections import deque
from collections.abc import Iterable, Iterator

from harness.servers import HOST, Failure

# An opcode and its encoded arguments.
Request = tuple[int, bytes]

NO_NODE = -101
BAD_VERSION = -103
NODE_EXISTS = -110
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


class Expired(Failure):
    def __init__(self) -> None:
        super().__init__("the session has expired")


class Session:
    """A session that never pings: if idle, it needs a maxSessionTimeout that outlasts the run."""

    def __init__(
        self,
        port: int,
        host: str = HOST,
        *,
        timeout_ms: int = SESSION_TIMEOUT_MS,
        patience: float = 120,
    ) -> None:
        """`patience` is how many seconds the server may stay silent."""
        self.events: deque[tuple[int, str]] = deque()
        self.address = (host, port)
        self.zxid_seen = 0
        self._timeout_ms = timeout_ms
        self._patience = patience
        self._id = 0
        self._password = bytes(16)
        self._xid = 0
        self._connect()

    def resume(self) -> None:
        """Continues this session on a new connection to `address`."""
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
        self.socket = socket.create_connection(self.address, timeout=self._patience)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self.socket.makefile("rb")
        hello = struct.pack(">iqiq", 0, self.zxid_seen, self._timeout_ms, self._id)
        self.socket.sendall(_buffer(hello + _buffer(self._password)))
        _, timeout, self._id, _, self._password = struct.unpack_from(">iiqi16s", self._frame())
        if timeout == 0:
            raise Expired

    def _exchange(self, batch: bytearray, first_xid: int) -> Iterator[bytes]:
        self.socket.sendall(batch)
        return (self._reply(xid) for xid in range(first_xid, self._xid + 1))

    def _reply(self, wanted_xid: int) -> bytes:
        while True:
            frame = self._frame()
            xid, zxid, code = _REPLY_HEADER.unpack_from(frame)
            if xid != _EVENT_XID:
                self.zxid_seen = max(self.zxid_seen, zxid)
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


def create(
    path: str, data: bytes = b"", *, ephemeral: bool = False, sequential: bool = False
) -> Request:
    return 1, _string(path) + _buffer(data) + _OPEN_ACL + _INT.pack(ephemeral + 2 * sequential)


def delete(path: str) -> Request:
    return 2, _string(path) + _ANY_VERSION


def exists(path: str, *, watch: bool = False) -> Request:
    return 3, _string(path) + bytes([watch])


def get_data(path: str, *, watch: bool = False) -> Request:
    return 4, _string(path) + bytes([watch])


def set_data(path: str, data: bytes, version: int = -1) -> Request:
    return 5, _string(path) + _buffer(data) + _INT.pack(version)


def get_children(path: str, *, watch: bool = False) -> Request:
    return 8, _string(path) + bytes([watch])


def sync(path: str) -> Request:
    return 9, _string(path)


def reconfig(*, joining: str | None = None, leaving: str | None = None) -> Request:
    lists = (_INT.pack(-1) if it is None else _string(it) for it in (joining, leaving, None))
    return 16, b"".join(lists) + struct.pack(">q", -1)


def restore_data_watch(path: str, zxid_seen: int) -> Request:
    return 101, struct.pack(">qi", zxid_seen, 1) + _string(path) + _INT.pack(0) * 2


def add_watch(path: str, *, recursive: bool) -> Request:
    return 106, _string(path) + _INT.pack(recursive)


def get_ephemerals(prefix: str) -> Request:
    return 103, _string(prefix)


def count_descendants(path: str) -> Request:
    return 104, _string(path)


def multi(requests: Iterable[Request]) -> Request:
    parts = (struct.pack(">i?i", opcode, False, -1) + body for opcode, body in requests)
    return 14, b"".join(parts) + struct.pack(">i?i", -1, True, -1)


def integer(body: bytes, offset: int = 0) -> int:
    return int(_INT.unpack_from(body, offset)[0])


def data_and_version(body: bytes) -> tuple[bytes, int]:
    """Of a reply to `get_data`."""
    end = 4 + max(0, integer(body))
    return body[4:end], integer(body, end + 32)


def mtime_ms(stat: bytes) -> int:
    return int(struct.unpack_from(">q", stat, 24)[0])


def strings(body: bytes) -> Iterator[str]:
    end = 4
    for _ in range(integer(body)):
        start = end + 4
        end = start + integer(body, end)
        yield body[start:end].decode()
