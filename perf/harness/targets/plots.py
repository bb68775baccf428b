"""Draws the saved rows as SVG."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from harness.load import Json
from harness.targets.rows import TARGETS

# Told apart by colour-blind readers too.
COLOURS = {"ringkeeper": "#0072b2", "ZooKeeper": "#d55e00", "etcd": "#009e73", "floor": "#777777"}
PERCENTILE_ROWS = {
    "fixed-rate": "90% reads at 10,000 requests/s",
    "one-writer": "One client's writes",
}


def figures(rows: Mapping[str, Json]) -> dict[str, Figure]:
    """Those for which there are results."""
    drawn = {}
    if "curve" in rows:
        drawn["latency-throughput"] = latency_against_throughput(rows["curve"])
    if chosen := {title: rows[name] for name, title in PERCENTILE_ROWS.items() if name in rows}:
        drawn["percentiles"] = percentiles(chosen)
    if "snapshots" in rows:
        drawn["snapshots"] = through_snapshots(rows["snapshots"])
    rates = {
        target.label.removesuffix(", req/s"): row
        for name, row in rows.items()
        if (target := TARGETS[name]) and target.is_throughput
    }
    if rates:
        drawn["throughput"] = throughput(rates)
    return drawn


def draw(rows: Mapping[str, Json], directory: Path) -> None:
    # The same results give the same bytes, so a committed plot changes only with its figures.
    with matplotlib.rc_context({"svg.hashsalt": "ringkeeper"}):
        for name, figure in figures(rows).items():
            figure.savefig(directory / f"{name}.svg", metadata={"Date": None})


def latency_against_throughput(row: Json) -> Figure:
    figure, panels = new_figure("Latency against throughput: 90% reads at a fixed rate", 1, 2)
    for axes, percentile in zip(panels, ("p50", "p99"), strict=True):
        for name, reports in row["points"].items():
            rates = [report["per_second"] for report in reports]
            micros = [report["latency_us"][percentile] for report in reports]
            axes.plot(rates, micros, marker="o", markersize=4, color=COLOURS[name], label=name)
        axes.set(title=percentile, xscale="log", xlabel="requests answered a second")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_minor_formatter(NullFormatter())
        latency_axis(axes)
    panels[0].legend(frameon=False)
    return figure


def percentiles(rows: Mapping[str, Json]) -> Figure:
    figure, panels = new_figure("Latency by percentile, over all turns", 1, len(rows))
    for axes, (title, row) in zip(panels, rows.items(), strict=True):
        for name, points in row["percentiles_us"].items():
            rarities = [100 / (100 - percentile) for percentile, _ in points]
            axes.plot(rarities, [micros for _, micros in points], color=COLOURS[name], label=name)
        axes.set(title=title, xscale="log")
        axes.set_xticks([2, 10, 100, 1000, 10_000], ["p50", "p90", "p99", "p99.9", "p99.99"])
        axes.set_xticks([], minor=True)
        latency_axis(axes)
    panels[0].legend(frameon=False)
    return figure


def through_snapshots(row: Json) -> Figure:
    title = "5,000 writes/s of 1 KB through snapshots (shaded), in the median turn"
    figure, panels = new_figure(title, len(row["turns"]), 1)
    for axes, (name, turns) in zip(panels, row["turns"].items(), strict=True):
        turn = sorted(turns, key=lambda turn: turn["figure"])[len(turns) // 2]
        intervals = turn["report"]["intervals"]
        times = [interval["start"] + interval["seconds"] / 2 for interval in intervals]
        for percentile, alpha in (("p99", 1.0), ("p50", 0.45)):
            # An interval with no reply is a gap, not a latency of zero.
            micros = [interval[f"{percentile}_us"] or float("nan") for interval in intervals]
            axes.plot(times, micros, color=COLOURS[name], alpha=alpha, label=percentile)
        for began, ended in turn["snapshots"]:
            axes.axvspan(began, ended, color="#dddddd", zorder=0)
        axes.set_title(name)
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        latency_axis(axes)
    panels[-1].set_xlabel("seconds")
    return figure


def throughput(rows: Mapping[str, Json]) -> Figure:
    figure, (axes,) = new_figure("Requests a second, median turn", 1, 1)
    short = EngFormatter(places=1, sep="")
    for place, (name, colour) in enumerate(COLOURS.items()):
        rates = {
            at + (place - 1.5) * 0.22: median(turn["figure"] for turn in row["turns"][name])
            for at, row in enumerate(rows.values())
            if name in row["turns"]
        }
        if rates:
            bars = axes.barh(list(rates), list(rates.values()), 0.2, color=colour, label=name)
            axes.bar_label(bars, [short(rate) for rate in rates.values()], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.grid(visible=False, axis="y")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False, loc="lower right")
    return figure


def new_figure(title: str, rows: int, columns: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, 3.2 + rows), layout="constrained")
    figure.suptitle(title)
    panels = list(figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flat)
    for axes in panels:
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def latency_axis(axes: Axes) -> None:
    """For microseconds."""
    axes.set_yscale("log")
    seconds = EngFormatter(unit="s")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda micros, _: seconds(micros / 1e6)))
    axes.yaxis.set_minor_formatter(NullFormatter())
