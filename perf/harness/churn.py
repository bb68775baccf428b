"""A paced load in which everything that a server holds for a client comes and goes."""

import time
from collections import deque
from collections.abc import Sequence

from harness import client
from harness.client import Session
from harness.servers import Server

WRITER_SESSION_MS = 60_000

_VISITOR_SESSION_MS = 2000
_TURNS_PER_SECOND = 10
_NODES = 100
_WRITES_PER_TURN = 10
_VALUE = bytes(1500)
_WATCHES_UNFIRED = 20
# Enough that a silent visitor's session expires, and its member closes the connection, first.
_SILENT_KEPT = 20


class Churn:
    def __init__(self, members: Sequence[Server]) -> None:
        self.sessions = 0
        self.events = 0
        self._members = members
        self._writers = [Session(it.port, timeout_ms=WRITER_SESSION_MS) for it in members]
        self._writers[0].run(client.create(f"/steady-{n}") for n in range(_NODES))
        self._silent: deque[Session] = deque()

    def __enter__(self) -> "Churn":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for session in self._silent:
            session.disconnect()
        if error_type is None:
            for writer in self._writers:
                writer.close()

    def run(self, seconds: float) -> None:
        started = time.monotonic()
        for turn in range(1, int(seconds * _TURNS_PER_SECOND) + 1):
            self._turn(self.sessions)
            self.sessions += 1
            time.sleep(max(0, started + turn / _TURNS_PER_SECOND - time.monotonic()))

    def _turn(self, number: int) -> None:
        rounds, index = divmod(number, len(self._members))
        visitor = Session(self._members[index].port, timeout_ms=_VISITOR_SESSION_MS)
        writer = self._writers[index - 1]
        steady = [
            f"/steady-{(number * _WRITES_PER_TURN + n) % _NODES}" for n in range(_WRITES_PER_TURN)
        ]
        # Paths are never used again, so whatever a server keeps for one adds up.
        own = f"/visitor-{number}"
        visitor.run(
            [
                client.create(own, ephemeral=True),
                client.create(f"{own}-", ephemeral=True, sequential=True),
                client.get_data(own, watch=True),
                client.get_children(own, watch=True),
                client.get_data(steady[0], watch=True),
                client.add_watch(steady[1], recursive=False),
                client.add_watch(steady[2], recursive=True),
                *(
                    client.add_watch(f"{own}/{n}", recursive=n % 2 == 0)
                    for n in range(_WATCHES_UNFIRED)
                ),
            ]
        )
        # A session that lasts must not keep anything for watches that have fired.
        writer.run(
            [
                client.get_data(steady[0], watch=True),
                client.create(f"{own}-brief", ephemeral=True),
                client.exists(f"{own}-brief", watch=True),
                client.delete(f"{own}-brief"),
                *(client.set_data(path, _VALUE) for path in steady),
            ]
        )
        self._leave(visitor, way=rounds % 3)
        self.events += len(visitor.events) + len(writer.events)
        writer.events.clear()

    def _leave(self, visitor: Session, way: int) -> None:
        if way == 0:
            visitor.close()
        elif way == 1:
            visitor.disconnect()
        else:
            self._silent.append(visitor)
            if len(self._silent) > _SILENT_KEPT:
                self._silent.popleft().disconnect()
