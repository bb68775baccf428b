"""ClickHouse as a client of the servers under test. It is a library, run in its own process."""

import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.servers import Failure, Server

# It must contact nothing but the servers that it is given.
_CONFIG = """<clickhouse>
<zookeeper>{zookeeper}</zookeeper>
<keeper_map_path_prefix>/maps</keeper_map_path_prefix>
<allow_experimental_transactions>{transactions}</allow_experimental_transactions>
<send_crash_reports><enabled>false</enabled></send_crash_reports>
<s3><use_environment_credentials>false</use_environment_credentials></s3>
</clickhouse>"""
_REQUESTS = "SELECT sum(value) FROM system.events WHERE event = 'ZooKeeperTransactions'"
KEEPER_MAP = "CREATE TABLE map (k UInt64, v String) ENGINE = KeeperMap('/map') PRIMARY KEY k"


@dataclass
class Result:
    text: str
    requests: int
    seconds: float


class ClickHouse:
    def __init__(
        self,
        directory: Path,
        members: Sequence[Server],
        settings: Mapping[str, object] | None = None,
        *,
        transactions: bool = False,
    ) -> None:
        """`settings` go in the `zookeeper` section."""
        lines = [f"<node><host>{it.host}</host><port>{it.port}</port></node>" for it in members]
        lines += [f"<{key}>{value}</{key}>" for key, value in (settings or {}).items()]
        directory.mkdir()
        config = directory / "config.xml"
        config.write_text(_CONFIG.format(zookeeper="".join(lines), transactions=int(transactions)))
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, f"{directory}/db?config-file={config}"],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> "ClickHouse":
        return self

    def __exit__(self, *_: object) -> None:
        # A read-only table can hang a clean exit.
        self._process.kill()
        self._process.communicate()

    def run(self, query: str) -> str:
        assert self._process.stdout is not None
        print(query, file=self._process.stdin, flush=True)
        is_done, text = json.loads(self._process.stdout.readline())
        if not is_done:
            raise Failure(text)
        return str(text)

    def measure(self, query: str) -> Result:
        before, start = int(self.run(_REQUESTS)), time.monotonic()
        text, seconds = self.run(query), time.monotonic() - start
        return Result(text, int(self.run(_REQUESTS)) - before, seconds)


def _serve(path: str) -> None:
    session = importlib.import_module("chdb.session").Session(path)
    for query in sys.stdin:
        try:
            answer = True, str(session.query(query)).strip()
        except RuntimeError as error:
            answer = False, str(error)
        print(json.dumps(answer), flush=True)
    os._exit(0)


if __name__ == "__main__":
    _serve(sys.argv[1])
