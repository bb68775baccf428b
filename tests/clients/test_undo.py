"""`ringkeeper history` and `ringkeeper undo`."""

import contextlib
import json
import shutil
import threading

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl

import secured
from harness import client, servers
from harness.client import Session
from harness.servers import Failure, wait_until
from programs import PATIENCE, in_background, running
from tools import Tool, client_of, in_terminal

# Migrated files have the second, which must not turn history off.
SETTINGS = {"extendedTypesEnabled": "true", "autopurge.purgeInterval": 1, "snapCount": 2000}
ANN = [("digest", "ann:secret")]


@pytest.fixture(scope="module")
def server(binary, tmp_path_factory):
    with servers.ringkeeper(binary, tmp_path_factory.mktemp("server"), SETTINGS) as server:
        yield server


def history(binary, server, path):
    return Tool(binary, "history", server.config, "--path", path)


def undo(binary, server, path, zxid):
    return Tool(binary, "undo", server.config, "--path", path, "--to-zxid", zxid)


def fill_queue(zk, path):
    """Its counter reaches 200, and one child is left."""
    zk.ensure_path(path)
    made = [zk.create_async(f"{path}/q-", sequence=True) for _ in range(200)]
    for each in [zk.delete_async(it.get()) for it in made[1:]]:
        each.get()


def test_history_tells_what_and_who(binary, server, connect, zk, root):
    ann, shown = connect(auth_data=ANN), history(binary, server, f"{root}/a")
    zk.create(f"{root}/a/b/c", b"old", makepath=True)
    ann.set(f"{root}/a/b/c", b"new\x1b")
    before = ann.last_zxid
    ann.delete(f"{root}/a", recursive=True)
    *_, changed, deleted = shown.json()
    assert (changed["op"], changed["old_data"], changed["data"]) == ("setData", "old", "new\x1b")
    assert (changed["address"], changed["identities"]) == ("127.0.0.1", ["digest:ann"])
    assert (deleted["op"], deleted["path"], deleted["znodes"]) == (
        "deleteRecursive",
        f"{root}/a",
        3,
    )
    assert (deleted["zxid"], deleted["identities"]) == (hex(before + 1), ["digest:ann"])
    assert "\x1b" not in "".join(shown("--from-time", "10m"))
    assert shown.json("--at", deleted["undo_to_zxid"])[3]["data"] == "new\x1b"
    diff = ["diff", f"{root}@{hex(before)}", root, "--store", server.config]
    assert len(client_of(binary, server)(*diff, code=1)) == 3
    assert "history" in shown.error("--at", "30d", code=3)


def test_a_feed_has_no_gap_and_can_be_resumed(binary, server, root):
    session, zxid, seen = Session(server.port), 1, []
    for count in (10, 5000):
        feed = [*history(binary, server, root).command, "--follow", "--json", "--from-zxid", zxid]
        with running(*feed) as process:
            session.run(client.set_data(root, b"%d" % it) for it in range(count))
            while zxid <= session.zxid_seen:
                seen.append(json.loads(process.stdout.readline()))
                zxid = int(seen[-1]["zxid"], 16) + 1
    assert [int(it["data"]) for it in seen[1:]] == [*range(10), *range(5000)]


def test_history_that_is_gone_is_said_to_be(binary, start_ensemble):
    ensemble = start_ensemble("leader", {"4lw.commands.whitelist": "mntr"})
    short, _, leader = ensemble.members
    session = Session(leader.port)
    session.call(client.create("/a"))
    early = session.zxid_seen
    session.run([client.set_data("/a", b"")] * 10)
    short.stop()
    shutil.rmtree(short.data / "ringkeeper")
    short.start()
    for words in (["--at", hex(early)], ["--follow", "--from-zxid", early]):
        assert "has the longest history" in history(binary, short, "/a").error(*words, code=3)
    Tool(binary, "inspect", short.config).error("--to-zxid", early, code=3)


