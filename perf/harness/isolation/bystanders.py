"""Clients that do nothing wrong: a crowd that only pings, and probes that time small requests."""

import contextlib
import random
import select
import socket
import struct
import time
from collections.abc import Sequence

from harness import client
from harness.isolation.worker import Figures, Link
from harness.servers import HOST, Failure

_PING = struct.pack(">iii", 8, -2, 11)
_HELLO = struct.Struct(">iiqiqi16s")
_WELCOME = struct.Struct(">iiiqi16s")
# Handshakes under way at once. More would overflow a listening socket's backlog.
_JOINING_MAX = 40


class _Member:
    """One of the crowd."""

    def __init__(self, number: int, ports: Sequence[int]) -> None:
        self.number = number
        # As real clients shuffle their list, so that a lost server's clients spread out.
        first = ports[number % len(ports)]
        others = [it for it in ports if it != first]
        self.ports = [first, *random.Random(number).sample(others, len(others))]
        self.tries = 0
        self.session = 0
        self.password = bytes(16)
        self.socket: socket.socket | None = None
        self.asked_at: float | None = None


class Crowd:
    """Like real clients, each pings every third of its timeout, gives a server up after two thirds
    of it without an answer, and then resumes on the next."""

    def __init__(self, ports: Sequence[int], count: int, timeout: float) -> None:
        self._timeout = timeout
        self._all = [_Member(number, ports) for number in range(count)]
        self._waiting = list(self._all)
        self._joining: set[_Member] = set()
        self._by_descriptor: dict[int, _Member] = {}
        self._poller = select.epoll()
        self._next, self._began = 0, time.monotonic()
        self.dropped = self.expired = 0

    def run(self, link: Link) -> Figures:
        self.settle()
        self.dropped = 0
        link.await_start(self._step)
        while link.goes_on():
            self._step()
        self.settle()
        return {"bystanders dropped": self.dropped, "bystanders expired": self.expired}

    def settle(self) -> None:
        deadline = time.monotonic() + 120
        while self._waiting or self._joining:
            if time.monotonic() > deadline:
                raise Failure("the bystanders could not connect")
            self._step()

    def _step(self) -> None:
        for _ in range(min(len(self._waiting), _JOINING_MAX - len(self._joining))):
            self._connect(self._waiting.pop())
        for descriptor, _ in self._poller.poll(0.01):
            self._read(self._by_descriptor[descriptor])
        now = time.monotonic()
        due = int((now - self._began) / (self._timeout / 3) * len(self._all))
        for turn in range(max(self._next, due - len(self._all)), due):
            member = self._all[turn % len(self._all)]
            if member.socket is None:
                continue
            if member.asked_at is None:
                member.asked_at = now
                with contextlib.suppress(OSError):
                    member.socket.send(_PING)
            elif now - member.asked_at > self._timeout * 0.6:
                self._drop(member)
        self._next = due

    def _connect(self, member: _Member) -> None:
        port = member.ports[member.tries % len(member.ports)]
        source = (f"127.0.0.{2 + member.number % 8}", 0)
        try:
            member.socket = socket.create_connection((HOST, port), 5, source)
        except OSError:
            member.tries += 1
            self._waiting.insert(0, member)
            return
        member.socket.setblocking(False)
        ms = int(self._timeout * 1000)
        hello = _HELLO.pack(_HELLO.size - 4, 0, 0, ms, member.session, 16, member.password)
        with contextlib.suppress(OSError):
            member.socket.send(hello)
        member.asked_at = time.monotonic()
        self._joining.add(member)
        self._by_descriptor[member.socket.fileno()] = member
        self._poller.register(member.socket, select.EPOLLIN)

    def _read(self, member: _Member) -> None:
        data = b""
        with contextlib.suppress(OSError):
            data = member.socket.recv(4096) if member.socket else b""
        if not data:
            return self._drop(member)
        member.asked_at = None
        if member in self._joining:
            _, _, timeout, member.session, _, member.password = _WELCOME.unpack_from(data)
            if timeout == 0:
                self.expired += 1
                return self._drop(member)
            self._joining.remove(member)

    def _drop(self, member: _Member) -> None:
        if member.socket is not None:
            del self._by_descriptor[member.socket.fileno()]
            member.socket.close()
        self.dropped += member not in self._joining
        self._joining.discard(member)
        member.socket, member.tries = None, member.tries + 1
        self._waiting.append(member)


def probe(link: Link, port: int, kind: str) -> Figures:
    """Times a small read every 2 ms, or a small write every 20 ms."""
    is_read = kind == "read"
    request = client.get_data("/") if is_read else client.set_data("/", b"")
    session, waits, lost = client.Session(port), list[float](), 0
    link.await_start()
    while link.goes_on(0.002 if is_read else 0.02) or not waits:
        start = time.monotonic()
        while True:
            try:
                session.call(request)
                break
            except (Failure, OSError, ValueError):
                lost += 1
                if not link.goes_on(0.1):
                    break
                with contextlib.suppress(Failure, OSError):
                    session = client.Session(port)
        waits.append((time.monotonic() - start) * 1000)
    waits.sort()
    figures: Figures = {f"{kind} p{it}, ms": waits[len(waits) * it // 100] for it in (50, 99)}
    return {**figures, f"worst {kind}, ms": waits[-1], f"failed {kind}s": lost}
