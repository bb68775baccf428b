"""Keeper's opcodes and words, with requests as ClickHouse's source makes them."""

import random

import pytest
from kazoo.security import make_acl

import keeper
import keeper_model
import secured
from harness import client, servers
from harness.client import NO_NODE, NODE_EXISTS, Session
from harness.servers import Failure, wait_until
from keeper import BAD_ARGUMENTS, NO_AUTH, NOT_EMPTY, ask
from programs import run

READ_FLAGS = {0, 1, 5, 7, 10, 11, 14}
WORDS = {"4lw.commands.whitelist": "*,rqld,ydld,csnp"}


@pytest.fixture
def session(server):
    session, flags = keeper.connect(server)
    assert flags == set(range(15)) - {12}
    yield session
    session.close()


def compare_with_the_model(session, top, batches):
    rng, model = random.Random(1), keeper_model.Model(top)
    session.call(client.create(top))
    for _ in range(batches):
        # They are pipelined, so most meet znodes that are still in flight.
        operations = [keeper_model.draw(rng, top) for _ in range(rng.choice([1, 30]))]
        results = keeper.ask_all(session, [keeper_model.request(*it) for it in operations])
        for operation, result in zip(operations, results, strict=True):
            expected = model.run(operation[0], *operation[1], **operation[2])
            assert keeper_model.normal(*operation, result) == keeper_model.normal(
                *operation, expected
            ), operation
    return model


def test_each_extension_does_what_plain_operations_would(session, root):
    compare_with_the_model(session, f"{root}/model", 400)


def test_a_java_follower_keeps_up_and_a_java_leader_ends_the_promise(start_ensemble):
    ensemble = start_ensemble("follower", WORDS, is_java=True)
    leader, (ours, java) = ensemble.roles()
    session, flags = keeper.connect(ours)
    assert flags == set(range(15)) - {12}
    model = compare_with_the_model(session, "/model", 60)
    with secured.session(java.address) as zk:
        zk.sync("/")
        for path, (data, *_) in model.nodes.items():
            assert (zk.get(path)[0], len(zk.get_children(path))) == (data, model.exists(path)[1])
    assert java.mntr("digest_mismatches_count") == 0

    plain = Session(ours.port)
    assert leader.word("ydld") == "Sent yield leadership request to leader."
    wait_until(lambda: java.mode() == "leader", "ZooKeeper to lead")
    assert plain.has("/model")
    with pytest.raises((Failure, OSError)):
        session.call(client.exists("/model"))
    session, flags = keeper.connect(ours)
    assert (flags, ours.word("apiv")) == (READ_FLAGS, "2")
    assert "Failed" in ours.word("rqld")
    assert len(ask(session, keeper.list_recursive("/model", 99))) == len(model.nodes) - 1
    assert ask(session, keeper.try_remove("/model")) == -6


def test_other_clients_see_nothing_new(server, root):
    for request in [keeper.check(root), keeper.list_recursive(root, 1), keeper.try_remove(root)]:
        plain = Session(server.port)
        assert "keeper" not in ask(plain, client.get_children("/"))
        assert ask(plain, client.get_data("/keeper/feature_flags")) == NO_NODE
        assert ask(plain, client.multi([keeper.try_remove(root)])) == -5
        failed = plain.call(keeper.multi_read([client.get_data("/none")]))
        assert keeper.Reader(failed).take(">i?ii") == (-1, False, NO_NODE, NO_NODE)
        assert ask(plain, request) == -6


@pytest.mark.stops_server
def test_a_real_znode_wins(server, zk, session):
    assert ask(session, client.get_data("/keeper/max_request_size"))[0] == b"1048575"
    assert ask(session, client.get_data("/keeper/api_version"))[0] == b"3"
    zk.create("/keeper/feature_flags", b"\x01", makepath=True)
    other, flags = keeper.connect(server)
    assert (flags, ask(other, keeper.check("/"))) == ({7}, -6)


def test_a_part_is_committed_as_a_replicated_table_does_it(session, root):
    for name in ("log", "parts", "blocks"):
        session.call(client.create(f"{root}/{name}"))
    with_stat = (15, client.create(f"{root}/parts/all_0", b"sum")[1])
    commit = [
        keeper.check_not_exists(f"{root}/blocks/1"),
        client.create(f"{root}/log/log-", b"get", sequential=True),
        keeper.create_if_not_exists(f"{root}/blocks"),
        client.create(f"{root}/blocks/1"),
        with_stat,
    ]
    made = [f"{root}/log/log-0000000000", f"{root}/blocks", f"{root}/blocks/1"]
    assert ask(session, client.multi(commit)) == [None, *made, (f"{root}/parts/all_0", (0, 0))]
    assert ask(session, client.multi(commit)) == [NODE_EXISTS, -2, -2, -2, -2]
    assert ask(session, keeper.create_if_not_exists(f"{root}/n", sequential=True)) == BAD_ARGUMENTS
    assert ask(session, keeper.remove_recursive("/", 9)) == BAD_ARGUMENTS


def test_watches_in_a_multi_read_fire_for_each_removal_and_for_nothing_else(session, zk, root):
    zk.create(f"{root}/a/b", makepath=True)
    reads = [
        client.exists(f"{root}/none", watch=True),
        client.get_data(f"{root}/a/b", watch=True),
        keeper.filtered_list(root, keeper.EPHEMERAL, watch=True),
    ]
    assert ask(session, keeper.multi_read(reads)) == [NO_NODE, (b"", (0, 0)), ([], (0, 1))]
    session.run([keeper.create_if_not_exists(f"{root}/a"), keeper.try_remove(f"{root}/a")])
    assert not session.events
    session.run([keeper.remove_recursive(f"{root}/a", 2), client.create(f"{root}/none")])
    assert list(session.events) == [(2, f"{root}/a/b"), (4, root), (1, f"{root}/none")]


