"""`ringkeeper bench`: what it reports, what it leaves behind, and how it fails."""

import json
import signal
import socket

import pytest

from harness.servers import HOST, wait_until
from programs import PATIENCE, run, running

PREFIX = "ringkeeper-bench-"


@pytest.fixture
def bench(binary, server):
    """The start of a command line for a light load."""
    return [binary, "bench", f"--server={server.address}", "--connections=3", "--warmup=0"]


@pytest.fixture
def _leaves_no_trace(zk):
    """Another run's nodes look just like this run's, and must survive it."""
    decoy = f"/{PREFIX}decoy"
    child = zk.create(f"{decoy}/0000000000", b"theirs", makepath=True)
    before = sorted(zk.get_children("/")), zk.get(child)
    yield
    after = sorted(zk.get_children("/")), zk.get(child)
    zk.delete(decoy, recursive=True)
    assert after == before


def await_run(zk, children):
    """The root of the run in progress, once it has that many children."""

    def roots():
        names = [name for name in zk.get_children("/") if name.startswith(PREFIX)]
        return [f"/{name}" for name in names if zk.exists(f"/{name}").numChildren >= children]

    wait_until(roots, "the run's nodes")
    return roots()[0]


@pytest.mark.usefixtures("_leaves_no_trace")
@pytest.mark.parametrize("workload", ["create", "set", "get", "mix"])
def test_workload_reports_and_cleans_up(bench, workload):
    report = json.loads(run(*bench, f"--workload={workload}", "--duration=0.3", "--json").stdout)

    assert (report["workload"], report["errors"]) == (workload, 0)
    assert report["per_second"] == pytest.approx(report["requests"] / 0.3, abs=0.1)
    latencies = [report["latency_us"][name] for name in ("p50", "p90", "p99", "p99.9", "max")]
    assert latencies == sorted(latencies)


@pytest.mark.usefixtures("_leaves_no_trace")
def test_values_larger_than_a_socket_buffer(bench):
    output = run(*bench, "--value-size=900000", "--nodes=12", "--depth=8", "--duration=0.1").stdout
    assert "requests/s" in output
    assert "p99.9" in output


@pytest.mark.usefixtures("_leaves_no_trace")
def test_value_too_large(bench):
    result = run(*bench, "--value-size=1100000", "--depth=1", check=False)
    assert result.returncode == 1
    assert "value is too large" in result.stdout


@pytest.mark.usefixtures("_leaves_no_trace")
def test_interrupt_cleans_up(bench, zk):
    with running(*bench, "--workload=create", "--depth=1", "--duration=60") as process:
        await_run(zk, children=50)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130


def test_a_strangers_node_under_its_root_is_kept(bench, zk):
    with running(*bench, "--workload=get", "--nodes=20", "--depth=1", "--duration=60") as process:
        root = await_run(zk, children=20)
        zk.create(f"{root}/stranger")
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=PATIENCE)

    assert zk.get_children(root) == ["stranger"]
    zk.delete(root, recursive=True)
    assert process.returncode == 1
    assert f"{root} is left on the server" in output


@pytest.mark.stops_server
def test_server_dies(bench, server, zk):
    with running(*bench, "--nodes=20", "--depth=1", "--duration=60") as process:
        root = await_run(zk, children=20)
        server.kill()
        output, _ = process.communicate(timeout=PATIENCE)

    assert process.returncode == 1
    assert "closed a connection" in output
    assert f"{root} is left on the server" in output


@pytest.mark.parametrize(("listens", "message"), [(False, "refused"), (True, "no answer for")])
def test_port_that_does_not_serve(binary, listens, message):
    with socket.socket() as port:
        port.bind((HOST, 0))
        if listens:
            port.listen()
        address = f"{HOST}:{port.getsockname()[1]}"
        result = run(binary, "bench", f"--server={address}", "--timeout=0.5", check=False)

    assert result.returncode == 1
    assert address in result.stdout
    assert message in result.stdout
