"""The targets, and the table that holds the results against them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

from harness import script
from harness.load import Json
from harness.targets import failover, large
from harness.targets.lab import Lab
from harness.targets.steady import Work, curve, standalone, three_members


@dataclass(frozen=True)
class Target:
    label: str
    # So many times better than ZooKeeper.
    zookeeper: float | None = None
    # ringkeeper's figure over the floor's: the least for a throughput, and otherwise the most.
    floor: float | None = None

    @property
    def is_throughput(self) -> bool:
        return self.label.endswith("/s")


SERVERS = ("ringkeeper", "ZooKeeper", "etcd", "floor")
WRITES = Work({"workload": "set"})
MIX = Work({"workload": "mix"})

# The rows of a group share their servers, and no other group's are running meanwhile.
GROUPS: list[dict[str, tuple[Callable[[Lab], Json], Target | None]]] = [
    {"app": (standalone(Work({"workload": "app"})), Target("app, 16 x 32, req/s", 12))},
    {
        "writes": (standalone(WRITES), Target("Writes, 16 x 32, req/s", 15, 0.7)),
        "mix": (standalone(MIX), Target("90% reads, 16 x 32, req/s", 15, 0.7)),
        "reads": (standalone(Work({"workload": "get"})), Target("Reads, 16 x 32, req/s", 15, 0.5)),
        "many-writers": (
            standalone(Work({"workload": "set", "connections": 64, "depth": 1})),
            Target("Writes, 64 x 1, req/s", None, 0.8),
        ),
        "one-writer": (
            standalone(Work({"workload": "set", "connections": 1, "depth": 1}, "p50")),
            Target("One client's durable write, p50, µs", 1.4, 1.15),
        ),
        "fixed-rate": (
            standalone(Work({"workload": "mix", "rate": 10_000}, "p99")),
            Target("90% reads at 10,000 a second, p99, µs", 2, 1.25),
        ),
        **{
            f"cpu-{rate}": (
                standalone(Work({"workload": "mix", "rate": rate}, "cpu_us")),
                Target(f"90% reads at {rate:,} a second, CPU µs for each", times),
            )
            for rate, times in ((1000, 3), (5000, 3), (20_000, 2))
        },
        "curve": (curve, None),
    },
    {
        "three-writes": (three_members(WRITES), Target("Three members, writes, req/s", 15)),
        "three-mix": (three_members(MIX), Target("Three members, 90% reads, req/s", 15)),
        "leader-kill": (
            failover.leader_kill,
            Target("No write after kill -9 of the leader, ms", 5),
        ),
    },
    {
        "memory": (large.memory, Target("A million znodes: resident memory, MiB", 3)),
        "snapshots": (
            large.through_snapshots,
            Target("A million znodes: worst 5 s p99 through two snapshots, ms", 4),
        ),
        "restart": (large.restart, Target("A million znodes: restart after kill -9, s", 10)),
    },
]
TARGETS = {name: target for group in GROUPS for name, (_, target) in group.items()}


def table(rows: Mapping[str, Json]) -> str:
    lines = [line(target, row) for name, row in rows.items() if (target := TARGETS[name])]
    header = ["Work", *SERVERS, "Times better", "Of the floor"]
    legend = (
        "Medians, with targets in brackets. 16 x 32 is connections x requests in flight on each. "
        "Spread is the range of ringkeeper's turns over their median."
    )
    parts = [script.table([*header, "Met", "Turns", "Spread"], lines), legend]
    return "\n\n".join([*parts, *costs(rows)])


def costs(rows: Mapping[str, Json]) -> list[str]:
    """A table of CPU time and median latency, if any row has those."""
    lines = []
    for name, row in rows.items():
        turns = row.get("turns", {})
        if "cpu_us" in turns.get("ringkeeper", [{}])[0].get("report", {}):
            reports = [[turn["report"] for turn in turns.get(it, [])] for it in SERVERS]
            cpu = [cell([it["cpu_us"] for it in each]) for each in reports]
            p50 = [cell([it["latency_us"]["p50"] for it in each]) for each in reports]
            lines.append([name, *cpu, *p50])
    header = [f"{what}, {server}" for what in ("CPU µs", "p50 µs") for server in SERVERS]
    return [script.table(["For each request", *header], lines)] if lines else []


def cell(figures: list[float]) -> str:
    return script.figure(median(figures)) if figures else ""


def line(target: Target, row: Json) -> list[str]:
    figures = {name: [turn["figure"] for turn in turns] for name, turns in row["turns"].items()}
    medians = {name: median(values) for name, values in figures.items()}
    ours, theirs = medians["ringkeeper"], medians["ZooKeeper"]
    times = ratio(ours, theirs) if target.is_throughput else ratio(theirs, ours)
    against_zookeeper, against_floor, is_met = f"{times:.2f}", "", True
    if target.zookeeper:
        against_zookeeper += f" (≥ {target.zookeeper:g})"
        is_met = times >= target.zookeeper
    if target.floor:
        share = ratio(ours, medians["floor"])
        against_floor = f"{share:.0%} ({'≥' if target.is_throughput else '≤'} {target.floor:.0%})"
        is_met &= share >= target.floor if target.is_throughput else share <= target.floor
    turns = figures["ringkeeper"]
    return [
        target.label,
        *(cell(figures.get(server, [])) for server in SERVERS),
        against_zookeeper,
        against_floor,
        "yes" if is_met else "no",
        str(len(turns)),
        f"{ratio(max(turns) - min(turns), ours):.0%}" if len(turns) > 1 else "",
    ]


def ratio(above: float, below: float) -> float:
    """A server that answered nothing gives a ratio that meets no target."""
    return above / below if below else float("nan")
