"""One JSON file for each row, so that a row can be rerun alone and a table drawn without a run."""

import argparse
import datetime
import json
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from harness import machine, script
from harness.load import Json
from harness.servers import REPOSITORY, Failure


def add_flags(parser: argparse.ArgumentParser, name: str, rows: Collection[str]) -> None:
    parser.add_argument(
        "--rows",
        nargs="+",
        choices=rows,
        default=list(rows),
        metavar="ROW",
        help=f"measure only these, and keep the saved results of the rest: {', '.join(rows)}",
    )
    parser.add_argument(
        "--results",
        type=Path,
        default=REPOSITORY / "target/perf" / name,
        help=f"where results, table and plots go (default: target/perf/{name})",
    )
    parser.add_argument("--redraw", action="store_true", help="measure nothing; use saved results")
    parser.add_argument(
        "--divide", type=script.positive, default=1, help="divides every size, for a quick run"
    )


def record(flags: argparse.Namespace, name: str, measure: Callable[[], Json]) -> None:
    """Measures a row, and saves it with the conditions that it met."""
    script.progress(f"== {name}")
    steal, started = machine.Steal(), time.monotonic()
    row = measure()
    changes = [f"{key}={os.environ[key]}" for key in _JVM_VARIABLES if os.environ.get(key)]
    if flags.divide > 1:
        changes.append(f"--divide={flags.divide}")
    row |= {
        "date": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "took_seconds": round(time.monotonic() - started),
        "machine": machine.describe(flags.dir),
        "steal": steal.share(),
        "not_defaults": changes,
    }
    flags.results.mkdir(parents=True, exist_ok=True)
    # One rename, so that an interrupt leaves the earlier result whole.
    draft = flags.results / f"{name}.tmp"
    draft.write_text(json.dumps(row, indent=1) + "\n")
    draft.replace(draft.with_suffix(".json"))


def saved(directory: Path, names: Iterable[str]) -> dict[str, Json]:
    paths = [directory / f"{name}.json" for name in names]
    rows = {path.stem: json.loads(path.read_text()) for path in paths if path.exists()}
    if not rows:
        raise Failure(f"{directory} holds no results; run without --redraw, or give --results")
    return rows


def publish(directory: Path, table: str, rows: Mapping[str, Json]) -> None:
    """Prints and saves the table, with the conditions. One that only some rows met names them."""
    met_by: dict[str, list[str]] = {}
    for name, row in rows.items():
        changes = [f"Not the defaults: `{change}`" for change in row["not_defaults"]]
        for note in [*row["notes"], f"{row['machine']}, shared with the load generator", *changes]:
            met_by.setdefault(note, []).append(name)
    notes = [
        note if len(names) == len(rows) else f"{note} ({', '.join(names)})"
        for note, names in met_by.items()
    ]
    notes.append("CPU steal: " + ", ".join(f"{n} {row['steal']:.1%}" for n, row in rows.items()))
    text = table + "\n\n" + "".join(f"- {note}\n" for note in notes)
    (directory / "table.md").write_text(text)
    print(text, end="")


_JVM_VARIABLES = ("JVMFLAGS", "SERVER_JVMFLAGS")
