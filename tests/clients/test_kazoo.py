"""kazoo's client and recipes."""

import sys
from queue import Queue
from threading import Event

import pytest
from kazoo.exceptions import (
    BadVersionError,
    NoAuthError,
    RolledBackError,
    RuntimeInconsistency,
)
from kazoo.protocol.states import EventType, KazooState
from kazoo.security import OPEN_ACL_UNSAFE, make_acl, make_digest_acl

from harness.servers import wait_until
from programs import PATIENCE, in_background, running


def test_lock_keeps_unversioned_updates_apart(connect, zk, root):
    total = zk.create(f"{root}/total", b"0")

    def add_ten(client):
        for _ in range(10):
            with client.Lock(f"{root}/lock"):
                client.set(total, b"%d" % (int(client.get(total)[0]) + 1))

    for worker in [in_background(add_ten, connect()) for _ in range(4)]:
        worker.result(PATIENCE)

    assert zk.get(total)[0] == b"40"
    assert zk.get_children(f"{root}/lock") == []


def test_lock_passes_on_when_its_holder_dies(server, zk, root):
    holder = (
        "import sys; from kazoo.client import KazooClient;"
        "zk = KazooClient(sys.argv[1], timeout=3); zk.start();"
        "zk.Lock(sys.argv[2], 'doomed').acquire(); sys.stdin.read()"
    )
    lock = zk.Lock(root, "heir")
    with running(sys.executable, "-c", holder, server.address, root):
        wait_until(lambda: lock.contenders() == ["doomed"], "the holder")
        acquired = in_background(lock.acquire)
        wait_until(lambda: lock.contenders() == ["doomed", "heir"], "the heir to queue")
        assert not acquired.done()

    assert acquired.result(PATIENCE)
    assert lock.contenders() == ["heir"]


def test_election_goes_in_order_of_arrival(connect, zk, root):
    leaders = Queue()
    resign = {name: Event() for name in ("first", "second", "third")}

    def lead(name):
        leaders.put(name)
        resign[name].wait(PATIENCE)

    terms = []
    for name in resign:
        terms.append(in_background(connect().Election(root, name).run, lead, name))
        wait_until(lambda name=name: name in zk.Election(root).contenders(), f"{name} to stand")

    for name, term in zip(resign, terms, strict=True):
        assert leaders.get(timeout=PATIENCE) == name
        assert leaders.empty()
        resign[name].set()
        term.result(PATIENCE)


def test_data_watch_follows_a_node_through_its_life(connect, zk, root):
    path = f"{root}/setting"
    seen = Queue()
    connect().DataWatch(path, lambda data, stat: seen.put((data, stat and stat.version)))

    assert seen.get(timeout=PATIENCE) == (None, None)
    zk.create(path, b"one")
    assert seen.get(timeout=PATIENCE) == (b"one", 0)
    zk.set(path, b"two")
    assert seen.get(timeout=PATIENCE) == (b"two", 1)
    zk.delete(path)
    assert seen.get(timeout=PATIENCE) == (None, None)


def test_closing_a_session_removes_its_ephemerals(connect, zk, root):
    member = connect()
    path = member.create(f"{root}/member-", ephemeral=True, sequence=True)
    events = Queue()
    assert zk.exists(path, events.put).ephemeralOwner == member.client_id[0]
    zk.get_children(root, events.put)

    member.stop()

    seen = [events.get(timeout=PATIENCE) for _ in range(2)]
    assert [(event.type, event.path) for event in seen] == [
        (EventType.DELETED, path),
        (EventType.CHILD, root),
    ]


def test_transaction_commits_under_one_zxid(zk, root):
    with zk.transaction() as transaction:
        transaction.check(root, 0)
        transaction.create(f"{root}/a", b"old")
        transaction.create(f"{root}/a/b")
        transaction.set_data(f"{root}/a", b"new", version=0)

    data, stat = zk.get(f"{root}/a")
    assert (data, stat.version, stat.numChildren) == (b"new", 1, 1)
    assert stat.czxid == stat.mzxid == zk.exists(f"{root}/a/b").czxid


def test_failed_transaction_changes_nothing(zk, root):
    before = zk.exists(root)
    transaction = zk.transaction()
    transaction.create(f"{root}/a")
    transaction.check(root, 9)
    transaction.set_data(root, b"never")

    results = [type(result) for result in transaction.commit()]

    assert results == [RolledBackError, BadVersionError, RuntimeInconsistency]
    assert zk.exists(root) == before


def test_digest_auth_guards_a_node(connect, zk, root):
    owner = connect(auth_data=[("digest", "ada:lovelace")])
    acl = [make_digest_acl("ada", "lovelace", all=True), make_acl("world", "anyone", read=True)]
    path = owner.create(f"{root}/guarded", b"public", acl=acl)

    zk.add_auth("digest", "ada:guess")
    assert zk.get(path)[0] == b"public"
    assert zk.get_acls(path)[0][0].id.id == "ada:x"
    with pytest.raises(NoAuthError):
        zk.set(path, b"defaced")
    with pytest.raises(NoAuthError):
        zk.set_acls(path, OPEN_ACL_UNSAFE)

    zk.add_auth("digest", "ada:lovelace")
    assert zk.get_acls(path)[0] == acl
    assert zk.set_acls(path, OPEN_ACL_UNSAFE, version=0).aversion == 1


@pytest.mark.stops_server
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_session_outlives_a_restart(server, connect, zk, root, ending):
    zk.add_auth("digest", "ada:lovelace")
    acl = [make_digest_acl("ada", "lovelace", all=True)]
    lease = zk.create(f"{root}/lease-", b"held", acl=acl, ephemeral=True, sequence=True)
    session, before = zk.client_id, zk.get(lease)
    states, values = Queue(), []
    zk.add_listener(states.put)
    zk.DataWatch(root, lambda data, _stat: values.append(data))

    getattr(server, ending)()
    assert states.get(timeout=PATIENCE) == KazooState.SUSPENDED
    server.start()
    assert states.get(timeout=PATIENCE) == KazooState.CONNECTED

    assert zk.client_id == session
    assert zk.get(lease) == before
    other = connect()
    with pytest.raises(NoAuthError):
        other.get(lease)
    assert other.create(f"{root}/lease-", sequence=True) == f"{root}/lease-0000000001"
    other.set(root, b"after")
    wait_until(lambda: b"after" in values, "the watch to fire")
    zk.stop()
    assert other.exists(lease) is None
