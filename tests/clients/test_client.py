"""`ringkeeper client`, against ringkeeper and against ZooKeeper."""

import uuid

import pytest
from kazoo.security import make_acl, make_digest_acl

import secured
from harness import client, servers
from harness.servers import wait_until
from programs import QUICK_JVM, in_background, running
from tools import Tool, client_of, in_terminal

SETTINGS = {"4lw.commands.whitelist": "*", "extendedTypesEnabled": "true"}
BINARY = bytes(range(256))


@pytest.fixture(scope="module", params=servers.NAMES)
def server(request, binary, tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    if request.param == "zookeeper":
        server = servers.zookeeper(directory, SETTINGS, QUICK_JVM)
    else:
        server = servers.ringkeeper(binary, directory, SETTINGS)
    with server:
        yield server


@pytest.fixture
def rk(binary, server, root):
    """It has `root` as its chroot."""
    return Tool(binary, "client", "--server", f"{servers.HOST}:1,{server.address}{root}")


def test_one_znode_is_made_read_changed_and_deleted(rk, zk, root):
    assert rk("create", "-p", "/a/b", "one") == ["Created /a/b"]
    assert rk("create", "-s", "/a/q-") == ["Created /a/q-0000000001"]
    assert rk("ls", "/a") == ["b", "q-0000000001"]
    assert rk("tree", "/") == ["/", "└── a", "    ├── b", "    └── q-0000000001"]
    rk("set", "/a/b", "--file", "-", "-v", 0, stdin=BINARY)
    assert rk.result("get", "/a/b").stdout == zk.get(f"{root}/a/b")[0] == BINARY
    assert rk.json("get", "/a/b")[0]["stat"]["dataVersion"] == 1
    assert "dataLength = 256" in rk("stat", "/a/b")
    rk("acl", "/a/b", "world:anyone:ra,ip:10.0.0.0/8:w")
    assert rk("acl", "/a/b") == ["world:anyone:ra", "ip:10.0.0.0/8:w"]
    assert "NoAuth" in rk.error("set", "/a/b", "x")
    assert "NotEmpty" in rk.error("rm", "/a")
    assert "NoNode" in rk.error("get", "/none", code=4)
    assert "NoNode" in rk.error("rm", "-r", "/none", code=4)
    for path in ("/a/", "", "/a//b"):
        assert "a name is missing" in rk.error("rm", "-r", path, code=2)
    assert "everything" in rk.error("rm", "-r", "/", code=2)
    assert rk("rm", "--recursive", "/a") == ["deleted 3 znodes"]


def test_no_server_is_status_5(binary):
    assert "no server" in Tool(binary, "client", "--server", "127.0.0.1:1").error("ls", code=5)


def test_searches(rk, zk, root):
    zk.create(f"{root}/jobs/old.txt", b"a needle", makepath=True)
    zk.create(f"{root}/jobs/lease", b"12", ephemeral=True)
    assert rk("find", "--name", "*.txt") == rk("find", "--data", "ne+dle") == ["/jobs/old.txt"]
    assert rk("find", "--owner", hex(zk.client_id[0])) == ["/jobs/lease"]
    assert (rk("find", "--older", "1h"), len(rk("find", "--newer", "1h"))) == ([], 4)
    assert rk.json("du")[0] == {"path": "/jobs", "znodes": 3, "bytes": 10}
    zk.create(f"{root}/closed", acl=[make_acl("world", "anyone", admin=True)])
    assert rk("ls", "-R", code=1) == ["/", "/jobs", "/jobs/lease", "/jobs/old.txt"]
    zk.delete(f"{root}/closed")


def test_a_large_subtree_is_dumped_loaded_copied_and_compared(binary, server, zk, root, tmp_path):
    rk, session = client_of(binary, server), client.Session(server.port)
    paths = [f"{root}/a", *(f"{root}/a/{number}" for number in range(11))]
    paths += [f"{parent}/{number}" for parent in paths[1:] for number in range(1000)]
    session.run(client.create(path, path.encode()) for path in paths)
    zk.create(f"{root}/a/binary", BINARY, acl=[make_acl("world", "anyone", read=True)])
    zk.create(f"{root}/a/lease", ephemeral=True)
    for _ in range(3):
        zk.delete(zk.create(f"{root}/a/0/0/q-", sequence=True))
    (dump := tmp_path / "dump").write_bytes(rk.result("dump", f"{root}/a").stdout)
    assert rk("diff", f"file:{dump}", f"{root}/a") == []
    assert rk("load", dump, "--to", f"{root}/b") == [f"loaded {len(paths) + 1} znodes"]
    rk("cp", "-r", f"{root}/b", f"{root}/c")
    zk.set(f"{root}/c/3/7", b"other")
    other = f"zk://{server.address}{root}/c"
    assert rk("diff", f"{root}/a", other, code=1) == [f"~ {root}/c/3/7: data", f"- {root}/a/lease"]
    assert zk.create(f"{root}/c/0/0/q-", sequence=True).endswith("q-0000000003")
    assert rk("rm", "-r", f"{root}/c") == [f"deleted {len(paths) + 2} znodes"]

    dump.write_bytes(dump.read_bytes()[:-40])
    rk.error("load", dump, "--to", f"{root}/c", code=2)
    assert not zk.exists(f"{root}/c")


@pytest.mark.parametrize("server", ["ringkeeper"], indirect=True)
def test_a_dump_keeps_ttls_and_containers(rk):
    for words in (["/a"], ["--ttl", "1h", "/a/t"], ["--container", "/a/c"]):
        rk("create", *words)
    rk("load", "-", "--to", "/b", stdin=rk.result("dump", "/a").stdout)
    _, _, container, ttl, _ = rk.json("dump", "/b")
    assert (container["container"], ttl["ttl_ms"]) == (True, 3_600_000)


def test_quotas(binary, server, zk, root):
    rk = client_of(binary, server)
    rk("quota", root, "--count", 5, "--hard-bytes", 100)
    zk.create(f"{root}/a", b"123")
    expected = {"path": root, "used_znodes": 2, "used_bytes": 3, "count": 5, "hard_bytes": 100}
    assert rk.json("quota", root) == [expected]
    assert "do not nest" in rk.error("quota", f"{root}/a", "--count", 1)
    rk("quota", root, "--remove")
    assert not zk.exists(f"/zookeeper/quota{root}")


def test_locks_and_sessions(binary, server, connect, zk, root):
    rk, other = client_of(binary, server), connect(auth_data=[("digest", "ann:secret")])
    zk.Lock(f"{root}/lock", "first").acquire()
    waiter = other.Lock(f"{root}/lock", "second")
    in_background(waiter.acquire)
    wait_until(lambda: len(zk.get_children(f"{root}/lock")) == 2, "a waiter")
    holder, waiting = rk.json("locks", root)
    assert [(it["state"], it["data"]) for it in (holder, waiting)] == [
        ("holds", "first"),
        ("waits", "second"),
    ]
    [own] = [it for it in rk.json("sessions") if it["session"] == hex(other.client_id[0])]
    assert own["address"].startswith("127.0.0.1:")
    assert own["ephemerals"] == [f"{root}/lock/{waiting['name']}"]
    assert own.get("identities") == (["digest:ann"] if server.name == "ringkeeper" else None)
    waiter.cancel()


def test_watch(rk, zk, root):
    with running(*rk.command, "watch", "-r", "-n", 2) as watch:
        assert watch.stdout.readline() == "watching /\n"
        zk.delete(zk.create(f"{root}/a"))
        assert [it.split()[1:] for it in watch.stdout] == [
            ["NodeCreated", "/a"],
            ["NodeDeleted", "/a"],
        ]


def test_an_edit_does_not_overwrite_anothers(rk, zk, root, tmp_path):
    zk.create(f"{root}/a", b"one")
    Tool(*rk.command, VISUAL="sed -i s/one/two/")("edit", "/a")
    rival = f"{' '.join(rk.command)} set /a theirs; sed -i s/two/mine/"
    error = Tool(*rk.command, VISUAL=rival, TMPDIR=str(tmp_path)).error("edit", "/a")
    assert "BadVersion" in error
    assert (rk("get", "/a"), [it.read_text() for it in tmp_path.iterdir()]) == (
        ["theirs"],
        ["mine"],
    )


def test_secrets_come_from_a_file_or_the_environment(rk, zk, root, tmp_path):
    zk.create(f"{root}/a", b"1", acl=[make_digest_acl("ann", "se:cret", all=True)])
    (file := tmp_path / "login").write_bytes(b"\xef\xbb\xbfann:se:cret\r\n")
    rk.error("get", "/a")
    assert rk("--digest-file", file, "get", "/a") == ["1"]
    assert Tool(*rk.command, RINGKEEPER_DIGEST="ann:se:cret")("get", "/a") == ["1"]
    for doubtful in ("", "ann:se:cret \n", "ann:se:cret\n \n", "ann:a\nbob:b"):
        file.write_text(doubtful)
        assert "on one line" in rk.error("--digest-file", file, "get", "/a", code=2)
    zk.delete(f"{root}/a")


@pytest.mark.parametrize("subject", servers.NAMES)
def test_sasl_over_tls(binary, authority, tmp_path, subject):
    own, ann = authority.issue("/CN=server"), authority.issue("/CN=ann")
    port, users = servers.free_port(), f'Server {{ {secured.DIGEST_MODULE} user_bob="pw"; }};'
    settings = {"secureClientPort": port, "secureClientPortAddress": servers.HOST}
    settings |= secured.store_settings("ssl", own.store, authority.certificate)
    properties = secured.jaas(tmp_path, "server", users)
    with secured.new(binary, tmp_path, settings | secured.SASL_PROVIDER, properties, subject):
        stores = ["--trust-store", authority.certificate, "--key-store", ann.store]
        command = [binary, "client", "--server", f"{servers.HOST}:{port}", *stores]
        assert {"sasl: bob", "x509: CN=ann"} < {*Tool(*command, RINGKEEPER_SASL="bob:pw")("whoami")}
        Tool(*command, RINGKEEPER_SASL="bob:wrong").error("whoami", code=5)


def test_the_words_of_zkcli(binary, server, root):
    script = servers.REPOSITORY / "packaging/zkCli.sh"
    cli = Tool(script, "-server", server.address, RINGKEEPER_BIN=str(binary))
    assert cli("create", f"{root}/a", "1", "world:anyone:cdrwa") == [f"Created {root}/a"]
    assert cli("getAcl", f"{root}/a") == ["'world,'anyone", ": cdrwa"]
    lines = [f"get -s -w {root}/a", f"set {root}/a 2", f"ls {root}", f"setquota -n 9 {root}"]
    lines += [f"delquota {root}", f"getAllChildrenNumber {root}", f"deleteall {root}/a", "quit"]
    output = cli(stdin="\n".join(lines).encode())
    assert {"1", "dataVersion = 0", "[a]"} < set(output)
    assert any(f"NodeDataChanged {root}/a" in it for it in output)
    cli.error("stat", f"{root}/a")


@pytest.mark.parametrize("server", ["ringkeeper"], indirect=True)
def test_the_shell_in_a_terminal(rk, zk, root, tmp_path):
    secret = uuid.uuid4().hex
    zk.create(f"{root}/application/settings", b"\x1b]0;title\x07\xffend", makepath=True)
    with in_terminal(rk.command, tmp_path) as terminal:
        terminal.type("", "/> ")
        terminal.type("cd app\t", "lication")
        terminal.type("\r", "/application> ")
        terminal.type(f"addauth digest ann:{secret}\r", "\n")
        terminal.type("", "/application> ")
        assert b"\x1b]0" not in terminal.type("get -w se\t\r", "\\xffend")
        terminal.type("", "/application> ")
        zk.set(f"{root}/application/settings", b"changed")
        terminal.type("", "NodeDataChanged /application/settings")
        terminal.type("\x1b[A\r", "changed")
        terminal.type("", "/application> ")
        terminal.type("\x04", "\n")
    history = (tmp_path / ".ringkeeper_history").read_text()
    assert "cd application" in history
    assert secret not in history
