"""Small and odd volumes, and machines that deny things. These need root."""

import contextlib
import os
import resource
import shutil
import signal
import socket
import stat
from pathlib import Path

import pytest

from harness import client, servers
from harness.client import Session
from harness.ensemble import Ensemble
from harness.servers import HOST, wait_until
from harness.volume import Volume
from programs import PATIENCE, SOURCES, run

MIB = 1 << 20
NO_PURGE = {"autopurge.purgeInterval": 0}
WORDS = {"4lw.commands.whitelist": "*"}
PROMETHEUS = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider"


@pytest.fixture(scope="module")
def public_binary(binary, public):
    return shutil.copy(binary, public / "ringkeeper")


def under(launcher, program, directory, settings=None):
    command = [*map(str, launcher), str(program), "serve"]
    return servers.Server("ringkeeper", command, directory, settings)


def as_user(uid, gid=None):
    return ["setpriv", f"--reuid={uid}", f"--regid={gid or uid}", "--clear-groups"]


def in_mounts(script):
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


def create(server, *paths, data=b""):
    session = Session(server.port, patience=PATIENCE)
    for path in paths:
        session.call(client.create(path, data))
    session.close()


def children(server):
    session = Session(server.port, patience=PATIENCE)
    names = set(client.strings(session.call(client.get_children("/"))))
    session.close()
    return names - {"zookeeper"}


