"""Runs `ringkeeper bench`. Flags are keywords, and any error reply raises."""

import contextlib
import json
import signal
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness.servers import Failure, Server, wait_until

Json = dict[str, Any]

# Lets `ringkeeper bench` read mntr, and open more than 60 connections. Neither affects speed.
SETTINGS = {"4lw.commands.whitelist": "srvr,mntr", "maxClientCnxns": 0}
# For a run that ends by --requests or by an interrupt. It is still a bound.
UNTIL_STOPPED = 900
_INTERRUPTED = 130


class Running:
    """A run that goes on beside the script."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process

    def wait_until(self, condition: Callable[[], object], what: str, pause: float = 0.05) -> None:
        def holds() -> object:
            if self._process.poll() is not None:
                raise Failure(f"the load ended before {what}")
            return condition()

        wait_until(holds, what, UNTIL_STOPPED, pause)

    def interrupt(self) -> Json:
        self._process.send_signal(signal.SIGINT)
        return self.report(_INTERRUPTED)

    def report(self, status: int = 0) -> Json:
        """Returns only when the run has removed its nodes."""
        output, _ = self._process.communicate()
        if self._process.returncode != status:
            raise Failure(f"`ringkeeper bench` ended with status {self._process.returncode}")
        report: Json = json.loads(output)
        if report.get("errors"):
            raise Failure(f"the server answered with errors: {report['error_codes']}")
        return report


class Load:
    def __init__(self, binary: Path) -> None:
        self.binary = binary

    def run(self, address: str, **flags: object) -> Json:
        with self.start(address, **flags) as running:
            return running.report()

    def start(self, address: str, **flags: object) -> contextlib.AbstractContextManager[Running]:
        return self._start([], {"server": address, **flags})

    def disk(self, directory: Path, **flags: object) -> Json:
        with self._start(["disk", str(directory)], flags) as running:
            return running.report()

    def fill(self, server: Server, znodes: int) -> Json:
        """Adds znodes of 100 bytes under one parent, and leaves them."""
        flags = {"requests": znodes, "duration": UNTIL_STOPPED, "keep": True}
        report = self.run(server.address, workload="create", **flags)
        if report["requests"] != znodes:
            raise Failure(f"{server.name} took only {report['requests']:,} znodes in time")
        return report

    @contextlib.contextmanager
    def _start(self, words: list[str], flags: dict[str, object]) -> Iterator[Running]:
        for name, value in flags.items():
            words.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
        command = [str(self.binary), "bench", *words, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                yield Running(process)
            finally:
                process.kill()
