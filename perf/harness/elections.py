"""Changes the leader, and measures what the clients of the members that stay notice."""

import contextlib
import itertools
import json
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness import client
from harness.client import Refused, Session
from harness.servers import Failure, Server, wait_until

# An idle client sends no pings.
SETTINGS = {"maxSessionTimeout": client.SESSION_TIMEOUT_MS, "maxClientCnxns": 0}

_DEPTH = 8
# Leaves the processors to the servers, and is far below any pause of interest.
_GAP_SECONDS = 0.001
# Client libraries wait up to a second before they reconnect, which would hide the servers' time.
_RETRY_SECONDS = 0.002
# Before and after the change.
_MARGIN_WRITES = 200
_PATIENCE_SECONDS = 30


@dataclass
class Writes:
    """What the writers met."""

    pause_ms: float = 0
    failed: int = 0
    dropped: int = 0


@dataclass
class Watches:
    """How many of the idle clients lost their connection, or else did not get exactly one event."""

    dropped: int = 0
    misfired: int = 0
    dropped_at_a_write: int = 0


@contextlib.contextmanager
def writing(members: Sequence[Server]) -> Iterator[Writes]:
    """Writes through each member from before the block until some time into a later epoch."""
    result, writers = Writes(), list(map(_Writer, members))
    for writer in writers:
        writer.start()
    try:
        wait_until(lambda: all(len(it.acknowledged) > _MARGIN_WRITES for it in writers), "writes")
        yield result
        wait_until(lambda: all(it.is_past_the_change() for it in writers), "a new epoch", 120)
    finally:
        for writer in writers:
            writer.stopping.set()
    for writer in writers:
        writer.join()
    result.pause_ms = max(it.pause_ms() for it in writers)
    result.failed = sum(it.failed for it in writers)
    result.dropped = sum(it.dropped for it in writers)


@contextlib.contextmanager
def watching(members: Sequence[Server], count: int) -> Iterator[Watches]:
    """Idle clients watch one node from before the block. It changes twice in a later epoch."""
    result = Watches()
    with contextlib.ExitStack() as stack:
        sessions = []
        for member in itertools.islice(itertools.cycle(members), count):
            sessions.append(Session(member.port, patience=_PATIENCE_SECONDS))
            stack.callback(sessions[-1].disconnect)
            sessions[-1].call(client.get_data("/", watch=True))
        epoch = sessions[-1].zxid_seen >> 32
        yield result
        wait_until(lambda: _changes_after(epoch, members[0]), "a new epoch")
        for session in sessions:
            try:
                # Its reply follows every event that is due.
                session.call(client.sync("/"))
                result.misfired += list(session.events) != [(client.DATA_CHANGED, "/")]
            except (Failure, OSError):
                result.dropped += 1
                continue
            try:
                session.close()
            except (Failure, OSError):
                result.dropped_at_a_write += 1


def ask_to_hand_over(leader: Server) -> None:
    status, text = leader.admin("/commands/handover", "POST")
    if status != 200 or json.loads(text)["error"]:
        raise Failure(f"the leader answered a handover with {status}: {text}")


def _changes_after(epoch: int, member: Server) -> bool:
    with contextlib.suppress(Failure, OSError):
        session = Session(member.port, patience=_PATIENCE_SECONDS)
        session.call(client.exists("/"))
        if is_later := session.zxid_seen >> 32 > epoch:
            session.run([client.set_data("/", b"")] * 2)
        session.close()
        return is_later
    return False


class _Writer(threading.Thread):
    def __init__(self, member: Server) -> None:
        super().__init__(daemon=True)
        # When each write was acknowledged, and in which epoch.
        self.acknowledged: list[tuple[float, int]] = []
        self.failed = 0
        self.dropped = 0
        self.stopping = threading.Event()
        self._session = Session(member.port, timeout_ms=30_000, patience=_PATIENCE_SECONDS)
        created = self._session.call(client.create("/writer-", ephemeral=True, sequential=True))
        self._path = created[4:].decode()
        self._write(1)
        self._first_epoch = self.acknowledged[0][1]

    def run(self) -> None:
        while not self.stopping.wait(_GAP_SECONDS):
            goal = len(self.acknowledged) + _DEPTH
            try:
                self._write(_DEPTH)
            except (Failure, OSError) as error:
                self.failed += goal - len(self.acknowledged)
                self.dropped += not isinstance(error, Refused)
                wait_until(self._resumes, "the session to resume", 60, _RETRY_SECONDS)
        self._session.disconnect()

    def is_past_the_change(self) -> bool:
        recent = self.acknowledged[-_MARGIN_WRITES:]
        return len(recent) == _MARGIN_WRITES and recent[0][1] > self._first_epoch

    def pause_ms(self) -> float:
        """The longest around the first change of epoch."""
        change = sum(epoch == self._first_epoch for _, epoch in self.acknowledged)
        around = self.acknowledged[max(0, change - _MARGIN_WRITES) : change + _MARGIN_WRITES]
        return 1000 * max(b[0] - a[0] for a, b in itertools.pairwise(around))

    def _write(self, count: int) -> None:
        for _ in self._session.pipeline([client.set_data(self._path, bytes(100))] * count):
            self.acknowledged.append((time.monotonic(), self._session.zxid_seen >> 32))

    def _resumes(self) -> bool:
        with contextlib.suppress(Failure, OSError):
            self._session.resume()
            return True
        return False
