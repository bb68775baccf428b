"""Starts etcd, from Debian's etcd-server, and puts load on it with examples/etcd_load."""

import http.client
import json
import shutil
import subprocess
from pathlib import Path

from harness.load import Json
from harness.servers import HOST, REPOSITORY, Failure, Server, example, free_port

# The flags of `ringkeeper bench` that its load generator has too.
_FLAGS = {"workload", "connections", "depth"}
_WORKLOADS = {"set", "get", "mix"}


class Etcd(Server):
    """One member, with its default settings."""

    def __init__(self, directory: Path) -> None:
        super().__init__("etcd", [], directory)
        clients, peers = f"http://{self.address}", f"http://{HOST}:{free_port()}"
        self._load = example("etcd_load")
        self._command = [
            _program(),
            f"--data-dir={self.data}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        ]

    def mode(self) -> str:
        try:
            return "etcd" if self._get("/health").get("health") == "true" else ""
        except OSError:
            return ""

    def version(self) -> str:
        return str(self._get("/version")["etcdserver"])

    def stop(self) -> None:
        self.kill()

    def run(self, **flags: object) -> Json:
        words = [f"--{name}" + ("" if it is True else f"={it}") for name, it in flags.items()]
        output = subprocess.check_output([self._load, f"--server={self.address}", *words])
        report: Json = json.loads(output)
        return report

    def _get(self, route: str) -> Json:
        connection = http.client.HTTPConnection(self.address, timeout=5)
        connection.request("GET", route)
        answer: Json = json.load(connection.getresponse())
        connection.close()
        return answer


def can_do(flags: dict[str, object]) -> bool:
    return flags.keys() <= _FLAGS and flags["workload"] in _WORKLOADS


def _program() -> str:
    unpacked = REPOSITORY / "target/etcd/usr/bin"
    if program := shutil.which("etcd") or shutil.which("etcd", path=unpacked):
        return program
    raise Failure("there is no etcd; run scripts/install-test-tools")
