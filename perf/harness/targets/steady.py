"""Rows that put a steady load on a tree that stays as it is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from harness import etcd, hdr, script
from harness.ensemble import Ensemble
from harness.floor import Floor
from harness.load import Json
from harness.servers import Server
from harness.targets.lab import Lab

CURVE_RATES = [digit * 10**power for power in range(4, 7) for digit in (1, 2, 5)]
# Ten points for each factor of ten in the tail, up to p99.99.
CURVE_PERCENTILES = [100 - 100 / 10 ** (step / 10) for step in range(1, 41)]


@dataclass(frozen=True)
class Work:
    flags: Mapping[str, object] = field(hash=False)
    # The row's figure: "per_second", "cpu_us", or a percentile of latency such as "p50".
    measure: str = "per_second"

    def figure(self, report: Json) -> float:
        return float((report | report["latency_us"])[self.measure])


def standalone(work: Work) -> Callable[[Lab], Json]:
    def measure(lab: Lab) -> Json:
        # The floor has no tree to list, and etcd has no multis.
        floors = [] if work.flags["workload"] == "app" else [best_floor(lab, work)]
        peers = [*lab.pair, *([lab.etcd] if etcd.can_do(dict(work.flags)) else [])]
        for server in peers:
            is_cold = server.name == "ZooKeeper" and work.flags["workload"] == "app"
            lab.run(server, work.flags, duration=lab.warmup if is_cold else lab.warmup / 10)
        histograms: dict[str, list[hdr.Histogram]] = {}

        def turn(server: Server) -> Json:
            log = lab.directory / "turn.hlog"
            result = take_turn(lab, server, work, hdr_log=log)
            if server.name != "etcd":
                histograms.setdefault(server.name, []).extend(hdr.read(log)[1])
            return result

        row = lab.take_turns([*peers, *floors], lab.rounds, turn)
        row["notes"] += [f"The floor ran as `{floor.way}`" for floor in floors]
        row["notes"] += [f"etcd {it.version()}" for it in peers if it.name == "etcd"]
        totals = {name: hdr.merge(parts) for name, parts in histograms.items()}
        row["percentiles_us"] = {
            name: [[at, hdr.micros(total, at)] for at in CURVE_PERCENTILES]
            for name, total in totals.items()
        }
        return row

    return measure


def three_members(work: Work) -> Callable[[Lab], Json]:
    return lambda lab: lab.take_turns(
        lab.ensembles, lab.rounds, lambda it: take_turn(lab, it, work)
    )


def curve(lab: Lab) -> Json:
    """One turn of the mix at each rate, for each server until it falls behind."""
    points: dict[str, list[Json]] = {server.name: [] for server in lab.pair} | {"floor": []}
    keeping_up = list(lab.pair)
    floors = list(lab.floors)
    for rate in CURVE_RATES:
        work = Work({"workload": "mix", "rate": max(1, rate // lab.divide)}, "p99")
        floor = [best_floor(lab, work, passes=1)] if floors else []
        if not (subjects := [*keeping_up, *floor]):
            break
        for server in lab.alternate(subjects, 1):
            report = take_turn(lab, server, work)["report"]
            script.progress(f"{server.name:>10} {report['per_second']:>10,.0f}/s")
            points[server.name].append(report)
            if report["per_second"] < 0.95 * report["rate"]:
                keeping_up = [other for other in keeping_up if other is not server]
                floors = [] if server.name == "floor" else floors
    return {"points": points, "notes": list(lab.notes)}


def take_turn(lab: Lab, subject: Server | Ensemble, work: Work, **more: object) -> Json:
    lab.run(subject, work.flags, duration=lab.seconds / 4)
    report = measured(lab, subject, work, duration=lab.seconds, **more)
    return {"figure": work.figure(report), "report": report}


def measured(lab: Lab, subject: Server | Ensemble, work: Work, **more: object) -> Json:
    """The load's report, with the servers' CPU time for each request."""
    members = subject.members if isinstance(subject, Ensemble) else [subject]
    before = sum(member.cpu_seconds() for member in members)
    report = lab.run(subject, work.flags, **more)
    spent = sum(member.cpu_seconds() for member in members) - before
    return report | {"cpu_us": 1e6 * spent / max(1, report["requests"])}


def best_floor(lab: Lab, work: Work, passes: int = 2) -> Floor:
    """The floor's fastest way for this work. Noise only slows, so each way's best trial counts."""
    floors = lab.floors
    for floor in floors:
        lab.run(floor, work.flags, duration=lab.seconds / 20)
    lab.settle()
    trials = [
        (work.figure(measured(lab, floor, work, duration=lab.seconds / 4)), floor)
        for floor in floors * passes
    ]
    best = max if work.measure == "per_second" else min
    return best(trials, key=lambda trial: trial[0])[1]
