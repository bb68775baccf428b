"""When a server wrote its snapshots, read from their files so that it is not disturbed."""

import subprocess
import time
from dataclasses import dataclass

from harness.servers import Failure, Server

# ZooKeeper writes a snapshot under its final name, so only silence shows that it is whole.
_SILENCE_SECONDS = 2


@dataclass(frozen=True, order=True)
class Snapshot:
    began: float
    ended: float
    bytes: int


def names(server: Server) -> set[str]:
    """With that of one being written."""
    return {path.name for path in server.data.glob("*/snapshot.*")}


def finished(server: Server, since: float) -> list[Snapshot]:
    """Those that began after `since`, a wall-clock time, and that no purge has removed."""
    paths = [str(path) for path in server.data.glob("*/snapshot.*") if path.suffix != ".tmp"]
    # Python cannot read a birth time. A file purged meanwhile only makes stat leave out a line.
    lines = subprocess.run(
        ["env", "LC_ALL=C", "stat", "--format=%.3W %.3Y %s", *paths], capture_output=True, text=True
    ).stdout.splitlines()
    found = [Snapshot(float(a), float(b), int(size)) for a, b, size in map(str.split, lines)]
    if any(snapshot.began == 0 for snapshot in found):
        raise Failure(f"{server.data} records no birth times; give --dir on ext4, XFS or Btrfs")
    quiet_since = time.time() - _SILENCE_SECONDS
    return sorted(it for it in found if it.began > since and it.ended < quiet_since)
