"""A small ext4 on a sparse image, which can be filled, frozen or shut down."""

import contextlib
import errno
import fcntl
import os
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import block
from harness.servers import Failure

_BYTES = 512 << 20
_BLOCK_BYTES = 4096
_EXT4_IOC_SHUTDOWN = 0x8004587D
_NO_LOG_FLUSH = struct.pack("I", 2)
# It thaws when its input closes. Not even SIGKILL ends a process that waits for a frozen volume.
_FREEZER = 'fsfreeze --freeze "$0" && { trap "" PIPE; echo; read -r _; fsfreeze --unfreeze "$0"; }'


class Volume:
    def __init__(self, image: Path, path: Path, size: int = _BYTES) -> None:
        self._image = image
        self.path = path
        self._ballast = path / "ballast"
        with image.open("xb") as file:
            file.truncate(size)
        # Root gets no blocks of its own, since the servers run as root.
        block.make_ext4(image, "-m0", f"-b{_BLOCK_BYTES}", "-N4096")
        block.mount(image, path)

    def unmount(self) -> None:
        block.unmount(self.path)

    def remount(self) -> None:
        self.unmount()
        block.mount(self._image, self.path)

    def fill(self) -> None:
        """Takes all the space that is free now."""
        with self._ballast.open("ab") as file:
            step = _BYTES
            while step >= _BLOCK_BYTES:
                try:
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, step)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    step //= 16

    def free(self) -> None:
        self._ballast.unlink(missing_ok=True)

    @contextlib.contextmanager
    def stalled(self) -> Iterator[None]:
        with subprocess.Popen(
            ["sh", "-c", _FREEZER, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as freezer:
            if not (freezer.stdout and freezer.stdout.readline()):
                raise Failure(f"could not freeze {self.path}")
            yield

    def power_off(self) -> None:
        """Fails the writes that wait, and all later ones until `remount`."""
        directory = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.ioctl(directory, _EXT4_IOC_SHUTDOWN, _NO_LOG_FLUSH)
        finally:
            os.close(directory)