def test_a_deleted_subtree_comes_back_and_the_undo_can_be_undone(binary, server, connect, root):
    ann, rk = connect(auth_data=ANN), client_of(binary, server, RINGKEEPER_DIGEST="ann:secret")
    top = f"{root}/app"
    fill_queue(ann, f"{top}/queue")
    ann.create(f"{top}/closed", b"\xff", acl=[make_digest_acl("ann", "secret", all=True)])
    ann.create(f"{top}/closed/below", acl=OPEN_ACL_UNSAFE)
    rk("create", "--ttl", "1h", f"{top}/ttl")
    rk("create", "--container", f"{top}/container")

    def dump():
        return [{**it, "next_sequence": None} for it in rk.json("dump", top)]

    before = dump()
    ann.create(f"{top}/lease", ephemeral=True)
    back = undo(binary, server, top, ann.last_zxid)
    rk("rm", "-r", top)
    ann.create(f"{root}/beside")
    fired = threading.Event()
    ann.exists(top, watch=lambda _: fired.set())

    assert "--yes" in back.error(code=2)
    assert f"create {top}/closed/below" in back("--dry-run")
    assert not ann.exists(top)
    done = back.json("--yes")[-1]
    assert fired.wait(PATIENCE)
    assert (dump(), rk("ls", root)) == (before, ["app", "beside"])
    assert back.json("--yes")[-1]["steps"] == 0
    undo(binary, server, top, done["undo_to_zxid"])("--yes")
    assert rk("ls", root) == ["beside"]
    back("--yes")
    assert ann.create(f"{top}/queue/q-", sequence=True)[-12:] >= "q-0000000200"


def test_later_work_stays_unless_the_undo_is_exact(binary, server, connect, zk, root):
    for name in "abc":
        zk.create(f"{root}/{name}", b"good")
    back, vandal = undo(binary, server, root, zk.last_zxid), connect()
    zk.delete(zk.create(f"{root}/lock", ephemeral=True))
    for name in "ab":
        vandal.set(f"{root}/{name}", b"bad")
    vandal.create(f"{root}/junk")
    vandal.set_acls(f"{root}/c", [make_digest_acl("x", "y", all=True)])
    zk.set(f"{root}/b", b"mended")
    zk.create(f"{root}/new", b"work")

    def contents():
        return {it: zk.get(f"{root}/{it}")[0] for it in zk.get_children(root)}

    kept = [it["kept"] for it in back.json("--yes") if isinstance(it.get("kept"), str)]
    assert kept == [f"{root}/b", f"{root}/new"]
    assert contents() == {"a": b"good", "b": b"mended", "c": b"good", "new": b"work"}
    back("--yes", "--exact")
    assert contents() == dict.fromkeys("abc", b"good")


def test_what_others_wrote_during_the_damage_comes_back_too(binary, server, connect, zk, root):
    for name in "abc":
        zk.create(f"{root}/{name}", b"first")
    back, vandal = undo(binary, server, root, zk.last_zxid), connect()
    vandal.delete(f"{root}/a")
    zk.set(f"{root}/b", b"second")
    zk.create(f"{root}/b/new", b"work")
    zk.delete(zk.create(f"{root}/done"))
    vandal.delete(root, recursive=True)
    back("--yes")
    found = client_of(binary, server).json("dump", root)[2:-1]
    expected = [("a", "first"), ("b", "second"), ("b/new", "work"), ("c", "first")]
    assert [(it["path"].removeprefix(f"{root}/"), it["data"]) for it in found] == expected


def test_a_znode_that_is_replaced_during_the_question_stays(binary, server, zk, root, tmp_path):
    back = undo(binary, server, root, zk.last_zxid)
    for name in ("leader", "junk"):
        zk.create(f"{root}/{name}")
    with in_terminal(back.command, tmp_path) as terminal:
        terminal.type("", "Go ahead?")
        zk.delete(f"{root}/leader")
        zk.create(f"{root}/leader", ephemeral=True)
        terminal.type("y\r", "made 1 changes and skipped 1")
    assert zk.get_children(root) == ["leader"]


