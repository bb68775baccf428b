"""The clients that make the history, one of each kind for each member.

All move to a new key every few seconds, and one whose write goes unanswered leaves that key
alone. That keeps each key's history short, with few open writes, so the checker's search is small.
"""

import itertools
import random
import threading
import time
import traceback
from collections.abc import Sequence

from harness import client
from harness.client import Expired, Refused, Request, Session
from harness.servers import Failure, Server
from harness.torture.history import Operation

ROOT = "/torture"
REGISTERS, SEQUENCES, LOCKS = (f"{ROOT}/{name}" for name in ("registers", "sequences", "locks"))
# Longer than any outage that a run survives, so such a session must never expire.
SESSION_MS = 300_000
LOCK_SESSION_MS = 1000

# Longer than a member holds a request through an election.
_PATIENCE_SECONDS = 4
_AWAY_SECONDS = 1
_PIPELINE_DEPTH = 4
_RETRY_SECONDS = 0.05
# Connection loss, a timeout, an expired session and a moved one: these tell nothing of a write.
_NO_VERDICT = (-4, -7, -112, -118)

_tokens = itertools.count(1)


class Client(threading.Thread):
    """One session. It keeps to its home member, and visits the others while that one is down."""

    parent: str
    key_seconds: float
    pause_seconds: float
    timeout_ms = SESSION_MS

    def __init__(self, members: Sequence[Server], home: int, seed: int) -> None:
        super().__init__(name=f"{type(self).__name__.lower()}-{home + 1}", daemon=True)
        self.history: list[Operation] = []
        self.complaints: list[str] = []
        self.stopping = threading.Event()
        self._members = members
        self._home = members[home]
        self._random = random.Random(f"{seed} {self.name}")
        self._session: Session | None = None
        self._is_connected = False
        self._home_due = 0.0
        self._is_away = False
        self._is_on_java = False
        self._key_left = ""

    def run(self) -> None:
        while not self.stopping.wait(self._random.uniform(0, 2 * self.pause_seconds)):
            if self._key() == self._key_left:
                continue
            try:
                self._step(self._connected(), self._key())
            except Expired:
                self.complaints.append(f"{self.name}: its session expired early")
                self._session = None
            except (Failure, OSError) as error:
                if isinstance(error, Refused) and error.code not in _NO_VERDICT:
                    self.complaints.append(f"{self.name}, near {self._key()}: {error}")
                self._lose_connection()
                self.stopping.wait(_RETRY_SECONDS)
            except Exception:
                self.complaints.append(f"{self.name}: {traceback.format_exc()}")
                break
        self._lose_connection()

    def _step(self, session: Session, key: str) -> None:
        raise NotImplementedError

    def _key(self) -> str:
        return f"{self.parent}/{int(time.monotonic() / self.key_seconds)}"

    def _connected(self) -> Session:
        is_home_due = time.monotonic() > self._home_due
        if self._session and self._is_connected and not (self._is_away and is_home_due):
            return self._session
        member = self._home if is_home_due else self._random.choice(self._members)
        self._is_away, self._is_connected = member is not self._home, False
        self._is_on_java = member.name == "ZooKeeper"
        try:
            if self._session is None:
                self._session = self._open(member)
            else:
                self._session.address = (member.host, member.port)
                self._session.resume()
                self._resumed(self._session)
        finally:
            if is_home_due:
                self._home_due = time.monotonic() + _AWAY_SECONDS
        self._is_connected = True
        return self._session

    def _open(self, member: Server) -> Session:
        return Session(
            member.port, member.host, timeout_ms=self.timeout_ms, patience=_PATIENCE_SECONDS
        )

    def _resumed(self, session: Session) -> None:
        pass

    def _lose_connection(self) -> None:
        self._is_connected = False
        if self._session:
            self._session.disconnect()

    def _begin(self, key: str, verb: str, *numbers: int) -> Operation:
        self.history.append(Operation(self.name, key, time.monotonic_ns(), None, verb, numbers))
        return self.history[-1]

    def _write(
        self, session: Session, operation: Operation, request: Request, refusal: int = 0
    ) -> bytes | None:
        """None if the answer was that `refusal`."""
        self._key_left = operation.key
        body = _call(session, request, refusal)
        self._key_left = ""
        operation.answered, operation.zxid = time.monotonic_ns(), session.zxid_seen
        return body

    def _read(
        self, session: Session, key: str, *, sync: bool = False, watch: bool = False
    ) -> Operation:
        operation = Operation(self.name, key, time.monotonic_ns(), None, "recall")
        if sync:
            session.call(client.sync(key))
            operation.verb = "read"
            operation.zxid_synced = session.zxid_seen if self._is_on_java else None
        body = _call(session, client.get_data(key, watch=watch), client.NO_NODE)
        operation.answered, operation.zxid = time.monotonic_ns(), session.zxid_seen
        operation.numbers = register_numbers(body)
        self.history.append(operation)
        return operation


