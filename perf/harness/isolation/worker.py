"""A client in a process of its own, so that none waits for another's interpreter lock."""

import contextlib
import multiprocessing
import struct
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from harness.servers import Failure

Figures = dict[str, float | str]
_PATIENCE = 900


class Link:
    """A worker's end."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def await_start(self, meanwhile: Callable[[], None] | None = None) -> None:
        """Says that it has set itself up."""
        self._pipe.send({})
        while meanwhile and self.goes_on():
            meanwhile()
        self._pipe.recv()

    def goes_on(self, wait: float = 0) -> bool:
        return not self._pipe.poll(wait)


class Worker:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def start(self) -> None:
        self._pipe.send("start")

    def stop(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._pipe.send("stop")

    def figures(self) -> Figures:
        if not self._pipe.poll(_PATIENCE):
            raise Failure("a client never ended")
        figures: Figures = self._pipe.recv()
        return figures


@contextlib.contextmanager
def prepared(work: Callable[[Link], Figures]) -> Iterator[Worker]:
    ours, theirs = multiprocessing.Pipe()

    def run() -> None:
        try:
            theirs.send(work(Link(theirs)))
        except (Failure, OSError, struct.error) as failure:
            theirs.send({"failure": str(failure)})

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    try:
        worker = Worker(ours)
        if failure := worker.figures().get("failure"):
            raise Failure(f"a client could not set itself up: {failure}")
        yield worker
    finally:
        process.kill()
        process.join()
