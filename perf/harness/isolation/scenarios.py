"""Each scenario: its servers, its loads, and the bystanders beside them."""

import contextlib
import math
import resource
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import client, slow_disk
from harness.ensemble import TIMING, Ensemble
from harness.isolation import loads, worker
from harness.isolation.bystanders import Crowd, probe
from harness.isolation.worker import Figures, Link
from harness.servers import Failure, Server

Work = Callable[[Link], Figures]
# They let the scripts hold many sessions from few addresses, and have no other effect.
SETTINGS = {"maxClientCnxns": 0, "maxSessionTimeout": client.SESSION_TIMEOUT_MS, **TIMING}
_LONG_PATH = "/changing/" + "n" * 190


@dataclass
class Lab:
    make: Callable[[Path, Mapping[str, object]], Server]
    directory: Path
    seconds: float
    divisor: int = 1

    def part(self, count: int) -> int:
        return max(1, count // self.divisor)

    def lone_server(self) -> Server:
        return self.make(self.directory, SETTINGS)

    @contextlib.contextmanager
    def ensemble(self, log_bytes_a_second: int = 0, observers: int = 0) -> Iterator[Ensemble]:
        with contextlib.ExitStack() as volumes:

            def make(directory: Path, settings: Mapping[str, object]) -> Server:
                if log_bytes_a_second:
                    directory.mkdir()
                    log = volumes.enter_context(slow_disk.capped(directory, log_bytes_a_second))
                    settings = {**settings, "dataLogDir": log}
                return self.make(directory, settings)

            with Ensemble(make, self.directory, SETTINGS, observers) as ensemble:
                yield ensemble


def busy_disk(lab: Lab) -> Figures:
    with lab.ensemble(30_000_000) as ensemble:
        return _measure(lab, ensemble.members, _bulk_writers(ensemble.members), idle=150)


def slow_watchers(lab: Lab) -> Figures:
    with lab.ensemble() as ensemble:
        leader, followers = ensemble.roles()
        return _measure(lab, followers[:1], _slow_watchers(leader, followers[0]), idle=100)


def wide_tree(lab: Lab) -> Figures:
    with lab.lone_server() as server:
        return _measure(lab, [server], [_wide(lab, server)], idle=lab.part(10_000))


def fan_out(lab: Lab) -> Figures:
    with lab.lone_server() as server:
        return _measure(lab, [server], [], [_fan_out(lab, server)], idle=100)


def catch_up(lab: Lab) -> Figures:
    with lab.ensemble() as ensemble:
        leader, followers = ensemble.roles()
        stop = _stop(followers[1])
        return _measure(lab, [followers[0], leader], _huge_writers(leader), [stop], idle=100)


def large_close(lab: Lab) -> Figures:
    with lab.ensemble() as ensemble:
        _, followers = ensemble.roles()
        return _measure(lab, followers, [], [_large_close(lab, followers[0])], idle=100)


def release(lab: Lab) -> Figures:
    with lab.lone_server() as server:
        return _measure(lab, [server], [], [_deletes(lab, server)], idle=100)


def all_at_once(lab: Lab) -> Figures:
    with lab.ensemble(30_000_000) as ensemble:
        leader, (stays, stops) = ensemble.roles()
        steady = [*_bulk_writers([leader, stays, stays]), *_huge_writers(leader)]
        steady += [*_slow_watchers(leader, stays), _wide(lab, stays)]
        once = [_large_close(lab, stays), _deletes(lab, leader), _fan_out(lab, stays), _stop(stops)]
        return _measure(lab, [stays, leader], steady, once, idle=lab.part(10_000), timed=True)


def many_sessions(lab: Lab) -> Figures:
    """Where two voters lack the descriptors for all the sessions, observers take the rest."""
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    count = lab.part(100_000)
    observers = max(0, math.ceil(count / (descriptors - 2000)) - 2)
    with lab.ensemble(observers=observers) as ensemble, contextlib.ExitStack() as stack:
        leader, _ = ensemble.roles()
        before = [member.rss_mib() for member in ensemble.members]
        ports = [member.port for member in ensemble.members]
        crowd = partial(_crowd, ports=ports, count=count // 8, timeout=30)
        crowds = [stack.enter_context(worker.prepared(crowd)) for _ in range(8)]
        for each in crowds:
            each.start()
        time.sleep(min(5, lab.seconds))
        added = sum(member.rss_mib() for member in ensemble.members) - sum(before)
        leader.kill()
        time.sleep(lab.seconds * 1.5)
        figures = _collect(crowds, {})
    figures["bytes for each, on all members"] = added * 2**20 / count
    return {"sessions": count, "members": len(ports), **figures}


SCENARIOS: dict[str, Callable[[Lab], Figures]] = {
    "busy-disk": busy_disk,
    "slow-watchers": slow_watchers,
    "wide-tree": wide_tree,
    "fan-out": fan_out,
    "catch-up": catch_up,
    "large-close": large_close,
    "release": release,
    "all-at-once": all_at_once,
    "many-sessions": many_sessions,
}


def _bulk_writers(members: Sequence[Server]) -> list[Work]:
    write = partial(loads.write_flat_out, size=100_000, depth=300)
    return [partial(write, port=it.port, name=f"bulk{at}") for at, it in enumerate(members)]


def _huge_writers(member: Server) -> list[Work]:
    write = partial(loads.write_flat_out, port=member.port, size=1_000_000, depth=8)
    return [partial(write, name=f"huge{at}") for at in range(4)]


def _slow_watchers(leader: Server, follower: Server) -> list[Work]:
    watch = partial(loads.watch_slowly, top="/changing", count=40, rate=2_000_000)
    change = partial(loads.change_steadily, path=_LONG_PATH, rate=20_000)
    return [partial(change, port=leader.port), partial(watch, port=follower.port)]


def _wide(lab: Lab, server: Server) -> Work:
    return partial(loads.count_widely, port=server.port, children=lab.part(3_000_000))


def _fan_out(lab: Lab, server: Server) -> Work:
    close = partial(loads.close_under_watchers, ephemerals=20_000, count=lab.part(1000))
    return partial(close, port=server.port)


def _stop(member: Server) -> Work:
    return partial(loads.stop_for_a_while, member=member, pid=member.pid, seconds=3)


def _large_close(lab: Lab, member: Server) -> Work:
    return partial(loads.close_large, port=member.port, ephemerals=lab.part(5_000_000))


def _deletes(lab: Lab, server: Server) -> Work:
    statm = Path(f"/proc/{server.pid}/statm")

    def resident_mib() -> float:
        return int(statm.read_text().split()[1]) * resource.getpagesize() / 2**20

    delete = partial(loads.delete_all, count=lab.part(1_000_000), resident_mib=resident_mib)
    return partial(delete, port=server.port)


def _crowd(link: Link, ports: Sequence[int], count: int, timeout: float) -> Figures:
    return Crowd(ports, count, timeout).run(link)


def _measure(
    lab: Lab,
    shared: Sequence[Server],
    steady: Sequence[Work],
    once: Sequence[Work] = (),
    *,
    idle: int,
    timed: bool = False,
) -> Figures:
    """The bystanders are on the `shared` servers. It lasts until the loads in `once` have ended,
    and if there are `steady` ones, for the lab's time at least. If it is `timed`, the probes and
    the steady loads stop after that time, and those in `once` end without them: a load that waits
    for thousands of writes in turn takes half an hour on a disk that others keep full."""
    ports = [server.port for server in shared]
    bystanders: list[Work] = [
        partial(_crowd, ports=ports, count=idle, timeout=6),
        partial(probe, port=ports[0], kind="read"),
        partial(probe, port=ports[-1], kind="write"),
    ]
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(worker.prepared(it)) for it in (*once, *steady, *bystanders)]
        epoch, before = _epoch(shared[0]), shared[0].rss_mib()
        shared[0].reset_rss_peak()
        end = time.monotonic() + (lab.seconds if steady else 0)
        for each in reversed(workers):
            each.start()
        if timed:
            time.sleep(lab.seconds)
            for each in (*workers[len(once) : -len(bystanders)], *workers[-2:]):
                each.stop()
        figures = _collect(workers[: len(once)], {})
        time.sleep(max(0, end - time.monotonic()))
        figures["peak growth, MiB"] = shared[0].rss_peak_mib() - before
        _collect(workers[len(once) :], figures)
        figures["elections"] = _epoch(shared[0]) - epoch
    return figures


def _collect(workers: Sequence[worker.Worker], figures: Figures) -> Figures:
    """Adds up the figures of one name."""
    for each in workers:
        each.stop()
    for each in workers:
        for name, value in each.figures().items():
            earlier = figures.get(name, 0)
            is_text = isinstance(value, str) or isinstance(earlier, str)
            figures[name] = value if is_text else float(value) + float(earlier)
    return figures


def _epoch(server: Server) -> int:
    server.await_serving()
    zxid = server.word("srvr").partition("Zxid: ")[2].partition("\n")[0]
    if not zxid:
        raise Failure(f"{server.name} has stopped serving")
    return int(zxid, 16) >> 32
