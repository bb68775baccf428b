"""The heavy and the slow clients. Each sets itself up, waits for the start, and returns figures."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from harness import client
from harness.client import Request, Session
from harness.isolation.worker import Figures, Link
from harness.servers import Failure, Server

_SET_REPLY_BYTES = 88
_EVENT_BYTES = 32


def write_flat_out(link: Link, port: int, name: str, size: int, depth: int) -> Figures:
    session = Session(port)
    session.call(client.create(f"/{name}"))
    link.await_start()
    start, batch = time.monotonic(), [client.set_data(f"/{name}", bytes(size))] * depth
    written = 0
    while link.goes_on():
        with _reconnecting(session):
            written += size * _exchange(session, batch)
    return {"written, MB/s": written / 1e6 / (time.monotonic() - start)}


def change_steadily(link: Link, port: int, path: str, rate: int) -> Figures:
    session = Session(port)
    session.run([client.create(path.rpartition("/")[0]), client.create(path)])
    link.await_start()
    start, done = time.monotonic(), 0
    while link.goes_on(max(0, start + done / rate - time.monotonic())):
        with _reconnecting(session):
            done += _exchange(session, [client.set_data(path, b"")] * 200)
    return {"changes/s": done / (time.monotonic() - start)}


def watch_slowly(link: Link, port: int, top: str, count: int, rate: int) -> Figures:
    watchers = _watchers(port, top, count)
    link.await_start()
    while link.goes_on(0.05):
        for watcher in list(watchers):
            try:
                if not watcher.socket.recv(rate // 20):
                    watchers.remove(watcher)
            except BlockingIOError:
                pass
            except OSError:
                watchers.remove(watcher)
    return {"slow watchers closed": count - len(watchers)}


def count_widely(link: Link, port: int, children: int) -> Figures:
    session = Session(port)
    _fill(session, "/wide", children)
    link.await_start()
    counts = 0
    while link.goes_on(0.1) or not counts:
        answers = list(session.pipeline([client.count_descendants("/wide")] * 100))
        if set(map(client.integer, answers)) != {children}:
            raise Failure("a count was wrong")
        if client.integer(session.call(client.get_children("/wide"))) != children:
            raise Failure("a listing was wrong")
        counts += len(answers)
    return {"counts": counts}


def close_under_watchers(link: Link, port: int, ephemerals: int, count: int) -> Figures:
    owner = Session(port)
    _fill(owner, "/watched", ephemerals, ephemeral=True)
    due = ephemerals * (_EVENT_BYTES + len("/watched/0000000"))
    watchers = {it.socket.fileno(): it for it in _watchers(port, "/watched", count)}
    left, poller, buffer = dict.fromkeys(watchers, due), select.epoll(), bytearray(1 << 20)
    for descriptor in watchers:
        poller.register(descriptor, select.EPOLLIN)
    link.await_start()
    start, lost = time.monotonic(), 0
    owner.socket.sendall(owner.encode((-11, b"")))
    while left:
        ready = poller.poll(120)
        if not ready:
            raise Failure("events stopped coming")
        for descriptor, _ in ready:
            size = 0
            with contextlib.suppress(OSError):
                size = watchers[descriptor].socket.recv_into(buffer)
            left[descriptor] -= size
            if size == 0 or left[descriptor] == 0:
                lost += left.pop(descriptor) > 0
                poller.unregister(descriptor)
    return {"all events, s": time.monotonic() - start, "prompt watchers closed": lost}


def stop_for_a_while(link: Link, member: Server, pid: int, seconds: float) -> Figures:
    link.await_start()
    time.sleep(seconds / 3)
    os.kill(pid, signal.SIGSTOP)
    time.sleep(seconds)
    os.kill(pid, signal.SIGCONT)
    start = time.monotonic()
    while time.monotonic() < start + 60:
        # A session shows that it serves, and has all that came before.
        with contextlib.suppress(Failure, OSError):
            Session(member.port, patience=60).close()
            return {"back after, s": time.monotonic() - start}
        time.sleep(0.1)
    raise Failure("the member was not back after a minute")


def close_large(link: Link, port: int, ephemerals: int) -> Figures:
    owner = Session(port, patience=600)
    _fill(owner, "/owned", ephemerals, ephemeral=True)
    link.await_start()
    start = time.monotonic()
    owner.close()
    return {"close, s": time.monotonic() - start}


def delete_all(link: Link, port: int, count: int, resident_mib: Callable[[], float]) -> Figures:
    session = Session(port)
    _fill(session, "/large", count, bytes(1000))
    full = resident_mib()
    link.await_start()
    _in_multis(session, (client.delete(f"/large/{it:07}") for it in range(count)))
    start = time.monotonic()
    while resident_mib() > full / 2 and time.monotonic() < start + 20:
        time.sleep(0.2)
    return {"full, MiB": full, "emptied, MiB": resident_mib(), "after, s": time.monotonic() - start}


def _fill(
    session: Session, top: str, count: int, data: bytes = b"", *, ephemeral: bool = False
) -> None:
    session.call(client.create(top))
    paths = (f"{top}/{number:07}" for number in range(count))
    _in_multis(session, (client.create(path, data, ephemeral=ephemeral) for path in paths))


def _in_multis(session: Session, requests: Iterable[Request]) -> None:
    rest = iter(requests)
    session.run(map(client.multi, iter(lambda: list(islice(rest, 500)), [])))


def _watchers(port: int, top: str, count: int) -> list[Session]:
    watchers = [Session(port) for _ in range(count)]
    for watcher in watchers:
        watcher.call(client.add_watch(top, recursive=True))
        watcher.socket.setblocking(False)
    return watchers


def _exchange(session: Session, sets: list[Request]) -> int:
    """Sends them all before it reads a reply. Returns how many."""
    frame = session.encode(sets[0])
    session.socket.sendall(frame * len(sets))
    due = _SET_REPLY_BYTES * len(sets)
    while due:
        if not (data := session.socket.recv(due)):
            raise Failure("the server closed a connection")
        due -= len(data)
    return len(sets)


@contextlib.contextmanager
def _reconnecting(session: Session) -> Iterator[None]:
    try:
        yield
    except (Failure, OSError):
        time.sleep(0.1)
        with contextlib.suppress(Failure, OSError):
            session.resume()
