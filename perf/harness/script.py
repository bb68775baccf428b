"""The frame of a measuring script: flags, scratch space, progress, tables and failure."""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from harness import machine
from harness.servers import REPOSITORY, Failure

_ENVIRONMENT = """\
environment:
  ZOOKEEPER_CLASSPATH  ZooKeeper's jars (default: Debian's; scripts/zookeeper-classpath has 3.9.5)
  RINGKEEPER_BIN       a binary to measure (default: a fresh release build)
"""


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        description=description,
        epilog=_ENVIRONMENT,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    flags.add_argument(
        "--dir",
        type=Path,
        default=REPOSITORY / "target/perf",
        help="where the servers keep their data during the run (default: target/perf)",
    )
    return flags


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def positive_seconds(text: str) -> float:
    if not 0 < float(text) < 86_400:
        raise argparse.ArgumentTypeError("must be more than 0, and less than a day")
    return float(text)


def need_packages(*names: str) -> None:
    """Starts the script again in target/venv, if this Python lacks any of them."""
    if all(map(importlib.util.find_spec, names)):
        return
    venv = REPOSITORY / "target/venv"
    if venv.exists() and venv.resolve() != Path(sys.prefix).resolve():
        os.execv(venv / "bin/python", [str(venv / "bin/python"), *sys.argv])
    raise Failure(f"this needs {' and '.join(names)}; run scripts/install-test-tools")


@contextlib.contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    if machine.file_system(parent) == "tmpfs":
        progress(f"warning: {parent} is in memory, where a sync costs nothing; see --dir")
    with tempfile.TemporaryDirectory(dir=parent.resolve()) as directory:
        yield Path(directory)


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(table(header, rows))


def figure(value: float) -> str:
    """At least three digits."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown, with labels in the first column and figures in the rest."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
    text = []
    for label, *figures in lines:
        cells = [label.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        text.append(f"| {' | '.join(cells)} |")
    return "\n".join(text)


def run(main: Callable[[], None]) -> None:
    # Unwinding is what stops the servers and removes their data.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (Failure, OSError, subprocess.SubprocessError) as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