class Writer(Client):
    """Compare-and-set."""

    parent, key_seconds, pause_seconds = REGISTERS, 1, 0.05

    def _step(self, session: Session, key: str) -> None:
        length, token = self._read(session, key).numbers[0], next(_tokens)
        # Now and then a version that is surely out of date.
        at = max(0, length - (self._random.random() < 0.1))
        if at == 0:
            request, refusal = client.create(key, b"%d" % token), client.NODE_EXISTS
        else:
            request, refusal = client.set_data(key, b"%d" % token, at - 1), client.BAD_VERSION
        operation = self._begin(key, "append", token, at)
        if self._write(session, operation, request, refusal) is None:
            operation.verb, operation.numbers = "refused", (at,)


class Pipeliner(Client):
    """Sends several writes at once to a key of its own, with a read after each.

    They name no version, so one that is repeated, skipped or overtaken shows in the key's history.
    """

    parent, key_seconds, pause_seconds = REGISTERS, 2, 0.08
    _key_made = ""
    _length = 0

    def _key(self) -> str:
        return f"{super()._key()}-{self.name}"

    def _step(self, session: Session, key: str) -> None:
        if key != self._key_made:
            self._key_made, self._length = key, 0
        writes, requests = [], []
        for at in range(self._length, self._length + _PIPELINE_DEPTH):
            token = next(_tokens)
            writes.append(self._begin(key, "append", token, at))
            put = client.set_data if at else client.create
            requests += [put(key, b"%d" % token), client.get_data(key)]
        self._length += _PIPELINE_DEPTH
        self._key_left = key
        replies = session.pipeline(requests)
        for write in writes:
            next(replies)
            write.answered, write.zxid = time.monotonic_ns(), session.zxid_seen
            token, at = write.numbers
            if (found := register_numbers(next(replies))) != (at + 1, token):
                self.complaints.append(f"the read after this write found {found}: {write}")
        self._key_left = ""


class Watcher(Client):
    """Never writes, so a member that cannot commit does not hold it up, and shows what it has."""

    parent, key_seconds, pause_seconds = REGISTERS, 1, 0.05
    _watched = ""

    def _step(self, session: Session, key: str) -> None:
        read = self._read(session, key, sync=self._random.random() < 0.7, watch=True)
        read.events = sum(path == key for _, path in session.events)
        session.events.clear()
        self._watched = key if read.numbers[0] else ""

    def _resumed(self, session: Session) -> None:
        if self._watched and all(path != self._watched for _, path in session.events):
            session.call(client.restore_data_watch(self._watched, session.zxid_seen))


class Sequencer(Client):
    parent, key_seconds, pause_seconds = SEQUENCES, 3, 0.3
    _key_made = ""

    def _step(self, session: Session, key: str) -> None:
        if key != self._key_made:
            _call(session, client.create(key), client.NODE_EXISTS)
            self._key_made = key
        token = next(_tokens)
        operation = self._begin(key, "append", token)
        path = self._write(session, operation, client.create(f"{key}/{token}-", sequential=True))
        assert path is not None
        operation.numbers = (token, int(path[-10:]))


class Locker(Client):
    """Takes an ephemeral as a lock, with a session for each key. It never resumes one."""

    parent, key_seconds, pause_seconds = LOCKS, 3, 0.2
    timeout_ms = LOCK_SESSION_MS
    _key_used = ""
    _owner = 0
    _expiry_earliest = 0

    def _step(self, session: Session, key: str) -> None:
        if self._key_used not in ("", key):
            session.close()
            self._session, self._key_used = None, ""
            return
        self._key_used = key
        acquire = self._begin(key, "acquire", self._owner)
        request = client.create(key, ephemeral=True)
        if self._write(session, acquire, request, client.NODE_EXISTS) is None:
            acquire.verb, acquire.numbers = "busy", ()
        elif self._random.random() < 0.05:
            self._lose_connection()
        else:
            self.stopping.wait(self._random.uniform(0, self.pause_seconds))
            self._write(session, self._begin(key, "release", self._owner), client.delete(key))

    def _open(self, member: Server) -> Session:
        self._owner = next(_tokens)
        # A leader surely hears of the handshake, but perhaps of nothing later.
        self._expiry_earliest = time.monotonic_ns() + self.timeout_ms * 1_000_000
        return super()._open(member)

    def _lose_connection(self) -> None:
        super()._lose_connection()
        if self._key_used:
            self._begin(self._key_used, "release", self._owner).called = self._expiry_earliest
            self._key_left = self._key_used
        self._session, self._key_used = None, ""


KINDS = (Writer, Pipeliner, Watcher, Sequencer, Locker)


def register_numbers(body: bytes | None) -> tuple[int, ...]:
    """How many values a node has had, and the last."""
    if body is None:
        return (0,)
    data, version = client.data_and_version(body)
    return version + 1, int(data)


def _call(session: Session, request: Request, refusal: int) -> bytes | None:
    try:
        return session.call(request)
    except Refused as error:
        if error.code != refusal:
            raise
        return None
