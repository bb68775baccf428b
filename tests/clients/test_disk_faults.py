"""The real log writer on a drive that loses power, fails, stalls or fills. These need root."""

import contextlib
import http.client
import random
import time

import pytest

from harness import client, servers
from harness.client import Session
from harness.ensemble import Ensemble
from harness.power import cuts, ledger
from harness.power.disk import Disk
from harness.power.ledger import Ledger
from harness.servers import HOST, Failure, free_port, wait_until
from harness.volume import Volume
from programs import PATIENCE, run

FULL = "disk is full"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def disk(tmp_path, stack):
    return stack.enter_context(Disk(tmp_path / "log", random.Random(0)))


@pytest.fixture
def volume(tmp_path, stack):
    volume = Volume(tmp_path / "image", tmp_path / "volume")
    stack.callback(volume.unmount)
    return volume


@pytest.fixture
def start_ensemble(binary, tmp_path, stack):
    """Starts three members, of which the last has its log in `path`, and that `role`."""

    def start(path, role, **settings):
        def make(directory, common):
            own = {"dataLogDir": path} if directory.name == "3" else {}
            return servers.ringkeeper(binary, directory, {**common, **own})

        ensemble = Ensemble(make, tmp_path, {**ledger.SETTINGS, **settings})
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


def test_power_cuts_lose_no_acknowledged_write(binary, tmp_path):
    results = list(cuts.run(binary, tmp_path, count=5, seed=1, settings={}))
    assert [cut.lost for cut in results] == [[]] * 5
    assert sum(cut.acknowledged for cut in results) > 100


def test_power_cuts_lose_writes_that_were_not_synced(binary, tmp_path):
    run = cuts.run(binary, tmp_path, count=30, seed=1, settings={"forceSync": "no"})
    with contextlib.closing(run):
        assert any(cut.lost for cut in run)


def test_a_failed_log_write_stops_the_server(binary, tmp_path, stack, disk):
    # With no roll due, the write that fails is the log's own.
    server = servers.ringkeeper(binary, tmp_path, {"dataLogDir": disk.path, "preAllocSize": 4096})
    stack.enter_context(server)
    book = Ledger(server)
    with book.writing([server]):
        book.await_more(100)
        disk.drive.fails_writes = True
        wait_until(lambda: server.exit_status() is not None, "the server to stop")
    assert server.exit_status() == 3
    message = server.log().splitlines()[-1]
    assert f"{disk.path}/ringkeeper/log." in message
    assert "Input/output error" in message

    disk.replug()
    server.start()
    assert book.lost(server) == []


def test_a_follower_whose_log_writes_failed_later_leads_with_every_write(start_ensemble, disk):
    ensemble = start_ensemble(disk.path, "follower")
    follower = ensemble.members[-1]
    book = Ledger(follower)
    with book.writing(ensemble.members):
        book.await_more(50)
        disk.drive.fails_writes = True
        wait_until(lambda: follower.exit_status() is not None, "the follower to stop")
        book.await_more(50)
        disk.replug()
        follower.start()
        book.await_more(50)
        follower.kill()
        follower.start()
        book.await_more(50)

    def comes_to_lead():
        leader, _ = ensemble.roles()
        if leader is not follower:
            leader.kill()
            follower.await_serving()
            leader.start()
        return leader is follower

    wait_until(comes_to_lead, "the follower to lead")
    assert [book.lost(member) for member in ensemble.members] == [[]] * 3


@pytest.mark.parametrize("role", ["follower", "leader"])
def test_commits_go_on_while_one_disk_stalls(start_ensemble, disk, role):
    # So long that no election can be what lets them.
    ensemble = start_ensemble(disk.path, role, syncLimit=100)
    *others, stalled = ensemble.members
    book = Ledger(stalled)
    with book.writing(others), disk.drive.stalled():
        wait_until(lambda: disk.drive.is_holding_a_write, "a write to stall")
        book.await_more(200)
        assert stalled.mode() == role
    assert book.lost(stalled) == []


