"""An ext4 file system on a block device whose every write is delayed, by nbdkit's delay filter."""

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


@contextlib.contextmanager
def mounted(directory: Path, delay_ms: int) -> Iterator[Path]:
    """Keeps its image and its mount points in `directory`."""
    image = directory / "image"
    with image.open("xb") as file:
        file.truncate(_IMAGE_BYTES)
    block.make_ext4(image, "-Tlargefile")
    nbdkit = ["nbdkit", "-s", "--exit-with-parent", "--filter=delay", "file", str(image)]
    with (
        block.from_nbd(directory, "--command", *nbdkit, f"delay-write={delay_ms}ms") as device,
        block.mounted(device, directory / "mount") as mount,
    ):
        yield mount
