"""`ringkeeper bench` and the scripts around it: what they report, leave behind, and fail with."""

import json
import os
import signal
import socket
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from kazoo.security import make_digest_acl

from harness import client, floor, hdr, load, servers
from harness.ensemble import Ensemble
from harness.servers import HOST, wait_until
from programs import PATIENCE, run, running

PREFIX = "ringkeeper-bench-"
WORKLOADS = ["app", "create", "set", "get", "list", "multi", "mix", "watch", "churn"]
PERCENTILES = ["p50", "p90", "p99", "p99.9", "p99.99", "max"]


@pytest.fixture
def bench(binary, server):
    """The start of a command line for a light load."""
    return [binary, "bench", f"--server={server.address}", "--connections=3", "--warmup=0"]


@pytest.fixture
def counted(binary, server):
    """Runs a number of requests, however long they take, and returns the report."""

    def counted(requests, *flags, address=server.address):
        limits = [f"--requests={requests}", f"--duration={PATIENCE}", "--connections=4"]
        command = [binary, "bench", f"--server={address}", *limits, "--json", *flags]
        return json.loads(run(*command).stdout)

    return counted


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
@pytest.mark.parametrize("pace", [[], ["--rate=2000", "--threads=2"]], ids=["closed", "fixed"])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_workload_reports_and_cleans_up(counted, workload, pace):
    report = counted(21, f"--workload={workload}", "--nodes=50", *pace)

    # Each watched write brings an event to every connection of its thread.
    expected = 21 * 4 // report["threads"] if workload == "watch" else 21
    assert (report["workload"], report["requests"], report["errors"]) == (workload, expected, 0)
    assert report["per_second"] == pytest.approx(expected / report["seconds"])
    assert sum(interval["requests"] for interval in report["intervals"]) == expected
    latencies = [report["latency_us"][name] for name in PERCENTILES]
    assert latencies == sorted(latencies)
    assert (report["last_event_us"] is not None) == (workload == "watch")


@pytest.mark.parametrize(
    ("workload", "children", "sets"), [("create", 30, 0), ("set", 7, 30), ("multi", 7, 90)]
)
def test_the_server_did_what_is_reported(counted, zk, workload, children, sets):
    flags = [f"--workload={workload}", "--nodes=7", "--multi-size=3", "--threads=3", "--keep"]
    root = counted(30, *flags, "--value-size=11")["root"]

    stats = [zk.exists(f"{root}/{name}") for name in zk.get_children(root)]
    zk.delete(root, recursive=True)
    assert [stat.dataLength for stat in stats] == [11] * children
    assert sum(stat.version for stat in stats) == sets


@pytest.mark.usefixtures("_leaves_no_trace")
def test_app_with_every_option_under_a_guarded_root(counted, zk, tmp_path):
    credentials = tmp_path / "auth"
    credentials.write_text("digest:bench:secret\n")
    zk.create("/guarded", acl=[make_digest_acl("bench", "secret", all=True)])
    options = ["--watches", "--acl", "--sequential", "--ephemeral", f"--auth=@{credentials}"]
    report = counted(5000, "--workload=app", "--nodes=900", "--root=/guarded", *options)

    assert (report["requests"], report["errors"]) == (5000, 0)
    assert report["root"].startswith(f"/guarded/{PREFIX}")
    zk.delete("/guarded")


def test_a_run_reuses_the_tree_that_another_has_kept(counted, zk):
    def leaves(path):
        children = zk.get_children(path)
        return [it for child in children for it in leaves(f"{path}/{child}")] or [path]

    flags = ["--workload=app", "--nodes=800"]
    root = counted(1, *flags, "--keep")["root"]
    before = sorted(leaves(root))
    report = counted(3000, *flags, f"--reuse={root}")

    assert (report["root"], report["requests"], report["errors"]) == (root, 3000, 0)
    assert sorted(leaves(root)) == before
    assert sum(6 <= path.count("/") <= 8 for path in before) == 800
    zk.delete(root, recursive=True)


def test_the_plot_has_throughput_and_latency(bench, tmp_path):
    run(*bench, "--duration=0.3", "--interval=100ms", f"--plot={tmp_path}/run.svg")

    svg = ElementTree.parse(tmp_path / "run.svg")
    labels = {it.text.strip() for it in svg.iterfind(".//{*}text")}
    assert {"requests a second", "latency, µs", "p50", "p99"} <= labels


