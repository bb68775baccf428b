"""A drive with a volatile write cache, whose power can be cut. It can also fail or stall."""

import contextlib
import errno
import mmap
import random
import threading
import time
from collections.abc import Iterator

SECTOR_BYTES = 512
# ext4 rewrites its superblock in place, and trusts the drive not to tear it.
_SUPERBLOCK_END = 4096
# Lets writes gather behind a flush, and gives an early acknowledgement time to get out.
_FLUSH_SECONDS = 0.001
# A cut draws one of these, and from it the share of each cached write's sectors that lands.
_SHARES_LANDED: list[list[float]] = [[0], [0, 1], [0, 0.5, 1], [0.5], [0.9, 1]]


class Drive:
    """One thread reads, writes and flushes. Any other may set the faults."""

    def __init__(self, size: int, dice: random.Random) -> None:
        self.size = size
        self.is_on = True
        self.fails_writes = False
        self.is_holding_a_write = False
        self.sectors_dropped = 0
        self._dice = dice
        self._visible = mmap.mmap(-1, size)
        self._durable = mmap.mmap(-1, size)
        self._cache: list[tuple[int, bytes]] = []
        self._requests_left: int | None = None
        self._unstalled = threading.Event()
        self._unstalled.set()

    def cut_power_after(self, requests: int) -> None:
        """Counting writes and flushes reaches short steps, such as a rename, as time would not."""
        self._requests_left = requests

    @contextlib.contextmanager
    def stalled(self) -> Iterator[None]:
        self._unstalled.clear()
        try:
            yield
        finally:
            self._unstalled.set()

    def heal(self) -> None:
        self.is_on, self.fails_writes, self._requests_left = True, False, None

    def read(self, offset: int, size: int) -> bytes:
        _check(self.is_on)
        return self._visible[offset : offset + size]

    def write(self, offset: int, data: bytes) -> None:
        self._admit()
        self._visible[offset : offset + len(data)] = data
        self._cache.append((offset, data))
        self._count_down()

    def flush(self) -> None:
        time.sleep(_FLUSH_SECONDS)
        self._admit()
        self._count_down()
        for offset, data in self._cache:
            self._durable[offset : offset + len(data)] = data
        self._cache.clear()

    def _admit(self) -> None:
        self.is_holding_a_write = not self._unstalled.is_set()
        self._unstalled.wait()
        self.is_holding_a_write = False
        _check(self.is_on and not self.fails_writes)

    def _count_down(self) -> None:
        if self._requests_left == 0:
            self._lose_power()
        elif self._requests_left:
            self._requests_left -= 1
        _check(self.is_on)

    def _lose_power(self) -> None:
        """Each cached write lands whole, in part or not at all."""
        shares = self._dice.choice(_SHARES_LANDED)
        for offset, data in self._cache:
            share = self._dice.choice(shares)
            step = len(data) if offset < _SUPERBLOCK_END else SECTOR_BYTES
            for start in range(0, len(data), step):
                piece = data[start : start + step]
                if self._dice.random() < share:
                    self._durable[offset + start : offset + start + len(piece)] = piece
                else:
                    self.sectors_dropped += len(piece) // SECTOR_BYTES
        for offset, data in self._cache:
            self._visible[offset : offset + len(data)] = self._durable[offset : offset + len(data)]
        self._cache.clear()
        self.is_on = False


def _check(works: bool) -> None:
    if not works:
        raise OSError(errno.EIO, "the drive is failing")
