"""Serves a drive over NBD from this process, so that a test can work the drive directly."""

import contextlib
import errno
import socket
import struct
import threading
from collections.abc import Iterator

from harness.power.drive import Drive

# The old-style greeting, which has no negotiation.
_GREETING = struct.Struct(">8sQQI124x")
_OLD_STYLE = 0x420281861253
# A loop device has no FUA, so the kernel follows each such write with a flush.
_CAN_FLUSH = 0b101
_REQUEST = struct.Struct(">6xHQQI")
_REPLY = struct.Struct(">IIQ")
_REPLY_MAGIC = 0x67446698
_READ, _WRITE, _DISCONNECT, _FLUSH = range(4)


@contextlib.contextmanager
def serving(drive: Drive) -> Iterator[socket.socket]:
    """Yields the client's end of the connection."""
    ours, theirs = socket.socketpair()
    thread = threading.Thread(target=_serve, args=(drive, ours), daemon=True)
    thread.start()
    try:
        with theirs:
            yield theirs
    finally:
        thread.join(30)


def _serve(drive: Drive, connection: socket.socket) -> None:
    with connection, connection.makefile("rb") as requests, contextlib.suppress(ConnectionError):
        connection.sendall(_GREETING.pack(b"NBDMAGIC", _OLD_STYLE, drive.size, _CAN_FLUSH))
        while header := requests.read(_REQUEST.size):
            command, handle, offset, size = _REQUEST.unpack(header)
            error, data = 0, b""
            try:
                if command == _READ:
                    data = drive.read(offset, size)
                elif command == _WRITE:
                    drive.write(offset, requests.read(size))
                elif command == _FLUSH:
                    drive.flush()
                else:
                    assert command == _DISCONNECT
                    return
            except OSError:
                error = errno.EIO
            connection.sendall(_REPLY.pack(_REPLY_MAGIC, error, handle) + data)
