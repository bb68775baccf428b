"""Cuts the power under a standalone server, again and again."""

import contextlib
import random
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness import servers
from harness.power import ledger
from harness.power.disk import Disk
from harness.power.ledger import Ledger
from harness.servers import Failure, Server, wait_until

# Several snapshots' worth of writes and flushes, and about as many as a start takes.
_LOAD_REQUESTS_MAX = 1000
_START_REQUESTS_MAX = 60


@dataclass(frozen=True)
class Cut:
    acknowledged: int
    sectors_dropped: int
    lost: list[str]


def run(
    binary: Path, directory: Path, count: int, seed: int, settings: Mapping[str, object]
) -> Generator[Cut, None, None]:
    """Yields each cut once the server has recovered from it. Raises if it does not."""
    dice = random.Random(seed)
    server = servers.ringkeeper(binary, directory, {**ledger.SETTINGS, **settings})
    with Disk(server.data, random.Random(seed)) as disk, contextlib.ExitStack() as stack:
        stack.callback(server.kill)
        server.start()
        book = Ledger(server)
        for _ in range(count):
            acknowledged, dropped = len(book.acknowledged), disk.drive.sectors_dropped
            with book.writing([server]):
                _cut(disk, server, dice.randrange(_LOAD_REQUESTS_MAX))
            disk.replug()
            if dice.random() < 0.3:
                with book.writing([server]):
                    _cut(disk, server, dice.randrange(_START_REQUESTS_MAX), launch=True)
                disk.replug()
            server.start()
            acknowledged = len(book.acknowledged) - acknowledged
            yield Cut(acknowledged, disk.drive.sectors_dropped - dropped, book.lost(server))
            book.trim(server)


def _cut(disk: Disk, server: Server, requests: int, *, launch: bool = False) -> None:
    disk.drive.cut_power_after(requests)
    if launch:
        server.launch()
    wait_until(lambda: server.exit_status() is not None or not disk.drive.is_on, "the cut")
    if disk.drive.is_on:
        raise Failure(f"the server exited before the cut. Its log ends:\n{server.log_tail()}")
    server.kill()