@pytest.mark.parametrize("pace", [[], ["--rate=2000"]], ids=["closed", "fixed"])
def test_a_run_rides_through_a_lost_member_and_reports_the_gap(binary, tmp_path, pace):
    def make(directory, settings):
        return servers.ringkeeper(binary, directory, settings)

    with Ensemble(make, tmp_path, load.SETTINGS) as ensemble:
        leader, (follower, _) = ensemble.roles()
        znodes = follower.mntr("znode_count")
        flags = ["--workload=app", "--nodes=100", "--depth=4", "--duration=60", "--warmup=0"]
        command = [binary, "bench", f"--server={ensemble.address}", "--json", *flags, *pace]

        def await_requests():
            count = follower.mntr("packets_received")
            wait_until(lambda: follower.mntr("packets_received") > count + 1500, "more requests")

        with running(*command) as process:
            await_requests()
            leader.kill()
            wait_until(follower.mode, "a new leader")
            await_requests()
            process.send_signal(signal.SIGINT)
            output, _ = process.communicate(timeout=PATIENCE)
        wait_until(lambda: follower.mntr("znode_count") == znodes, "the run's nodes to go")

    report = json.loads(output)
    assert report["gap_ms"] > 0
    assert report["error_codes"].keys() <= {"-4"}


def test_intervals_cover_the_run_and_match_the_hdr_log(bench, tmp_path):
    flags = ["--duration=0.5", "--interval=200ms", "--threads=2", f"--hdr-log={tmp_path}/log"]
    report = json.loads(run(*bench, *flags, "--json").stdout)

    intervals = report["intervals"]
    assert [(it["start"], it["seconds"]) for it in intervals] == [(0, 0.2), (0.2, 0.2), (0.4, 0.1)]
    logged = [hdr.micros(histogram, 100) for histogram in hdr.read(tmp_path / "log")[1]]
    assert logged == [interval["max_us"] for interval in intervals]


def test_fsync_figures_are_those_of_the_run(counted, binary, tmp_path):
    with servers.ringkeeper(binary, tmp_path, load.SETTINGS) as server:
        flags = ["--workload=set", "--nodes=200"]
        counted(500, *flags, address=server.address)
        command = [binary, "bench", f"--server={server.address}", *flags, "--json"]
        report = json.loads(run(*command, "--connections=1", "--requests=1").stdout)

    (log,) = report["logs"]
    assert (log["fsyncs"], log["batch_mean"], log["batch_txns"]["max"]) == (1, 1, 1)
    assert log["fsync_us"]["p50"] == log["fsync_us"]["max"]


@pytest.mark.parametrize("workload", ["get", "multi"])
def test_errors_are_counted(bench, zk, workload):
    flags = [f"--workload={workload}", "--nodes=1", "--depth=1", "--duration=60", "--json"]
    with running(*bench, *flags) as process:
        root = await_run(zk, children=1)
        zk.delete(f"{root}/0000000000")

        def received():
            return int(zk.command(b"srvr").partition("Received: ")[2].split()[0])

        count = received()
        wait_until(lambda: received() > count + 1000, "more requests", pause=0.1)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=PATIENCE)

    report = json.loads(output.splitlines()[0])
    assert report["errors"] > 0
    assert report["error_codes"] == {"-101": report["errors"]}


def test_a_rate_out_of_reach_is_owned_up_to(bench):
    flags = ["--workload=set", "--depth=1", "--rate=10000000", "--duration=0.1", "--nodes=1"]
    report = json.loads(run(*bench, *flags, "--json").stdout)

    assert report["unsent"] > 0
    assert report["unsent"] + report["requests"] <= 1_000_000
    # Most were due a second or more before the run gave up on them.
    assert report["latency_us"]["p50"] >= 1e6


