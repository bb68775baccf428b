"""The rows of perf/growth. Each measures a fresh ringkeeper at one size."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness import load, script, servers, slow_disk, snapshots
from harness.load import Json, Load
from harness.servers import Failure, Server

Figures = dict[str, float]

NODES = 1000
ROLES = ("network", "processor", "log", "background")


@dataclass(frozen=True)
class Observed:
    report: Json
    # Microseconds for each request, by thread name.
    cpu: Figures
    rss_growth_mib: float
    # Until every session was open and every node made.
    setup_seconds: float


@dataclass
class Rig:
    load: Load
    parent: Path
    seconds: float
    version: str = ""

    @contextlib.contextmanager
    def server(self, settings: Mapping[str, object] | None = None) -> Iterator[Server]:
        settings = {**load.SETTINGS, **(settings or {})}
        with (
            script.scratch(self.parent) as directory,
            servers.ringkeeper(self.load.binary, directory, settings) as server,
        ):
            self.version = server.version().rpartition("ringkeeper-")[2]
            servers.settle([server])
            yield server

    def observe(self, server: Server, **flags: object) -> Observed:
        """Takes the server's costs in mid-run, where setting up and cleaning up are no part."""
        znodes = server.mntr("znode_count") + 1 + NODES
        servers.settle([server])
        rss, started = server.rss_mib(), time.monotonic()
        warmup = self.seconds / 4
        timing = {"nodes": NODES, "warmup": warmup, "duration": load.UNTIL_STOPPED}
        with self.load.start(server.address, **timing, **flags) as running:
            running.wait_until(lambda: server.mntr("znode_count") >= znodes, "its nodes", 0.01)
            setup_seconds = time.monotonic() - started
            time.sleep(warmup)
            requests, before = server.mntr("packets_received"), server.cpu_seconds_by_thread()
            time.sleep(self.seconds)
            requests = max(1, server.mntr("packets_received") - requests)
            after, rss = server.cpu_seconds_by_thread(), server.rss_mib() - rss
            report = running.interrupt()
        cpu = {
            name: (spent - before.get(name, 0)) * 1e6 / requests for name, spent in after.items()
        }
        return Observed(report, cpu, rss, setup_seconds)


def tree(rig: Rig, znodes: int) -> Figures:
    with rig.server() as server:
        rss_empty = server.rss_mib()
        # A read waits for no disk, so its worst time is the server's longest pause.
        reads = {"workload": "get", "connections": 1, "rate": 1000, "nodes": 1, "warmup": 0}
        with rig.load.start(server.address, **reads, duration=load.UNTIL_STOPPED) as reader:
            count = server.mntr("packets_received")
            reader.wait_until(lambda: server.mntr("packets_received") > count + 20, "any read")
            filling = rig.load.fill(server, znodes)
            reading = reader.interrupt()
        servers.settle([server])
        figures = {
            "creating them, s": filling["seconds"],
            "slowest create meanwhile, ms": filling["latency_us"]["max"] / 1000,
            "slowest read meanwhile, ms": reading["latency_us"]["max"] / 1000,
            "resident bytes for each": (server.rss_mib() - rss_empty) * 2**20 / znodes,
            "the same at the peak": (server.rss_peak_mib() - rss_empty) * 2**20 / znodes,
        }

        snapshot = provoke_snapshot(rig, server)
        figures["snapshot, s"] = snapshot.ended - snapshot.began
        figures["snapshot, MiB"] = snapshot.bytes / 2**20

        servers.settle([server])
        count = server.mntr("znode_count")
        server.kill()
        started = time.monotonic()
        server.start()
        figures["restart after kill -9, s"] = time.monotonic() - started
        if server.mntr("znode_count") != count:
            raise Failure("the server came back with another number of znodes")
        return figures


def app(rig: Rig, znodes: int) -> Figures:
    shape = {"workload": "app", "nodes": znodes}
    with rig.server() as server:
        rss_empty = server.rss_mib()
        root = rig.load.run(server.address, **shape, requests=1, keep=True)["root"]
        servers.settle([server])
        bytes_for_each = (server.rss_mib() - rss_empty) * 2**20 / server.mntr("znode_count")
        rig.load.run(server.address, **shape, reuse=root, warmup=0, duration=rig.seconds / 2)
        before = server.cpu_seconds_by_thread()["network"]
        report = rig.load.run(server.address, **shape, reuse=root, warmup=0, duration=rig.seconds)
        spent = server.cpu_seconds_by_thread()["network"] - before
        return {
            "resident bytes for each": bytes_for_each,
            "requests a second": report["per_second"],
            "first executor's CPU for each, µs": spent * 1e6 / report["requests"],
            "p99, µs": report["latency_us"]["p99"],
        }


