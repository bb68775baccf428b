"""An ext4 file system on a block device that nbdkit makes slow."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness import block
from harness.servers import Failure

# The image is sparse.
_IMAGE_BYTES = 16 << 30


def check() -> None:
    if os.geteuid() != 0 or not all(map(shutil.which, ("nbdfuse", "nbdkit", "mkfs.ext4"))):
        raise Failure(
            "the delayed device needs root, and Debian's nbdkit, libnbd-bin, fuse3 and e2fsprogs; "
            "leave it out with --rows"
        )


def mounted(directory: Path, delay_ms: int) -> contextlib.AbstractContextManager[Path]:
    """Delays every write. It keeps its image and its mount points in `directory`."""
    return _filtered(directory, "delay", f"delay-write={delay_ms}ms")


def capped(directory: Path, bytes_a_second: int) -> contextlib.AbstractContextManager[Path]:
    return _filtered(directory, "rate", f"rate={8 * bytes_a_second}")


@contextlib.contextmanager
def _filtered(directory: Path, name: str, setting: str) -> Iterator[Path]:
    image = directory / "image"
    with image.open("xb") as file:
        file.truncate(_IMAGE_BYTES)
    block.make_ext4(image, "-Tlargefile")
    nbdkit = ["nbdkit", "-s", "--exit-with-parent", f"--filter={name}", "file", str(image)]
    with (
        block.from_nbd(directory, "--command", *nbdkit, setting) as device,
        block.mounted(device, directory / "mount") as mount,
    ):
        yield mount
