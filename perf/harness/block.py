"""Block devices and their mounts. They need root, but no device-mapper and no kernel module."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.servers import Failure, wait_until


def make_ext4(device: Path, *flags: str) -> None:
    # Left lazy, the kernel would write these out during the run.
    _run("mkfs.ext4", "-q", "-Elazy_itable_init=0,lazy_journal_init=0", *flags, device)


@contextlib.contextmanager
def from_nbd(directory: Path, *source: str, stdin: int | None = None) -> Iterator[Path]:
    """A loop device over nbdfuse, whose arguments `source` are. It mounts under `directory`."""
    ready, fuse = directory / "ready", directory / "fuse"
    ready.unlink(missing_ok=True)
    fuse.mkdir(exist_ok=True)
    command = ["nbdfuse", "-P", str(ready), str(fuse / "disk"), *source]
    with contextlib.ExitStack() as stack:
        # In a session of its own, since Ctrl-C must not take the device from under its mount.
        process = subprocess.Popen(
            command, stdin=stdin, stderr=subprocess.DEVNULL, start_new_session=True
        )
        stack.callback(process.wait)
        stack.callback(process.terminate)
        wait_until(lambda: ready.exists() or process.poll() is not None, "nbdfuse")
        if not ready.exists():
            raise Failure("nbdfuse could not mount; it needs root and /dev/fuse")
        stack.callback(process.wait, 30)
        stack.callback(unmount, fuse)
        device = _run("losetup", "--find", "--show", "--direct-io=on", fuse / "disk")
        stack.callback(_run, "losetup", "--detach", device)
        yield Path(device)


@contextlib.contextmanager
def mounted(device: Path, path: Path) -> Iterator[Path]:
    mount(device, path)
    try:
        yield path
    finally:
        unmount(path)


def mount(source: Path, path: Path) -> None:
    """An image file gets a loop device that goes with the mount."""
    path.mkdir(exist_ok=True)
    _run("mount", "-t", "ext4", source, path)


def unmount(path: Path) -> None:
    """A killed server's last writes, or a detached loop device, can hold a mount for a moment."""
    wait_until(
        lambda: subprocess.run(["umount", path], capture_output=True).returncode == 0,
        f"{path} to unmount",
    )


def _run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()
