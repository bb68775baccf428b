"""The servers that rows are measured on, and the taking of turns."""

import argparse
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from harness import floor, load, machine, script, servers
from harness.ensemble import Ensemble
from harness.etcd import Etcd
from harness.load import Json, Load
from harness.servers import Failure, Server

Subject = TypeVar("Subject", bound=Server | Ensemble)

ZNODES = 1_000_000
APP_ZNODES = 200_000


class Lab:
    """Starts servers when a row first asks for them. Leaving it stops them."""

    def __init__(self, flags: argparse.Namespace, binary: Path) -> None:
        self.rounds: int = flags.rounds
        # For turns that take most of a minute.
        self.long_rounds = (self.rounds + 1) // 2
        self.seconds: float = flags.seconds
        self.warmup: float = flags.warmup
        self.divide: int = flags.divide
        self.znodes = max(1, ZNODES // self.divide)
        self.load = Load(binary)
        self.notes: list[str] = []
        self._running: list[Server] = []
        self._kept: dict[tuple[str, object], str] = {}
        self._stack = contextlib.ExitStack()
        self.directory = self._stack.enter_context(script.scratch(flags.dir))
        self._makers: list[Callable[[Path, Mapping[str, object]], Server]] = [
            functools.partial(servers.ringkeeper, binary),
            servers.zookeeper,
        ]

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._stack:
            if error_type is Failure:
                for server in self._running:
                    script.progress(f"The log of {server.name} ends:\n{server.log_tail()}")

    @functools.cached_property
    def pair(self) -> list[Server]:
        """ringkeeper and ZooKeeper, standalone and warm."""
        pair = self._start_pair()
        for server in pair:
            self.warm(server)
        return pair

    @functools.cached_property
    def large_pair(self) -> list[Server]:
        """Both with a million znodes."""
        pair = self._start_pair()
        for server in pair:
            script.progress(f"filling {server.name}")
            self.load.fill(server, self.znodes)
        return pair

    @functools.cached_property
    def floors(self) -> list[floor.Floor]:
        binary = servers.example("floor")
        floors = [
            floor.Floor(binary, self.directory / f"floor-{number}", way)
            for number, way in enumerate(floor.WAYS)
        ]
        for server in floors:
            self._start(server)
        return floors

    @functools.cached_property
    def etcd(self) -> Etcd:
        server = Etcd(self.directory / "etcd")
        self._start(server)
        server.run(workload="set", fill=True, duration=0)
        return server

    @functools.cached_property
    def ensembles(self) -> list[Ensemble]:
        ensembles = [
            self._stack.enter_context(Ensemble(make, self.directory / f"three-{n}", load.SETTINGS))
            for n, make in enumerate(self._makers)
        ]
        self._running += [member for ensemble in ensembles for member in ensemble.members]
        self._note_versions(*(ensemble.members[0] for ensemble in ensembles))
        for ensemble in ensembles:
            self.warm(ensemble)
        return ensembles

    def run(self, subject: Server | Ensemble, flags: Mapping[str, object], **more: object) -> Json:
        """One load with no warm-up, on nodes that were made before it and that stay."""
        if isinstance(subject, Etcd):
            return subject.run(**flags, duration=more["duration"])
        shape: dict[str, object] = {"workload": "get"}
        if flags["workload"] == "app":
            shape = {"workload": "app", "nodes": max(1, APP_ZNODES // self.divide)}
        key = (subject.address, shape["workload"])
        if key not in self._kept:
            self._kept[key] = self.load.run(subject.address, **shape, requests=1, keep=True)["root"]
        reuse = {"reuse": self._kept[key], "warmup": 0}
        return self.load.run(subject.address, **{**shape, **flags, **reuse, **more})

    def warm(self, subject: Server | Ensemble) -> None:
        """Only a JVM needs long."""
        script.progress(f"warming {subject.name}")
        seconds = self.warmup if subject.name == "ZooKeeper" else self.warmup / 10
        self.load.run(subject.address, workload="mix", reads=50, warmup=0, duration=seconds)

    def settle(self) -> None:
        servers.settle(self._running)

    def alternate(self, subjects: Sequence[Subject], rounds: int) -> Iterator[Subject]:
        """Each subject once a round, on a quiet machine. They take turns to go first."""
        for number in range(rounds):
            first = number % len(subjects)
            for subject in [*subjects[first:], *subjects[:first]]:
                self.settle()
                yield subject

    def take_turns(
        self, subjects: Sequence[Subject], rounds: int, turn: Callable[[Subject], Json]
    ) -> Json:
        """`turn` returns its result under "figure", beside any detail."""
        turns: dict[str, list[Json]] = {subject.name: [] for subject in subjects}
        for subject in self.alternate(subjects, rounds):
            steal = machine.Steal()
            result = turn(subject) | {"steal": steal.share()}
            turns[subject.name].append(result)
            figure = script.figure(result["figure"])
            script.progress(f"{subject.name:>10} {figure:>10}, steal {result['steal']:.1%}")
        return {"turns": turns, "notes": list(self.notes)}

    def _start_pair(self) -> list[Server]:
        pair = [make(self.directory / str(n), load.SETTINGS) for n, make in enumerate(self._makers)]
        for server in pair:
            self._start(server)
        self._note_versions(*pair)
        return pair

    def _start(self, server: Server) -> None:
        self._stack.callback(server.kill)
        server.start()
        self._running.append(server)

    def _note_versions(self, ours: Server, theirs: Server) -> None:
        self.notes = [
            f"ringkeeper {ours.version().rpartition('ringkeeper-')[2]}; "
            f"ZooKeeper {theirs.version().partition('-')[0]} on {machine.java_version()}"
        ]
