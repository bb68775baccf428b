"""Writes znodes, remembers which were acknowledged, and looks for them later."""

import contextlib
import itertools
import random
import threading
from collections.abc import Iterator, Sequence

from harness import client
from harness.client import Session
from harness.servers import Failure, Server, wait_until

# Rolls, snapshots and purges come several times a second.
SETTINGS = {
    "snapCount": 100,
    "preAllocSize": 64,
    "jute.maxbuffer": 65536,
    "ringkeeper.history.sizeLimitInKb": 1024,
}

_ROOT = "/ledger"
_WRITERS = 4
_PAUSE_SECONDS = 0.004
_KEPT = 300


class Ledger:
    def __init__(self, server: Server) -> None:
        self.acknowledged: list[str] = []
        self._numbers = itertools.count()
        with _session(server) as session:
            session.call(client.create(_ROOT))

    @contextlib.contextmanager
    def writing(self, servers: Sequence[Server]) -> Iterator[None]:
        """The writers carry on whatever happens to the servers."""
        stopping = threading.Event()
        writers = [
            threading.Thread(target=self._write, args=(server, stopping), daemon=True)
            for server in itertools.islice(itertools.cycle(servers), _WRITERS)
        ]
        for writer in writers:
            writer.start()
        try:
            yield
        finally:
            stopping.set()
            for writer in writers:
                writer.join()

    def await_more(self, count: int) -> None:
        goal = len(self.acknowledged) + count
        wait_until(lambda: len(self.acknowledged) >= goal, f"{count} more acknowledged writes")

    def lost(self, server: Server) -> list[str]:
        """The acknowledged znodes that are missing there, or have other data."""
        with _session(server) as session:
            present = sorted(_paths(session))
            bodies = session.pipeline(map(client.get_data, present))
            found = {
                path: client.data_and_version(body)[0]
                for path, body in zip(present, bodies, strict=True)
            }
        return [path for path in self.acknowledged if found.get(path) != _data(path)]

    def trim(self, server: Server) -> None:
        """Deletes all but the newest, so that any number of rounds fits on the disk."""
        del self.acknowledged[:-_KEPT]
        with _session(server) as session:
            session.run(map(client.delete, _paths(session) - set(self.acknowledged)))

    def _write(self, server: Server, stopping: threading.Event) -> None:
        while not stopping.wait(0.02):
            with contextlib.suppress(Failure, OSError), _session(server, patience=5) as session:
                while not stopping.wait(random.uniform(0, 2 * _PAUSE_SECONDS)):
                    path = f"{_ROOT}/{next(self._numbers)}"
                    session.call(client.create(path, _data(path)))
                    self.acknowledged.append(path)


def _data(path: str) -> bytes:
    """Some span several blocks, so that a batch can be torn."""
    dice = random.Random(path)
    return dice.randbytes(dice.choice([10, 100, 100, 1000, 9000]))


def _paths(session: Session) -> set[str]:
    if not session.has(_ROOT):
        return set()
    return {f"{_ROOT}/{name}" for name in client.strings(session.call(client.get_children(_ROOT)))}


@contextlib.contextmanager
def _session(server: Server, patience: float = 30) -> Iterator[Session]:
    """It is left to expire, since closing takes a working disk."""
    session = Session(server.port, timeout_ms=30_000, patience=patience)
    try:
        yield session
    finally:
        session.disconnect()
