"""ext4 on a `Drive`."""

import contextlib
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import block
from harness.power import nbd
from harness.power.drive import Drive

_BYTES = 64 << 20


class Disk:
    def __init__(self, path: Path, dice: random.Random) -> None:
        self.path = path
        self.drive = Drive(_BYTES, dice)
        self._mount = contextlib.ExitStack()

    def __enter__(self) -> "Disk":
        self._mount.enter_context(self._mounted(is_new=True))
        return self

    def __exit__(self, *_: object) -> None:
        self._mount.close()

    def replug(self) -> None:
        """Heals the drive, and mounts it afresh: the kernel's caches go, and ext4 recovers."""
        self.__exit__()
        self.drive.heal()
        self._mount.enter_context(self._mounted(is_new=False))

    @contextlib.contextmanager
    def _mounted(self, *, is_new: bool) -> Iterator[None]:
        with (
            tempfile.TemporaryDirectory(dir=self.path.parent) as directory,
            nbd.serving(self.drive) as connection,
            block.from_nbd(Path(directory), "--fd", "0", stdin=connection.fileno()) as device,
        ):
            if is_new:
                block.make_ext4(device, "-b4096", "-N1024", "-Jsize=4")
            with block.mounted(device, self.path):
                yield