def test_acls_and_quotas_apply(binary, server, session, zk, root):
    for name, rights in [("hidden", {"delete": True}), ("kept", {"read": True})]:
        zk.create(f"{root}/{name}/child", makepath=True)
        zk.set_acls(f"{root}/{name}", [make_acl("world", "anyone", **rights)])
    refused = [
        keeper.remove_recursive(f"{root}/hidden", 9),
        keeper.remove_recursive(f"{root}/kept", 9),
        keeper.try_remove(f"{root}/kept/child"),
        keeper.create_if_not_exists(f"{root}/kept/child"),
        keeper.check_not_exists(f"{root}/hidden"),
        keeper.check_stat(f"{root}/hidden"),
        keeper.list_with(root),
        keeper.filtered_list(root, keeper.PERSISTENT),
        keeper.list_recursive(f"{root}/hidden", 9),
    ]
    assert keeper.ask_all(session, refused) == [NO_AUTH] * len(refused)
    assert ask(session, client.multi(refused[5:6])) == [NO_AUTH]
    assert ask(session, keeper.list_recursive(root, 9)) == [f"{root}/kept", f"{root}/kept/child"]
    run(binary, "client", "--server", server.address, "quota", "-N", "5", root)
    assert ask(session, keeper.create_if_not_exists(f"{root}/more")) == -125
    assert ask(session, keeper.create_if_not_exists(f"{root}/kept")) == f"{root}/kept"


def test_long_listings_are_whole_and_a_long_remove_is_left_to_the_client(session, zk, root):
    names = [f"{number:0100}" for number in range(12_000)]
    session.run(client.create(f"{root}/{name}", name[-5:].encode()) for name in names)
    whole = [(name, (0, 0), name[-5:].encode()) for name in names]
    reads = [keeper.list_with(root), keeper.list_recursive(root, 9000), client.exists(root)]
    listed, paths, stat = ask(session, keeper.multi_read(reads))
    assert (listed, len(set(paths)), stat) == (whole, 9000, (0, len(names)))
    assert ask(session, keeper.remove_recursive(root, 2**32 - 1)) == NOT_EMPTY
    # Wherever a closed child comes in the order, nothing of the others is shown.
    for name in (names[0], names[-1]):
        zk.set_acls(f"{root}/{name}", [make_acl("world", "anyone", admin=True)])
        assert ask(session, keeper.list_with(root)) == NO_AUTH
        assert ask(session, keeper.multi_read(reads[::2])) == [NO_AUTH, stat]
        zk.set_acls(f"{root}/{name}", [make_acl("world", "anyone", all=True)])


def test_the_listings_of_a_multi_read_are_bounded(session, root):
    session.run(client.create(f"{root}/{number}", bytes(1_000_000)) for number in range(10))
    results = ask(session, keeper.multi_read([keeper.list_with(root)] * 100))
    assert [len(it) for it in results[:7]] + results[7:] == [10] * 7 + [BAD_ARGUMENTS] * 93


def test_the_audit_log_history_and_an_export_have_plain_writes(binary, tmp_path):
    with servers.ringkeeper(binary, tmp_path, {"audit.enable": "true"}) as server:
        session, _ = keeper.connect(server)
        session.run(keeper.create_if_not_exists(it) for it in ["/a", "/a", "/a/b", "/kept"])
        writes = [keeper.try_remove("/a"), keeper.remove_recursive("/a", 2), client.create("/c")]
        session.call(client.multi(writes))
    lines = [it.partition("operation=")[2].split("\t")[:2] for it in server.log().splitlines()]
    found = [f"{it[0]} {it[1][6:]}" for it in lines if it[0] in ("create", "delete")]
    assert found[:3] == ["create /a", "create /a/b", "create /kept"]
    assert found[3:] == ["delete /a/b", "delete /a", "create /c"]
    history = run(binary, "history", server.config, "--path", "/a").stdout.splitlines()
    assert [it.split()[2] for it in history] == ["op=create", "op=create", "op=deleteRecursive"]
    run(binary, "export", server.config, "--to", tmp_path / "java/data")
    with servers.zookeeper(tmp_path / "java") as java, secured.session(java.address) as zk:
        assert sorted(zk.get_children("/")) == ["c", "kept", "zookeeper"]


def test_the_words(start_ensemble, binary, tmp_path):
    ensemble = start_ensemble("leader", {**WORDS, "extendedTypesEnabled": "true"})
    first = ensemble.members[0]
    flags = dict(it.split("\t") for it in first.word("ftfl").splitlines())
    assert (len(flags), set(flags.values()), flags["create_ttl"]) == (15, {"1"}, "1")
    session, _ = keeper.connect(first)
    for number in (0, 1, 0, 2):
        assert ensemble.members[number].word("rqld") == "Sent leadership request to leader."
        assert ensemble.roles()[0] is ensemble.members[number]
        session.call(keeper.create_if_not_exists(f"/{number}"))
    assert "does not lead" in first.word("ydld")
    taken = first.word("csnp")
    indexes = dict(it.split("\t") for it in first.word("lgif").splitlines())
    assert taken == indexes["last_snapshot_idx"] == str(session.zxid_seen)
    assert indexes["last_committed_log_idx"] == taken

    with servers.ringkeeper(binary, tmp_path / "alone", {"4lw.commands.whitelist": "*"}) as alone:
        assert alone.word("apiv") == "3"
        assert all("not in the whitelist" in alone.word(it) for it in ("rqld", "ydld", "csnp"))
