"""An ext4 file system on a block device whose every write is delayed.

The device is a loop device over nbdfuse and nbdkit's delay filter, which needs neither
device-mapper nor a kernel module.
"""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.servers import Failure, wait_until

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
    image, ready = directory / "image", directory / "ready"
    fuse, mount = directory / "fuse", directory / "mount"
    fuse.mkdir()
    mount.mkdir()
    with image.open("xb") as file:
        file.truncate(_IMAGE_BYTES)
    # Left lazy, the kernel would write these out during the measurement.
    _run("mkfs.ext4", "-q", "-Tlargefile", "-Elazy_itable_init=0,lazy_journal_init=0", image)

    nbdkit = ["nbdkit", "-s", "--exit-with-parent", "--filter=delay", "file", str(image)]
    command = ["nbdfuse", "-P", str(ready), str(fuse / "disk"), "--command", *nbdkit]
    with contextlib.ExitStack() as stack:
        # In a session of its own, since Ctrl-C must not take the device from under its mount.
        process = subprocess.Popen([*command, f"delay-write={delay_ms}ms"], start_new_session=True)
        stack.callback(process.wait)
        stack.callback(process.terminate)
        wait_until(lambda: ready.exists() or process.poll() is not None, "nbdfuse")
        if not ready.exists():
            raise Failure("nbdfuse could not mount; it needs /dev/fuse")
        stack.callback(process.wait, 30)
        # The loop device lets go of its file a moment after it is detached.
        stack.callback(wait_until, lambda: _unmounts(fuse), f"{fuse} to unmount")
        device = _run("losetup", "--find", "--show", "--direct-io=on", fuse / "disk")
        stack.callback(_run, "losetup", "--detach", device)
        _run("mount", device, mount)
        # A killed server's last writes can hold it for a moment.
        stack.callback(wait_until, lambda: _unmounts(mount), f"{mount} to unmount")
        yield mount


def _run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def _unmounts(path: Path) -> bool:
    return subprocess.run(["umount", path], capture_output=True).returncode == 0