def provoke_snapshot(rig: Rig, server: Server) -> snapshots.Snapshot:
    """Writes until one begins, and lets it finish undisturbed."""
    known, since = snapshots.names(server), time.time()
    writes = {"workload": "set", "connections": 4, "value_size": 4096, "nodes": 10, "warmup": 0}
    with rig.load.start(server.address, **writes, duration=load.UNTIL_STOPPED) as running:
        running.wait_until(lambda: snapshots.names(server) - known, "a snapshot", 0.01)
        running.interrupt()
    servers.wait_until(lambda: snapshots.finished(server, since), "the snapshot", 600, pause=0.5)
    return snapshots.finished(server, since)[0]


def connections(rig: Rig, count: int) -> Figures:
    with rig.server() as server:
        paced = rig.observe(server, workload="mix", connections=count, depth=1, rate=10_000)
        flat_out = rig.observe(server, workload="mix", connections=count, depth=1)
    return {
        "opening them one by one, and 1,000 creates, s": paced.setup_seconds,
        "resident memory added, MiB": paced.rss_growth_mib,
        "90% reads at 10,000/s, p99, µs": paced.report["latency_us"]["p99"],
        "90% reads, 1 in flight on each, req/s": flat_out.report["per_second"],
        "CPU for each of those, µs": sum(flat_out.cpu.values()),
    }


def watches(rig: Rig, count: int) -> Figures:
    with rig.server() as server:
        flags = {"connections": count, "requests": 21, "duration": load.UNTIL_STOPPED}
        last_event = rig.load.run(server.address, workload="watch", **flags)["last_event_us"]
    return {
        "write to last event, median, ms": last_event["p50"] / 1000,
        "at worst, ms": last_event["max"] / 1000,
        "median for each watch, µs": last_event["p50"] / count,
    }


def values(rig: Rig, size: int) -> Figures:
    figures: Figures = {}
    with rig.server() as server:
        for workload in ("set", "get"):
            seen = rig.observe(server, workload=workload, value_size=size)
            figures |= {
                f"{workload}, 16 x 32, req/s": seen.report["per_second"],
                f"{workload}, MB/s": seen.report["per_second"] * size / 1e6,
                f"{workload}, p99, ms": seen.report["latency_us"]["p99"] / 1000,
                f"{workload}, CPU for each, µs": sum(seen.cpu.values()),
            }
    return figures


def device(rig: Rig, delay_ms: int) -> Figures:
    with script.scratch(rig.parent) as directory, slow_disk.mounted(directory, delay_ms) as mount:
        disk = rig.load.disk(mount, sizes=4, depths="1,4", duration=rig.seconds / 4)
        alone, four = (line for line in disk["lines"] if line["method"] == "log")
        with rig.server({"dataLogDir": mount}) as server:
            one = rig.observe(server, workload="set", connections=1, depth=1).report
            many = rig.observe(server, workload="set").report
            mixed = rig.observe(server, workload="mix", connections=64, rate=1000).report
    return {
        "the device's own write, p50, µs": alone["latency_us"]["p50"],
        "with four in flight, p50, µs": four["latency_us"]["p50"],
        "one client's write, p50, µs": one["latency_us"]["p50"],
        "writes, 16 x 32, req/s": many["per_second"],
        "their p99, µs": many["latency_us"]["p99"],
        "their fsync, p50, µs": many["logs"][0]["fsync_us"]["p50"],
        "their mean batch, txns": many["logs"][0]["batch_mean"],
        "90% reads at 1,000/s, p50, µs": mixed["latency_us"]["p50"],
    }


def executors(rig: Rig, count: int) -> Figures:
    """Executors that share a CPU do not spin, so on two cores all of their time is work."""
    cores = ",".join(map(str, (sorted(os.sched_getaffinity(0)) * 4)[:4]))
    figures: Figures = {}
    with rig.server({"ringkeeper.cores": cores}) as server:
        for workload in ("set", "mix", "get"):
            seen = rig.observe(server, workload=workload, connections=count)
            figures[f"{workload}, 32 in flight on each, req/s"] = seen.report["per_second"]
            others = sum(spent for name, spent in seen.cpu.items() if name not in ROLES)
            for role, spent in [*((role, seen.cpu[role]) for role in ROLES), ("other", others)]:
                figures[f"{workload}, {role} CPU for each, ns"] = spent * 1000
    return figures
