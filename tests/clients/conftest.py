"""Starts the server under test.

RINGKEEPER_BIN names the binary. RINGKEEPER_TEST_SUBJECT=zookeeper serves the same tests from
ZooKeeper instead, which shows that they expect only what ZooKeeper does.
"""

import contextlib
import os
import tempfile
import uuid
from pathlib import Path

import pytest
from kazoo.client import KazooClient

from harness import servers
from harness.certificates import Authority
from harness.ensemble import Ensemble
from programs import PATIENCE, QUICK_JVM, SOURCES, run

# Comes after ZOOKEEPER_CLASSPATH, so a Curator there wins. Its manifest names the other jars.
DEBIAN_CURATOR = "/usr/share/java/curator-recipes.jar"
# A short tick lets sessions expire quickly; the high ceiling keeps the others safe under load.
SETTINGS = {"tickTime": 200, "maxSessionTimeout": 60_000, "enforceQuota": "true"}


@pytest.fixture(scope="session")
def binary():
    return Path(os.environ.get("RINGKEEPER_BIN", servers.REPOSITORY / "target/debug/ringkeeper"))


@pytest.fixture(scope="module")
def public():
    """A directory that any user can reach, unlike pytest's."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def new_server(binary, tmp_path_factory):
    def new():
        directory = tmp_path_factory.mktemp("server")
        subject = os.environ.get("RINGKEEPER_TEST_SUBJECT", "ringkeeper")
        if subject == "zookeeper":
            return servers.zookeeper(directory, SETTINGS)
        assert subject == "ringkeeper", "RINGKEEPER_TEST_SUBJECT is ringkeeper or zookeeper"
        return servers.ringkeeper(binary, directory, SETTINGS)

    return new


@pytest.fixture(scope="session")
def shared_server(new_server):
    with new_server() as server:
        yield server


@pytest.fixture(scope="session")
def c_scenarios(tmp_path_factory):
    path = tmp_path_factory.mktemp("c") / "scenarios"
    flags = ["-Wall", "-Wextra", "-DTHREADED", "-pthread"]
    run("gcc", *flags, "-o", path, SOURCES / "scenarios.c", "-lzookeeper_mt")
    return path


@pytest.fixture(scope="session")
def java(tmp_path_factory):
    """Makes the command for a class of the Java sources here."""
    classes = tmp_path_factory.mktemp("java")
    classpath = servers.classpath(DEBIAN_CURATOR, str(classes))
    run("javac", "-cp", classpath, "-d", classes, SOURCES / "Recipes.java", SOURCES / "Latch.java")
    return lambda main: servers.java(main, QUICK_JVM, [DEBIAN_CURATOR, str(classes)])


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def server(request, new_server):
    """The shared server, or one of the test's own if it is marked `stops_server`."""
    if request.node.get_closest_marker("stops_server"):
        with new_server() as own:
            yield own
    else:
        shared = request.getfixturevalue("shared_server")
        yield shared
        print(shared.log_tail())  # pytest shows this only beside a failure.


@pytest.fixture
def connect(server):
    """Opens kazoo sessions, and closes them after the test."""
    clients = []

    def connect(**options):
        retry = {"max_tries": -1, "delay": 0.05, "max_delay": 0.2}
        client = KazooClient(server.address, timeout=PATIENCE, connection_retry=retry, **options)
        clients.append(client)
        client.start(PATIENCE)
        return client

    yield connect
    for client in clients:
        client.stop()
        client.close()


@pytest.fixture
def zk(connect):
    return connect()


@pytest.fixture
def root(zk):
    """An empty node that no other test uses."""
    return zk.create(f"/test-{uuid.uuid4().hex}")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_ensemble(binary, tmp_path, stack):
    """Starts three members. The last has that `role`, may be Java, and may log in `log_path`."""

    def start(role, settings, *, is_java=False, log_path=None):
        def make(directory, common):
            if directory.name != "3":
                return servers.ringkeeper(binary, directory, common)
            if is_java:
                return servers.zookeeper(directory, common, QUICK_JVM)
            own = {"dataLogDir": log_path} if log_path else {}
            return servers.ringkeeper(binary, directory, {**common, **own})

        ensemble = Ensemble(make, tmp_path, settings)
        stack.push(ensemble)
        first, second, third = ensemble.members
        # Of two members with equal logs, the higher id leads.
        for group in ([first, third], [second]) if role == "leader" else ([first, second], [third]):
            for member in group:
                member.launch()
            for member in group:
                member.await_serving()
        assert third.mode() == role
        return ensemble

    return start