def size_of(directory, pattern="*"):
    total = 0
    for file in directory.glob(f"ringkeeper/{pattern}"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def test_restarts_without_purge_take_a_few_mib(binary, tmp_path):
    server = servers.ringkeeper(binary, tmp_path, NO_PURGE)
    for start in range(25):
        with server:
            create(server, f"/{start}")
    with server:
        assert len(children(server)) == 25
    assert size_of(server.data) < 16 * MIB


def test_lone_writes_take_little_once_the_log_has_moved_on(binary, tmp_path):
    server = servers.ringkeeper(binary, tmp_path, NO_PURGE)
    with server:
        create(server, *(f"/{it}" for it in range(3000)))
    with server:
        assert len(children(server)) == 3000
        wait_until(lambda: size_of(server.data, "*.packed") > 3000 * 80, "the log to be packed")
    assert size_of(server.data, "*.packed") < 3000 * 250
    # The rest are spares and files for reuse, whose number does not grow with the writes.
    assert size_of(server.data) < 16 * MIB
    with server:
        assert len(children(server)) == 3000


@pytest.mark.parametrize("settings", [{}, NO_PURGE])
def test_a_volume_of_50_mib_is_enough(binary, tmp_path, stack, settings):
    volume = Volume(tmp_path / "image", tmp_path / "volume", 50 * MIB)
    stack.callback(volume.unmount)
    server = servers.ringkeeper(binary, tmp_path, {"dataDir": volume.path, **settings})
    # Their blocks add up to more than the volume.
    for start in range(5):
        with server:
            create(server, *(f"/{start}-{it}" for it in range(2600)))
    with server:
        assert len(children(server)) == 13_000
    assert "disk is full" not in server.log()


def test_a_membership_outlives_a_configuration_that_cannot_be_replaced(binary, tmp_path):
    def make(directory, settings):
        config = directory / "zoo.cfg"
        # One member's file is a mount of its own, and the others' directories are read-only.
        mount = f"mount -o bind,ro {config} {config}"
        if directory.name != "1":
            data = directory / "data"
            mount = f"mount --bind {data} {data}; mount -o rbind,ro {directory} {directory}"
        return under(in_mounts(mount), binary, directory, settings)

    settings = {"reconfigEnabled": "true", "skipACL": "yes", "standaloneEnabled": "false", **WORDS}
    with Ensemble(make, tmp_path, settings) as ensemble:
        first, second, _ = ensemble.members
        texts = [it.config.read_text() for it in ensemble.members]
        Session(first.port, patience=PATIENCE).call(client.reconfig(leaving="3"))
        for member in (first, second):
            wait_until(lambda it=member: "server.3" not in it.word("conf"), "the reconfig")
        create(first, "/after")
        for member in ensemble.members:
            member.kill()
        for member in (first, second):
            member.launch()
            wait_until(lambda it=member: it.log().count("will serve") == 2, "the start")
        for member in (first, second):
            member.await_serving()
            assert "server.3" not in member.word("conf")
            assert children(member) == {"after"}
        assert [it.config.read_text() for it in ensemble.members] == texts
        assert not list(tmp_path.glob("*/zoo.cfg.*"))
        assert "Mode: " in run(binary, "status", first.config).stdout


def test_each_start_may_have_a_new_user_in_a_shared_directory(public_binary, public):
    home, names = public / "shared", set()
    (home / "data").mkdir(parents=True)
    os.chown(home / "data", 0, 4000)
    (home / "data").chmod(0o2775)
    for uid in (4001, 4002, 4003):
        settings = {"snapCount": 10, "admin.enableServer": "true"}
        server = under(as_user(uid, 4000), public_binary, home, settings)
        with server:
            assert children(server) == names
            new = {f"{uid}-{it}" for it in range(40)}
            create(server, *(f"/{it}" for it in new))
            names |= new
            run(*as_user(uid, 4000), public_binary, "admin", "dump", server.config)
            if uid == 4002:
                server.kill()
    files = list(server.data.glob("**/*"))
    assert [it for it in files if it.stat().st_mode & stat.S_IRWXO] == []
    assert {it.stat().st_gid for it in files} == {4000}
    assert "ERROR" not in server.log()

    run(*as_user(4001, 4000), public_binary, "backup", server.config, "--to", server.data / "b")
    copied = server.data.glob("b/**/*")
    assert [it for it in copied if it.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


def test_a_store_that_root_restores_belongs_to_its_directorys_owner(public_binary, public):
    with servers.ringkeeper(public_binary, public / "source") as source:
        create(source, "/a")
    server = under(as_user(4001), public_binary, public / "restored")
    server.data.mkdir()
    os.chown(server.data, 4001, 4001)
    run(public_binary, "restore", source.config, "--to", server.data)
    with server:
        assert children(server) == {"a"}


def test_locks_work_as_nfs_gives_them(binary, tmp_path):
    library = tmp_path / "nfs_locks.so"
    run("gcc", "-shared", "-fPIC", "-o", library, SOURCES / "nfs_locks.c")
    program = ["env", f"LD_PRELOAD={library}", binary]
    server = under(program[:2], binary, tmp_path, {"admin.enableServer": "true"})
    with server:
        create(server, "/a")
        server.kill()
    with server:
        assert children(server) == {"a"}
        run(*program, "check", server.config)
        run(*program, "admin", "dump", server.config)
        export = [*program, "export", server.config, "--to", tmp_path / "exported"]
        assert run(*export, check=False).returncode == 3
    run(*export)


@pytest.mark.parametrize("io", ["uring", "epoll"])
def test_it_runs_without_sys(binary, tmp_path, io):
    launcher = in_mounts("mount -t tmpfs none /sys")
    with under(launcher, binary, tmp_path, {"ringkeeper.io": io}) as server:
        create(server, "/a")


def test_a_second_server_is_not_pinned_to_the_cpus_of_the_first(binary, tmp_path):
    def pinned_cpus(server):
        masks = [os.sched_getaffinity(int(it)) for it in os.listdir(f"/proc/{server.pid}/task")]
        return {min(mask) for mask in masks if mask != os.sched_getaffinity(0)}

    cores = {"ringkeeper.cores": min(os.sched_getaffinity(0))}
    with (
        servers.ringkeeper(binary, tmp_path / "first", cores) as first,
        servers.ringkeeper(binary, tmp_path / "second") as second,
    ):
        assert pinned_cpus(first) == {cores["ringkeeper.cores"]}
        assert not pinned_cpus(first) & pinned_cpus(second)


def test_writes_go_on_when_no_thread_can_be_started(public_binary, public):
    # The limit counts all of a user's threads, so this test has a user to itself.
    server = under(as_user(4010), public_binary, public / "threads", WORDS)
    server.data.mkdir()
    os.chown(server.data, 4010, 4010)
    with server:
        limit = ["prlimit", f"--pid={server.pid}", "--nproc=1"]
        run(*as_user(4010), *limit)
        create(server, *(f"/{it}" for it in range(600)))
        assert server.mntr("znode_count") > 600
    with server:
        assert len(children(server)) == 600


def test_every_port_at_its_bound_leaves_the_store_its_descriptors(binary, tmp_path, stack):
    def make(directory, settings):
        metrics = {"className": PROMETHEUS, "httpHost": HOST, "httpPort": servers.free_port()}
        own = {f"metricsProvider.{key}": value for key, value in metrics.items()}
        return under(["prlimit", "--nofile=1024"], binary, directory, settings | own)

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    settings = {"maxClientCnxns": 0, "snapCount": 200, "admin.enableServer": "true"}
    settings["nio.sessionlessCnxnTimeout"] = 600_000
    leader, _ = stack.enter_context(Ensemble(make, tmp_path, settings)).roles()
    writer = Session(leader.port, patience=PATIENCE)
    keys = dict(line.split("=") for line in leader.config.read_text().splitlines())
    own = keys[f"server.{(leader.data / 'myid').read_text().strip()}"].split(":")[1:]
    others = [*own, keys["admin.serverPort"], keys["metricsProvider.httpPort"]]
    for port, count in [(leader.port, 1024), *((int(it), 100) for it in others)]:
        for _ in range(count):
            stack.enter_context(socket.create_connection((HOST, port), PATIENCE))
    wait_until(lambda: "no file descriptor is left for clients" in leader.log(), "the cap")
    writer.run([client.set_data("/", bytes(10_000))] * 2000)
    assert list(leader.data.glob("ringkeeper/snapshot.*"))
    assert len(list(Path(f"/proc/{leader.pid}/fd").iterdir())) > 900
    assert "Too many open files" not in leader.log()


def test_sighup_stops_nothing(binary, tmp_path):
    with servers.ringkeeper(binary, tmp_path) as server:
        os.kill(server.pid, signal.SIGHUP)
        create(server, "/a")


def test_check_and_the_log_name_an_overlay_that_skips_syncs(binary, tmp_path):
    parts = {name: tmp_path / name for name in ("lowerdir", "upperdir", "workdir", "data")}
    for part in parts.values():
        part.mkdir()
    data = parts.pop("data")
    options = ",".join(f"{name}={path}" for name, path in parts.items())
    launcher = in_mounts(
        f"rm -rf {tmp_path}/workdir/*; mount -t overlay -o {options},volatile o {data}"
    )
    with under(launcher, binary, tmp_path) as server:
        assert "skips every sync" in server.log()
    checked = run(*launcher, binary, "check", server.config).stdout
    [line] = [it for it in checked.splitlines() if "(overlay)" in it and "O_DIRECT" not in it]
    assert line.startswith("warning")
    assert "skips every sync" in line
