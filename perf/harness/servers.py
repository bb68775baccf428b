"""Starts, watches and stops ringkeeper and ZooKeeper, both from the same kind of zoo.cfg."""

import contextlib
import http.client
import os
import random
import shlex
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
HOST = "127.0.0.1"
NAMES = ("ringkeeper", "zookeeper")
DEBIAN_CLASSPATH = "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar"

_ports_given: set[int] = set()


class Failure(Exception):
    """Something that makes the run's result meaningless."""


class Server:
    """A server on this machine, whose data outlives its process."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        directory: Path,
        settings: Mapping[str, object] | None = None,
        host: str = HOST,
    ) -> None:
        self.name = name
        self.host = host
        self.port = free_port()
        self.address = f"{host}:{self.port}"
        self.config = directory / "zoo.cfg"
        self.data = directory / "data"
        self._log = directory / "server.log"
        self._command = [*command, str(self.config)]
        self._process: subprocess.Popen[bytes] | None = None
        directory.mkdir(parents=True, exist_ok=True)
        entries = {
            "dataDir": self.data,
            "clientPortAddress": host,
            "clientPort": self.port,
            "admin.enableServer": "false",
            **(settings or {}),
        }
        if entries["admin.enableServer"] == "true":
            entries = {"admin.serverAddress": host, "admin.serverPort": free_port(), **entries}
        self._admin_address = f"{host}:{entries.get('admin.serverPort')}"
        self._secure_port = entries.get("secureClientPort")
        self.config.write_text("".join(f"{key}={value}\n" for key, value in entries.items()))

    def __enter__(self) -> "Server":
        self.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.stop()
        else:
            self.kill()

    @property
    def pid(self) -> int:
        if self._process is None or self._process.poll() is not None:
            raise self._failure("is not running")
        return self._process.pid

    def exit_status(self) -> int | None:
        """None unless the process has ended without `stop` or `kill`."""
        return None if self._process is None else self._process.poll()

    def start(self) -> None:
        """Returns once the server is serving."""
        self.launch()
        self.await_serving()

    def launch(self) -> None:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def await_serving(self) -> None:
        try:
            wait_until(self._is_serving, f"{self.name} to serve", seconds=120)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Sends SIGTERM, and fails if the server had died or does not end cleanly."""
        if self._process is None:
            return
        self._process.terminate()
        try:
            status = self._process.wait(60)
        except subprocess.TimeoutExpired:
            raise self._failure("ignored SIGTERM") from None
        finally:
            self.kill()
        # A JVM reports the signal that it obeyed.
        if status != (143 if self.name == "ZooKeeper" else 0):
            raise self._failure(f"ended with status {status}")

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def word(self, word: str) -> str:
        """The answer to a four-letter word."""
        with socket.create_connection((self.host, self.port), timeout=5) as connection:
            connection.sendall(word.encode())
            with connection.makefile(encoding="utf-8") as answer:
                return answer.read()

    def admin(self, path: str, method: str = "GET") -> tuple[int, str]:
        """The status and body of the AdminServer's answer. It needs `admin.enableServer`."""
        # Of the routes used here, only those that take POST ask who is calling.
        token = self.data / "ringkeeper/admin.token"
        lines = token.read_text().splitlines() if method == "POST" else []
        headers = dict(line.split(": ", 1) for line in lines)
        connection = http.client.HTTPConnection(self._admin_address, timeout=30)
        with contextlib.closing(connection):
            connection.request(method, path, headers=headers)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    def mode(self) -> str:
        """Empty unless it is serving."""
        return self._srvr_line("Mode")

    def trouble(self) -> str:
        return self._srvr_line("Trouble")

    def mntr(self, name: str) -> int:
        return int(self.word("mntr").partition(f"\nzk_{name}\t")[2].split()[0])

    def version(self) -> str:
        first_line = self.word("srvr").splitlines()[0]
        return first_line.removeprefix("Zookeeper version: ").partition(",")[0]

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def log_tail(self) -> str:
        return "\n".join(self.log().splitlines()[-30:])

    def cpu_seconds(self) -> float:
        """Of all its threads, io_uring's workers included, to the nanosecond."""
        # The clock that clock_getcpuclockid(3) gives for a process.
        return time.clock_gettime(~self.pid << 3 | 2)

    def cpu_seconds_by_thread(self) -> dict[str, float]:
        """By thread name, to the nanosecond."""
        nanos: Counter[str] = Counter()
        for task in Path(f"/proc/{self.pid}/task").iterdir():
            # A thread may end meanwhile.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                name = (task / "comm").read_text().strip()
                nanos[name] += int((task / "schedstat").read_text().split()[0])
        return {name: spent / 1e9 for name, spent in nanos.items()}

    def bytes_written(self) -> int:
        return self._counter("io", "write_bytes")

    def rss_mib(self) -> float:
        return self._counter("status", "VmRSS") / 1024

    def rss_peak_mib(self) -> float:
        """The kernel's high-water mark, which no spike between two samples escapes."""
        return self._counter("status", "VmHWM") / 1024

    def reset_rss_peak(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")

    def _srvr_line(self, label: str) -> str:
        try:
            return self.word("srvr").partition(f"{label}: ")[2].partition("\n")[0]
        except OSError:
            return ""

    def _counter(self, file: str, key: str) -> int:
        text = Path(f"/proc/{self.pid}/{file}").read_text()
        return int(text.partition(f"\n{key}:")[2].split()[0])

    def _is_serving(self) -> bool:
        if self._process is None or self._process.poll() is not None:
            raise self._failure("exited at start")
        if self.name == "ZooKeeper" and self._secure_port is not None:
            # Standalone, it opens this port only after it serves on the plain one.
            return bool(self.mode()) and is_open(self.host, int(str(self._secure_port)))
        return bool(self.mode())

    def _failure(self, what: str) -> Failure:
        return Failure(f"{self.name} {what}. Its log ends:\n{self.log_tail()}")


def ringkeeper(
    binary: Path, directory: Path, settings: Mapping[str, object] | None = None
) -> Server:
    return Server("ringkeeper", [str(binary), "serve"], directory, settings)


def zookeeper(
    directory: Path, settings: Mapping[str, object] | None = None, jvm: Sequence[str] = ()
) -> Server:
    # ringkeeper reads these variables itself, so both servers get the same properties.
    flags = " ".join(os.environ.get(name, "") for name in ("JVMFLAGS", "SERVER_JVMFLAGS"))
    command = java("org.apache.zookeeper.server.quorum.QuorumPeerMain", [*jvm, *shlex.split(flags)])
    return Server("ZooKeeper", command, directory, settings)


def by_name(name: str, settings: Mapping[str, object]) -> Callable[[Path], Server]:
    """Makes servers of one of the `NAMES`, each in the directory that it is given."""
    if name == "zookeeper":
        return lambda directory: zookeeper(directory, settings)
    binary = ringkeeper_binary()
    return lambda directory: ringkeeper(binary, directory, settings)


def java(main: str, flags: Sequence[str] = (), jars: Sequence[str] = ()) -> list[str]:
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", quiet, *flags, "-cp", classpath(*jars), main]


def classpath(*jars: str) -> str:
    """ZooKeeper's classes, then `jars`."""
    return ":".join([os.environ.get("ZOOKEEPER_CLASSPATH") or DEBIAN_CLASSPATH, *jars])


def ringkeeper_binary() -> Path:
    """RINGKEEPER_BIN where that is set, and otherwise a fresh release build."""
    if named := os.environ.get("RINGKEEPER_BIN"):
        return Path(named).resolve()
    return build_release() / "ringkeeper"


def example(name: str) -> Path:
    """The one built with RINGKEEPER_BIN where that is set, and otherwise a fresh release build."""
    named = os.environ.get("RINGKEEPER_BIN")
    directory = Path(named).resolve().parent if named else build_release(f"--example={name}")
    if not (program := directory / "examples" / name).exists():
        raise Failure(f"there is no {program}; build it with `cargo build --example {name}`")
    return program


def build_release(*targets: str) -> Path:
    """Returns the directory of the binaries."""
    command = ["cargo", "build", "--release", "--locked", *targets]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    return REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "release"


def free_port() -> int:
    """A port below the ephemeral range, so that no client takes it while its server restarts."""
    # Two runs at once need ranges of their own.
    first = int(os.environ.get("RINGKEEPER_TEST_FIRST_PORT", "20000"))
    for port in random.sample(range(first, first + 6000), 100):
        # An ensemble's ports are all chosen before any is bound.
        if port in _ports_given:
            continue
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
            _ports_given.add(port)
            return port
    raise Failure("found no free port on loopback")


def is_open(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def settle(servers: Sequence[Server]) -> None:
    """Waits out snapshots, garbage collection and write-back, which would tax the next turn."""

    def is_quiet() -> bool:
        os.sync()
        before = [(server.cpu_seconds(), server.bytes_written()) for server in servers]
        time.sleep(0.25)
        # However idle it is, a JVM takes a tick now and then, and dirties a page of statistics.
        return all(
            server.cpu_seconds() - cpu < 0.015 and server.bytes_written() - written <= 64 * 1024
            for server, (cpu, written) in zip(servers, before, strict=True)
        )

    wait_until(is_quiet, "the servers to fall idle", seconds=300)


def wait_until(
    condition: Callable[[], object], what: str, seconds: float = 30, pause: float = 0.01
) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"waited {seconds:g} s for {what}")
        time.sleep(pause)
