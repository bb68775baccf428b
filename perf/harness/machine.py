"""What a figure was measured on."""

import os
import platform
import subprocess
from pathlib import Path


def describe(directory: Path) -> str:
    """The processor, memory and kernel, and the file system that holds `directory`."""
    model = _entry("/proc/cpuinfo", "model name") or platform.machine()
    memory_gib = int(_entry("/proc/meminfo", "MemTotal").split()[0]) / 2**20
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model}, {memory_gib:.0f} GiB, "
        f"Linux {platform.release()}, {file_system(directory)}"
    )


def file_system(directory: Path) -> str:
    command = ["df", "--output=fstype", str(directory)]
    return subprocess.check_output(command, text=True).split()[-1]


def java_version() -> str:
    return subprocess.check_output(["java", "--version"], text=True).splitlines()[0]


class Steal:
    """The share of CPU time that the hypervisor has withheld since this was made."""

    def __init__(self) -> None:
        self._start = self._ticks()

    def share(self) -> float:
        spent = [now - then for now, then in zip(self._ticks(), self._start, strict=True)]
        return spent[-1] / max(1, sum(spent))

    @staticmethod
    def _ticks() -> list[int]:
        """The columns from user to steal; the later ones are already counted in those."""
        return [int(column) for column in Path("/proc/stat").read_text().split()[1:9]]


def _entry(file: str, key: str) -> str:
    for line in Path(file).read_text().splitlines():
        name, _, value = line.partition(":")
        if name.strip() == key:
            return value.strip()
    return ""
