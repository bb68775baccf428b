"""What a bad device, or a careless operator, does to one file of a store."""

import contextlib
import os
import random
from pathlib import Path

_BLOCK = 4096
_PADDING = b"\0\xa5"
_WAYS = ("flip a bit of", "zero a block of", "misplace a block in", "shorten", "delete")


def inflict(store: Path, dice: random.Random) -> str:
    """Says what it did."""
    while True:
        kind = dice.choice(["log", "log", "snapshot", "manifest"])
        files = [it for it in store.glob(f"{kind}.*") if it.suffix not in (".tmp", ".incoming")]
        # A running member may purge any of them.
        with contextlib.suppress(FileNotFoundError):
            if files:
                # A start reads only the newest files.
                files.sort(key=lambda it: it.stat().st_mtime_ns)
                return _damage(dice.choice(files[-3:] if dice.random() < 0.7 else files), dice)


def _damage(path: Path, dice: random.Random) -> str:
    way = dice.choice(_WAYS)
    if way == "delete":
        path.unlink()
        return f"delete {path.name}"
    with path.open("r+b", buffering=0) as file:
        content = file.read()
        blocks = {at: content[at : at + _BLOCK] for at in range(0, len(content), _BLOCK)}
        # Most of a segment is padding, where damage would prove nothing.
        lengths = {at: len(data.rstrip(_PADDING)) for at, data in blocks.items()}
        used = {at: length for at, length in lengths.items() if length} or {0: 1}
        start = dice.choice(list(used))
        offset, old = start + dice.randrange(used[start]), blocks.get(start, b"\0")
        if way == "shorten":
            file.truncate(offset)
        elif way == "flip a bit of":
            os.pwrite(file.fileno(), bytes([old[offset - start] ^ 1 << dice.randrange(8)]), offset)
        else:
            others = [blocks[at] for at in used if at != start]
            if way == "zero a block of" or not others:
                way, others = "zero a block of", [bytes(_BLOCK)]
            offset = start
            os.pwrite(file.fileno(), dice.choice(others)[: len(old)], offset)
        os.fsync(file.fileno())
    return f"{way} {path.name} at byte {offset}"
