"""Rows with a million znodes."""

import time

from harness import hdr, load, snapshots
from harness.load import Json
from harness.servers import Failure, Server
from harness.targets.lab import Lab

WRITES = {"workload": "set", "rate": 5000, "value_size": 1024}
INTERVAL_SECONDS = 0.25
WINDOW_SECONDS = 5
# Half of snapCount: a crash finds some log to replay.
WRITES_BEFORE_KILL = 50_000


def memory(lab: Lab) -> Json:
    return lab.take_turns(lab.large_pair, 1, lambda server: {"figure": server.rss_mib()})


def through_snapshots(lab: Lab) -> Json:
    for server in lab.large_pair:
        lab.warm(server)

    def turn(server: Server) -> Json:
        log = lab.directory / "turn.hlog"
        flags = {"warmup": 1, "duration": load.UNTIL_STOPPED, "interval": INTERVAL_SECONDS}
        # By then the nodes are made and the warm-up is over.
        since = time.time() + 2
        with lab.load.start(server.address, **WRITES, **flags, hdr_log=log) as running:
            running.wait_until(
                lambda: len(snapshots.finished(server, since)) >= 2, "two snapshots", pause=1
            )
            report = running.interrupt()
        start, intervals = hdr.read(log)
        width = round(WINDOW_SECONDS / INTERVAL_SECONDS)
        windows = (intervals[at : at + width] for at in range(max(1, len(intervals) - width + 1)))
        spans = [[it.began - start, it.ended - start] for it in snapshots.finished(server, start)]
        worst_ms = max(hdr.micros(hdr.merge(window), 99) for window in windows) / 1000
        return {"figure": worst_ms, "snapshots": spans, "report": report}

    return lab.take_turns(lab.large_pair, lab.long_rounds, turn)


def restart(lab: Lab) -> Json:
    def turn(server: Server) -> Json:
        writes = max(1, WRITES_BEFORE_KILL // lab.divide)
        lab.load.run(server.address, workload="set", requests=writes, duration=load.UNTIL_STOPPED)
        lab.settle()
        znodes = server.mntr("znode_count")
        server.kill()
        started = time.monotonic()
        server.start()
        seconds = time.monotonic() - started
        if server.mntr("znode_count") != znodes:
            raise Failure(f"{server.name} came back with another number of znodes")
        return {"figure": seconds, "rss_mib": server.rss_mib()}

    return lab.take_turns(lab.large_pair, lab.long_rounds, turn)
