"""A server with a network, a volume and a wall clock of its own."""

import os
from collections.abc import Mapping
from pathlib import Path

from harness import servers
from harness.client import Session
from harness.servers import Failure, Server
from harness.torture import clients, network
from harness.volume import Volume

TICK_SECONDS = 0.25
SYNC_SECONDS = 2

_SETTINGS = {
    "tickTime": int(TICK_SECONDS * 1000),
    "syncLimit": int(SYNC_SECONDS / TICK_SECONDS),
    "initLimit": 40,
    "cnxTimeout": 1000,
    "maxSessionTimeout": clients.SESSION_MS,
    "maxClientCnxns": 0,
    "4lw.commands.whitelist": "srvr,mntr",
    "reconfigEnabled": "true",
    "standaloneEnabled": "false",
    "skipACL": "yes",
    "preAllocSize": 256,
}
# Rolls, snapshots and purges come every few seconds, so faults land in them.
_RINGKEEPER = {
    "snapCount": 500,
    "ringkeeper.history.sizeLimitInKb": 8192,
    "admin.enableServer": "true",
}
# ZooKeeper purges only at its start, and hourly.
_ZOOKEEPER = {"snapCount": 5000, "autopurge.purgeInterval": 1}
# A segment is never smaller than the largest txn.
_SMALL_TXNS = "-Djute.maxbuffer=65536"
_SMALL_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m"]


class Member(Server):
    def __init__(self, number: int, count: int, binary: Path | None, directory: Path) -> None:
        """It is ZooKeeper if there is no `binary`."""
        self.number = number
        self.is_java = binary is None
        self.clock_offset = 0
        self._clock = Path(f"/run/clock{number}")
        self.set_clock(0)
        network.add(number)
        if binary is None:
            main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
            name, command = "ZooKeeper", servers.java(main, [*_SMALL_JVM, _SMALL_TXNS])
        else:
            name, command = "ringkeeper", [*self._with_clock(), str(binary), "serve", _SMALL_TXNS]
        command = ["setpriv", "--pdeathsig=KILL", *network.launcher(number), *command]
        own: Mapping[str, object] = _ZOOKEEPER if self.is_java else _RINGKEEPER
        lines = {f"server.{n}": _addresses(n) for n in range(1, count + 1)}
        settings = {**_SETTINGS, **own, **lines, "clientPort": 2181}
        super().__init__(name, command, directory, settings, network.host(number))
        self.port, self.address = 2181, f"{self.host}:2181"
        self.volume = Volume(Path(f"/run/image{number}"), self.data)
        with (self.data / "myid").open("w") as file:
            print(number, file=file, flush=True)
            os.fsync(file)

    def __str__(self) -> str:
        return f"{self.number} (Java)" if self.is_java else str(self.number)

    def line(self, role: str = "participant") -> str:
        return f"server.{self.number}={_addresses(self.number, role)}"

    def session(self, patience: float = 3) -> Session:
        return Session(self.port, self.host, timeout_ms=30_000, patience=patience)

    def set_clock(self, offset_seconds: int) -> None:
        """Takes effect within two seconds, and only on ringkeeper."""
        self.clock_offset = offset_seconds
        staged = self._clock.with_suffix(".new")
        staged.write_text(f"{offset_seconds:+}\n")
        staged.replace(self._clock)

    def _with_clock(self) -> list[str]:
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        if library is None:
            raise Failure("this needs libfaketime; run scripts/install-test-tools")
        return [
            "env",
            f"LD_PRELOAD={library}",
            f"FAKETIME_TIMESTAMP_FILE={self._clock}",
            "FAKETIME_CACHE_DURATION=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
            "FAKETIME_DISABLE_SHM=1",
            "NO_FAKE_STAT=1",
        ]


def _addresses(number: int, role: str = "participant") -> str:
    host = network.host(number)
    return f"{host}:2888:3888:{role};{host}:2181"
