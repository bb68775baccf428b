"""packaging/zkServer.sh, linked into a directory laid out as ZooKeeper's."""

import socket
from pathlib import Path

import pytest

from harness import servers
from programs import run, running
from secured import session


class Home:
    def __init__(self, binary, directory):
        self.directory = directory
        self.server = servers.Server("ringkeeper", [], directory / "conf")
        self.pid_file = self.server.data / "zookeeper_server.pid"
        self.script = directory / "bin/zkServer.sh"
        self.script.parent.mkdir()
        self.script.symlink_to(servers.REPOSITORY / "packaging/zkServer.sh")
        (directory / "bin/ringkeeper").symlink_to(binary.resolve())

    def run(self, *words, code=0):
        result = run("env", "-u", "RINGKEEPER_BIN", self.script, *words, check=False)
        assert result.returncode == code, result.stdout
        return result.stdout

    def log(self):
        [log] = self.directory.glob("logs/zookeeper-*-server-*.out")
        return log


@pytest.fixture
def home(binary, tmp_path):
    home = Home(binary, tmp_path / "with space")
    yield home
    home.run("stop")


def test_start_status_restart_and_stop(home):
    assert "no zookeeper to stop" in home.run("stop")
    assert "probably not running" in home.run("status", code=1)
    assert home.run("start").endswith("Starting zookeeper ... STARTED\n")
    assert home.run("status").endswith("Mode: standalone\n")
    first = home.pid_file.read_text()
    assert f"already running as process {first}" in home.run("start", code=1)

    home.run("restart")
    second = home.pid_file.read_text()
    assert second != first
    assert home.server.mode() == "standalone"

    assert home.run("stop").endswith("STOPPED\n")
    assert home.server.mode() == ""
    assert home.log().read_text().count("sealed the log and stopped") == 2
    assert home.log().stat().st_mode & 0o007 == 0
    assert not home.pid_file.exists()


def test_a_start_that_fails_late_says_so_and_why(home):
    # The server waits two seconds for the port, longer than ZooKeeper's script would look.
    with socket.create_server((servers.HOST, home.server.port)):
        output = home.run("start", code=1)
    assert "FAILED TO START" in output
    assert "cannot listen on" in output
    assert not home.pid_file.exists()


def test_a_stale_pid_file_harms_no_other_process(home):
    home.server.data.mkdir()
    with running("cat") as other:
        home.pid_file.write_text(str(other.pid))
        home.run("stop")
        home.pid_file.write_text(str(other.pid))
        home.run("start")
        assert other.poll() is None


def test_it_stops_the_zookeeper_that_it_replaces(home):
    home.server.data.mkdir()
    main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
    with running("sh", "-c", "echo; read -r _", main) as lookalike:
        lookalike.stdout.readline()
        home.pid_file.write_text(str(lookalike.pid))
        home.run("stop")
        assert lookalike.wait(1) == -15


def test_the_configuration_directory_and_its_files_count(home, tmp_path):
    other = servers.Server("ringkeeper", [], tmp_path / "other")
    directory = other.config.parent
    other.config.rename(directory / "named.cfg")
    (directory / "zookeeper-env.sh").write_text(f"ZOOPIDFILE={tmp_path}/run/pid\n")
    (directory / "java.env").write_text('SERVER_JVMFLAGS="-Xmx1g -Djute.maxbuffer=0"\n')
    start = ["--config", directory, "start", "named.cfg"]
    assert "SERVER_JVMFLAGS: jute.maxbuffer" in home.run(*start, code=1)

    (directory / "java.env").unlink()
    home.run(*start)
    try:
        assert other.mode() == "standalone"
        assert Path(f"/proc/{(tmp_path / 'run/pid').read_text()}").exists()
    finally:
        home.run("--config", directory, "stop", "named.cfg")


def test_without_autocreate_a_missing_volume_stays_missing(home):
    start = ["env", "ZOO_DATADIR_AUTOCREATE_DISABLE=1", home.script, "start"]
    assert "mount its volume" in run(*start, check=False).stdout
    assert not home.server.data.exists()

    home.server.data.mkdir()
    assert "mount its volume" in run(*start, check=False).stdout
    assert not list(home.server.data.iterdir())

    (home.server.data / "version-2").mkdir()
    assert run(*start).stdout.endswith("STARTED\n")


def test_in_the_foreground_it_becomes_the_server(home, binary):
    command = [str(home.script), "start-foreground"]
    with servers.Server("ringkeeper", command, home.directory / "foreground") as server:
        assert Path(f"/proc/{server.pid}/exe").resolve() == binary.resolve()
    assert home.run("version").startswith("ringkeeper ")
    assert " serve " in home.run("print-cmd")
    assert "Usage" in home.run("begin", code=2)


def test_initialize_and_cleanup(home):
    def script(name, *words):
        path = home.script.with_name(name)
        if not path.exists():
            path.symlink_to(servers.REPOSITORY / "packaging" / name)
        return run(path, *words, check=False)

    with home.server.config.open("a") as config:
        config.write("datadir.autocreate=false\ndb.autocreate=false\nsnapCount=2\n")
        config.write("autopurge.purgeInterval=0\n")
    home.run("start", code=1)
    assert script("zkServer-initialize.sh", "--myid=7").returncode == 0
    assert (home.server.data / "myid").read_text() == "7\n"
    home.run("start")

    def snapshots():
        return len(list(home.server.data.glob("ringkeeper/snapshot.[0-9a-f]*")))

    with session(home.server.address) as zk:
        servers.wait_until(lambda: zk.create("/n", sequence=True) and snapshots() > 5, "snapshots")
    home.run("stop")
    assert "has data" in script("zkServer-initialize.sh", "--force").stdout
    assert script("zkCleanup.sh", "-n", "3").returncode == 0
    assert snapshots() == 3