def test_a_backup_of_another_ensemble_is_refused(binary, server, zk, root, tmp_path):
    zk.create(f"{root}/orders")
    with servers.ringkeeper(binary, tmp_path / "other") as other:
        session = Session(other.port)
        # Behind the live zxid, and then ahead of it.
        for count in (0, zk.last_zxid + 100):
            session.run([client.set_data("/", b"")] * (count + 1))
            Tool(binary, "backup", other.config, "--to", backup := tmp_path / f"{count}.tar")()
            back = undo(binary, server, root, session.zxid_seen)
            assert "not in this ensemble's past" in back.error("--from", backup, "--yes", code=3)
    assert zk.exists(f"{root}/orders")


def test_a_backup_is_a_source_and_a_wrong_token_is_no_login(binary, server, zk, root, tmp_path):
    zk.create(f"{root}/a", b"1")
    back = undo(binary, server, root, zk.last_zxid)
    Tool(binary, "backup", server.config, "--to", tmp_path / "one.tar")()
    zk.delete(root, recursive=True)
    back("--from", tmp_path / "one.tar", "--yes")
    assert zk.get(f"{root}/a")[0] == b"1"
    assert "refused" in client_of(binary, server).error("addauth", "token", "0" * 32, code=5)


@pytest.mark.parametrize("java_role", ["leader", "follower"])
def test_with_a_java_member(binary, start_ensemble, java_role):
    ours, _, java = start_ensemble(java_role, {}, is_java=True).members
    with secured.session(java.address, auth_data=ANN) as zk:
        fill_queue(zk, "/app/queue")
        back = undo(binary, ours, "/app", zk.last_zxid)
        zk.delete("/app", recursive=True)
        back("--yes")
        zk.sync("/")
        assert zk.get_children("/app/queue") == ["q-0000000000"]
        assert zk.create("/app/queue/q-", sequence=True) >= "/app/queue/q-0000000200"
    [deleted] = [it for it in history(binary, ours, "/app").json() if it.get("znodes")]
    assert deleted.get("identities") == (["digest:ann"] if java_role == "follower" else None)


def test_under_writers_elections_and_interruptions(binary, start_ensemble):
    ensemble = start_ensemble("leader", {"4lw.commands.whitelist": "ydld"})
    first, second, _ = ensemble.members
    session = Session(second.port)
    paths = ["/app", *(f"/app/{number:05}" for number in range(20_000))]
    session.run(client.create(path, b"old") for path in paths)
    back = undo(binary, first, "/app", session.zxid_seen)
    client_of(binary, second)("rm", "-r", "/app")
    written, is_over = set(), threading.Event()

    def write():
        for path in paths[:0:-7]:
            while not is_over.is_set() and not written & {path}:
                with contextlib.suppress(Failure, OSError):
                    writer = Session(second.port)
                    with contextlib.closing(writer):
                        make = client.set_data if writer.has(path) else client.create
                        writer.call(make(path, b"new"))
                        written.add(path)

    def count():
        with contextlib.suppress(Failure, OSError), contextlib.closing(Session(second.port)) as it:
            return client.integer(it.call(client.count_descendants("/app")))
        return 0

    writing = in_background(write)
    try:
        with running(*back.command, "--yes"):
            wait_until(lambda: count() > 1000, "the first undo to begin")
        finishing = in_background(back, "--yes")
        begun = count() + 1000
        wait_until(lambda: count() > begun or finishing.done(), "the second undo to begin")
        for _ in range(2):
            ensemble.roles()[0].word("ydld")
        if (leader := ensemble.roles()[0]) is second:
            leader.word("ydld")
        (leader := ensemble.roles()[0]).kill()
        leader.start()
        finishing.result(4 * PATIENCE)
    finally:
        is_over.set()
    writing.result(PATIENCE)
    found = {it["path"]: it["data"] for it in client_of(binary, first).json("dump", "/app")[1:-1]}
    assert list(found) == paths
    assert written
    assert all(found[path] == "new" for path in written)
    # A write whose answer was lost may have applied.
    assert sum(data != "old" for data in found.values()) <= len(written) + 1