def test_an_ensemble_gets_load_on_every_member(counted, binary, tmp_path):
    def make(directory, settings):
        return servers.ringkeeper(binary, directory, settings)

    with Ensemble(make, tmp_path, load.SETTINGS) as ensemble:
        report = counted(4000, "--workload=get", "--rate=20000", address=ensemble.address)
        received = [member.mntr("packets_received") for member in ensemble.members]

    assert (report["requests"], len(report["logs"])) == (4000, 3)
    assert min(received) >= 32


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--threads=4", "each thread needs a connection"),
        ("--plot=/", "give --plot another file"),
        ("--auth=secret", "write SCHEME:CREDENTIALS"),
        ("--auth=nonsense:a", "cannot log in with --auth"),
        ("--root=/absent", "cannot create a node under --root: NoNode"),
        ("--reuse=/app", "that a run with --keep has printed"),
        ("--sequential", "for --workload app"),
        ("--hdr-log=/", "give --hdr-log another file"),
        ("--value-size=1000000000", "lower one of them"),
        ("--interval=1ms", "at least 10ms"),
    ],
)
def test_bad_flags(bench, flag, message):
    result = run(*bench, flag, check=False)
    assert result.returncode != 0
    assert message in result.stdout


def test_disk_measures_each_line_and_leaves_the_directory_alone(binary, tmp_path):
    (tmp_path / "theirs").write_text("kept")
    flags = ["--sizes=3,1024", "--depths=1,4", "--duration=200ms", "--json"]
    lines = json.loads(run(binary, "bench", "disk", tmp_path, *flags).stdout)["lines"]

    assert [(line["bytes"], line["depth"], line["method"]) for line in lines] == [
        (size, depth, method)
        for size in (4096, 1 << 20)
        for depth in (1, 4)
        for method in ("log", "buffered")
    ]
    assert all(line["writes"] > 0 and line["latency_us"]["p50"] > 0 for line in lines)
    assert os.listdir(tmp_path) == ["theirs"]


def test_disk_cleans_up_when_interrupted(binary, tmp_path):
    with running(binary, "bench", "disk", tmp_path, "--sizes=1024", "--duration=10m") as process:
        # A fourth segment is the first one recycled.
        wait_until(lambda: list(tmp_path.glob("*/*/log.[!1-3]")), "the log to wrap", 4 * PATIENCE)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    assert os.listdir(tmp_path) == []


def test_disk_without_a_directory(binary, tmp_path):
    result = run(binary, "bench", "disk", tmp_path / "absent", check=False)
    assert result.returncode == 1
    assert "name one that exists" in result.stdout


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
    with running(*bench, "--nodes=20", "--depth=1", "--duration=60", "--timeout=1") as process:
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


@pytest.mark.parametrize("way", floor.WAYS)
def test_the_floor_logs_a_write_before_it_answers(counted, binary, tmp_path, way):
    with floor.Floor(binary.parent / "examples/floor", tmp_path, way) as server:
        descriptors = Path(f"/proc/{server.pid}/fd").iterdir()
        (log,) = (fd.name for fd in descriptors if os.path.realpath(fd) == str(tmp_path / "log"))
        info = Path(f"/proc/{server.pid}/fdinfo/{log}").read_text()
        flags = int(info.partition("flags:")[2].split()[0], 8)
        assert flags & (os.O_DIRECT | os.O_SYNC) == os.O_DIRECT | os.O_DSYNC

        session = client.Session(server.port)
        session.call(client.create("/node", b"marker"))
        assert b"marker" in (tmp_path / "log").read_bytes()
        assert b"marker" in session.call(client.get_data("/node"))
        session.close()
        # The load generator fails on a read that overtakes a write.
        assert counted(5000, "--value-size=3000", address=server.address)["requests"] == 5000


@pytest.mark.parametrize(
    ("script", "row", "flags", "label"),
    [
        ("compare", "many-writers", ["--rounds=1", "--warmup=0.5", "--seconds=0.2"], "etcd 3."),
        ("compare", "memory", ["--divide=1000"], "resident memory"),
        ("growth", "watches", ["--divide=100"], "write to last event"),
    ],
)
def test_a_script_saves_a_row_and_redraws_it(binary, tmp_path, script, row, flags, label):
    results = tmp_path / "results"
    command = [sys.executable, servers.REPOSITORY / "perf" / script, f"--results={results}"]
    small = [f"--dir={tmp_path}", f"--rows={row}", "--seconds=1", *flags]
    run("env", f"RINGKEEPER_BIN={binary}", *command, *small)
    made = {path.name: path.read_bytes() for path in results.iterdir()}
    assert label in made["table.md"].decode()

    for name in made.keys() - {f"{row}.json"}:
        (results / name).unlink()
    run(*command, "--redraw")
    assert {path.name: path.read_bytes() for path in results.iterdir()} == made
