"""What the manual tells an operator to type."""

import json
import os
import re
import shutil
import time

import pytest

import secured
from harness import client, servers
from harness.client import Session
from harness.servers import HOST, free_port, wait_until
from programs import QUICK_JVM, in_background, running
from tools import Tool, client_of


@pytest.mark.parametrize(
    ("page", "shown"),
    [("README.md", "world\n"), ("docs/client.md", "v2"), ("docs/undo.md", "deleteRecursive")],
)
def test_every_shell_block_of_a_page_runs(binary, tmp_path, page, shown):
    text = (servers.REPOSITORY / page).read_text()
    script = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    (tmp_path / "ringkeeper").symlink_to(binary.resolve())
    with servers.ringkeeper(binary, tmp_path / "conf"):
        path = f"{tmp_path}:{servers.REPOSITORY / 'packaging'}:{os.environ['PATH']}"
        shell = Tool("env", "-C", tmp_path, "bash", "-euo", "pipefail", "-c", PATH=path)
        assert shown in shell.result(script).stdout.decode()


def test_backups_as_files(binary, tmp_path):
    rk = Tool("env", "-C", tmp_path, binary.resolve())
    with servers.ringkeeper(binary, tmp_path / "a", {"4lw.commands.whitelist": "mntr"}) as server:
        Session(server.port).call(client.create("/a", b"1"))
        assert "last_backup_age_ms" not in server.word("mntr")
        (series := tmp_path / "series").mkdir()
        (series / (anothers := "backup-20200101T000000.000Z-0000000000000001.tar")).touch()
        (series / ".unfinished-backup-x").mkdir()
        said = [rk("backup", server.config, "--to", series, "--keep", 2) for _ in range(3)]
        names = [re.search(r"backup-.*tar", it[0])[0] for it in said]
        assert sorted(os.listdir(series)) == [anothers, *names[1:]]
        assert (series / names[2]).stat().st_mode & 0o077 == 0
        assert server.mntr("last_backup_age_ms") < 60_000
        (series / names[1]).rename(future := series / names[1].replace("-20", "-29", 1))
        assert len(rk("backup", server.config, "--to", series, "--keep", 2)) == 1
        assert future.exists()
        assert "never" in rk.error("backup", server.config, "--to", series / names[2], code=3)
        piped = rk.result("backup", server.config, "--to", "-").stdout
    rk("check", series / names[2])
    assert "path=/a" in "".join(rk("inspect", series / names[2]))
    for cut in (len(piped) // 2, len(piped) - 2048):
        rk.error("restore", "-", "--to", "b/data", stdin=piped[:cut], code=3)
    rk("restore", "-", "--to", "b/data", stdin=piped)
    assert sorted(os.listdir(tmp_path)) == ["a", "b", "series"]
    with servers.ringkeeper(binary, tmp_path / "b") as restored:
        assert client_of(binary, restored)("get", "/a") == ["1"]


def test_going_back_to_zookeeper(binary, tmp_path):
    settings = {"dataLogDir": tmp_path / "log"}
    java = servers.zookeeper(tmp_path, settings, QUICK_JVM)
    ours = servers.ringkeeper(binary, tmp_path, settings | {"clientPort": java.port})
    ours.port, ours.address = java.port, java.address
    rk, go_back = client_of(binary, ours), Tool(binary, "go-back", ours.config)
    with java:
        rk("create", "/a")
    with ours:
        rk("create", "/b")
        assert "is running" in go_back.error(code=3)
    # As an interrupted run may leave it.
    (ours.data / "version-2/export.tmp").touch()
    os.chown(ours.data / "ringkeeper", 1, 1)
    assert "as that user" in go_back.error(code=3)
    os.chown(ours.data / "ringkeeper", 0, 0)
    go_back()
    assert sorted(os.listdir(ours.data)) == ["ringkeeper.old", "version-2", "version-2.old"]
    with java:
        rk("create", "/c")
    for directory in (ours.data, tmp_path / "log"):
        shutil.copytree(directory / "ringkeeper.old", directory / "ringkeeper")
    assert "may be newer" in go_back.error(code=3)
    for directory in (ours.data, tmp_path / "log"):
        shutil.rmtree(directory / "ringkeeper")
    with ours:
        assert rk("ls", "/") == ["a", "b", "c", "zookeeper"]


def test_top_works_for_the_servers_user_with_no_whitelist(binary, tmp_path):
    with (
        servers.ringkeeper(binary, tmp_path) as server,
        secured.session(server.address, auth_data=[("digest", "ann:secret")]) as zk,
        running(binary, "top", server.config, "--json", "--interval", 1) as top,
    ):

        def await_row():
            for line in top.stdout:
                busiest = json.loads(line)["busiest"]
                if busiest["paths"] and busiest["paths"][0]["name"] == "/jobs/*":
                    return busiest["clients"][0]

        row, deadline = in_background(await_row), time.monotonic() + 30
        while not row.done() and time.monotonic() < deadline:
            [zk.exists(f"/jobs/{it}") for it in range(100)]
        assert row.result(0)["identities"] == ["digest:ann"]
        assert "not in the whitelist" in server.word("busy")


def test_init_writes_an_ensemble_that_starts(binary, tmp_path, stack):
    init = Tool("env", "-C", tmp_path, binary.resolve(), "init", "--members", ",".join([HOST] * 3))
    init()
    assert "never overwritten" in init.error(code=2)
    ports = {str(base + it): str(free_port()) for base in (2181, 2888, 3888) for it in range(3)}
    for config in tmp_path.glob("member-*/conf/zoo.cfg"):
        config.write_text(re.sub(r"(?<=:)\d{4}", lambda it: ports[it[0]], config.read_text()))
        stack.enter_context(running("env", "-C", config.parents[1], binary.resolve(), "serve"))
    rk = Tool(binary, "client", "--server", f"{HOST}:{ports['2181']}")

    def states():
        with running(*rk.command, "member", "list") as process:
            return sorted(it.split()[1] for it in process.stdout)

    wait_until(lambda: states() == ["follower", "follower", "leader"], "the members", pause=0.1)


def test_a_newcomer_restarts_joins_leads_and_leaves(binary, tmp_path, stack):
    ports = {it: free_port() for it in (1, 2, 3, 4)}
    lines = {
        f"server.{number}": f"{HOST}:{free_port()}:{free_port()};{HOST}:{port}"
        for number, port in ports.items()
    }

    def launch(number):
        listed = dict(list(lines.items())[: max(3, number)])
        settings = {"initLimit": 10, "syncLimit": 5, "reconfigEnabled": "true", **listed}
        member = servers.ringkeeper(
            binary, tmp_path / str(number), {**settings, "clientPort": ports[number]}
        )
        member.port, member.address = ports[number], f"{HOST}:{ports[number]}"
        member.data.mkdir()
        (member.data / "myid").write_text(str(number))
        member.launch()
        stack.callback(member.kill)
        return member

    def as_server(member):
        return Tool(binary, "client", "--as-server", member.config)

    first, second, third = members = [launch(it) for it in (1, 2, 3)]
    for member in members:
        member.await_serving()
    (newcomer := launch(4)).await_serving()
    Tool(binary, "status", newcomer.config)()
    newcomer.stop()
    newcomer.start()
    line = f"server.4={lines['server.4']}"
    assert "NoAuth" in client_of(binary, first).error("member", "add", line)
    as_server(first)("member", "add", line)
    assert [it["id"] for it in as_server(first).json("member", "list")] == [1, 2, 3, 4]
    assert "super user" in client_of(binary, first).error("handover", 4)
    assert as_server(newcomer)("handover", 4) == ["member 4 leads"]
    assert as_server(newcomer)("handover") != ["member 4 leads"]

    as_server(first)("member", "remove", 3)
    third.stop()
    second.stop()
    first.await_serving()
    assert "no quorum" in as_server(first).error("member", "remove", 4)
    newcomer.stop()
    newcomer.start()
    assert "dynamicConfigFile" in newcomer.config.read_text()
