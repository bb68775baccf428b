"""Starts the server under test.

RINGKEEPER_BIN names the binary. RINGKEEPER_TEST_SUBJECT=zookeeper serves the same tests from
ZooKeeper instead, which shows that they expect only what ZooKeeper does.
"""

import os
import uuid
from pathlib import Path

import pytest
from kazoo.client import KazooClient

from harness import servers
from harness.certificates import Authority
from programs import PATIENCE

# A short tick lets sessions expire quickly; the high ceiling keeps the others safe under load.
SETTINGS = {"tickTime": 200, "maxSessionTimeout": 60_000, "enforceQuota": "true"}


@pytest.fixture(scope="session")
def binary():
    return Path(os.environ.get("RINGKEEPER_BIN", servers.REPOSITORY / "target/debug/ringkeeper"))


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
