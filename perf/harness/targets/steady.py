"""Rows that put a steady load on a small tree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from harness import hdr, script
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
    # The percentile of latency that is the row's figure. Without one, it is the throughput.
    percentile: str | None = None

    def figure(self, report: Json) -> float:
        latency = report["latency_us"]
        return float(latency[self.percentile] if self.percentile else report["per_second"])


def standalone(work: Work) -> Callable[[Lab], Json]:
    def measure(lab: Lab) -> Json:
        floor = best_floor(lab, work)
        for server in lab.pair:
            lab.load.run(server.address, **work.flags, warmup=0, duration=lab.warmup / 10)
        histograms: dict[str, list[hdr.Histogram]] = {}

        def turn(server: Server) -> Json:
            log = lab.directory / "turn.hlog"
            result = take_turn(lab, server, work, hdr_log=log)
            histograms.setdefault(server.name, []).extend(hdr.read(log)[1])
            return result

        row = lab.take_turns([*lab.pair, floor], lab.rounds, turn)
        row["notes"].append(f"The floor ran as `{floor.way}`")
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
    timing = {"warmup": lab.seconds / 4, "duration": lab.seconds}
    report = lab.load.run(subject.address, **work.flags, **timing, **more)
    return {"figure": work.figure(report), "report": report}


def best_floor(lab: Lab, work: Work, passes: int = 2) -> Floor:
    """The floor's fastest way for this work. Noise only slows, so each way's best trial counts."""
    timing = {"warmup": lab.seconds / 20, "duration": lab.seconds / 4}
    floors = lab.floors
    lab.settle()
    trials = [
        (work.figure(lab.load.run(floor.address, **work.flags, **timing)), floor)
        for floor in floors * passes
    ]
    best = min if work.percentile else max
    return best(trials, key=lambda trial: trial[0])[1]