def test_commits_go_on_when_a_stalled_leader_gives_way(start_ensemble, disk):
    ensemble = start_ensemble(disk.path, "leader", tickTime=250, syncLimit=6, initLimit=100)
    *others, stalled = ensemble.members
    book = Ledger(stalled)
    with book.writing(others), disk.drive.stalled():
        wait_until(lambda: any(it.mode() == "leader" for it in others), "another leader")
        book.await_more(100)
    ensemble.roles()
    assert book.lost(stalled) == []


def test_a_full_server_refuses_only_what_takes_space(binary, tmp_path, stack, volume):
    admin_port = free_port()
    settings = {
        **ledger.SETTINGS,
        "dataDir": volume.path,
        "admin.enableServer": "true",
        "admin.serverAddress": HOST,
        "admin.serverPort": admin_port,
    }
    server = stack.enter_context(servers.ringkeeper(binary, tmp_path, settings))
    stack.callback(volume.free)
    session = Session(server.port, patience=PATIENCE)
    session.run([client.create("/kept", b"value"), client.create("/doomed")])
    book = Ledger(server)
    with book.writing([server]):
        book.await_more(10)
        fill_until(volume, lambda: FULL in server.word("srvr"), "the server to notice")

    assert FULL in run(binary, "status", server.config, check=False).stdout
    status, reason = readiness(admin_port)
    assert (status, FULL in reason) == (503, True), reason
    assert FULL in server.log()
    assert client.data_and_version(session.call(client.get_data("/kept")))[0] == b"value"
    Session(server.port, patience=PATIENCE).close()
    session.call(client.delete("/doomed"))

    for write in (client.create("/refused"), client.set_data("/kept", b"a longer value")):
        zxid = session.zxid_seen
        with pytest.raises((Failure, ConnectionResetError), match=r"closed a connection|reset"):
            session.call(write)
        session.resume()
        assert not session.has("/refused")
        assert session.zxid_seen == zxid

    def writes():
        session.resume()
        with contextlib.suppress(Failure, OSError):
            return session.call(client.create("/resumed"))

    volume.free()
    freed = time.monotonic()
    wait_until(writes, "writes to resume")
    assert time.monotonic() - freed < 1
    wait_until(lambda: readiness(admin_port)[0] == 200, "readiness")
    assert FULL not in server.word("srvr")

    server.kill()
    server.start()
    assert book.lost(server) == []
    session.resume()
    paths = ["/kept", "/doomed", "/refused", "/resumed"]
    assert list(filter(session.has, paths)) == ["/kept", "/resumed"]


@pytest.mark.parametrize("role", ["follower", "leader"])
def test_commits_go_on_while_one_disk_is_full(start_ensemble, volume, role):
    # So long that no timeout can be what deposes a leader.
    ensemble = start_ensemble(volume.path, role, syncLimit=100)
    *others, full = ensemble.members
    book = Ledger(full)
    with book.writing(others):
        book.await_more(10)
        fill_until(volume, lambda: FULL in full.word("srvr"), "the member to notice")
        fill_until(volume, lambda: "leader" in [it.mode() for it in others], "another leader")
        goal = len(book.acknowledged) + 500
        fill_until(volume, lambda: len(book.acknowledged) >= goal, "more commits")
    assert full.mode() != "leader"
    volume.free()
    wait_until(lambda: FULL not in full.word("srvr"), "the member to recover")
    ensemble.roles()
    assert book.lost(full) == []


def fill_until(volume, condition, what):
    """Also takes whatever a purge gives back."""

    def holds():
        volume.fill()
        return condition()

    wait_until(holds, what, pause=0.05)


def readiness(port):
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as admin:
        admin.request("GET", "/health/ready")
        answer = admin.getresponse()
        return answer.status, answer.read().decode()
