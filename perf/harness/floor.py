"""Starts the floor, examples/floor, in each of its ways of writing the log."""

from pathlib import Path

from harness.servers import HOST, Server, is_open

WAYS = (
    "--writers=0",
    "--writers=0 --spin=500",
    "--writers=1 --spin=500",
    "--writers=4 --spin=500",
    "--writers=2 --gather=1 --spin=500",
)


class Floor(Server):
    def __init__(self, binary: Path, directory: Path, way: str) -> None:
        super().__init__("floor", [], directory)
        self.way = way
        self._command = [str(binary), self.address, str(directory / "log"), *way.split()]

    def mode(self) -> str:
        return "floor" if is_open(HOST, self.port) else ""

    def stop(self) -> None:
        self.kill()
