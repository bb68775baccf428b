"""The real log writer on a drive that loses power, fails, stalls or fills. These need root."""

import contextlib
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import client, load, servers
from harness.client import Session
from harness.power import cuts, ledger
from harness.power.disk import Disk
from harness.power.ledger import Ledger
from harness.servers import Failure, wait_until
from harness.volume import Volume
from programs import PATIENCE, run

FULL = "disk is full"
# No timeout can be what deposes a leader, or lets commits go on.
NO_TIMEOUT = {**ledger.SETTINGS, "syncLimit": 100}


@pytest.fixture
def disk(tmp_path, stack):
    return stack.enter_context(Disk(tmp_path / "log", random.Random(0)))


@pytest.fixture
def volume(tmp_path, stack):
    volume = Volume(tmp_path / "image", tmp_path / "volume")
    stack.callback(volume.unmount)
    return volume


@pytest.mark.parametrize("io", ["uring", "epoll"])
def test_power_cuts_lose_no_acknowledged_write(binary, tmp_path, io):
    results = list(cuts.run(binary, tmp_path, count=5, seed=1, settings={"ringkeeper.io": io}))
    assert [cut.lost for cut in results] == [[]] * 5
    assert sum(cut.acknowledged for cut in results) > 100


def test_power_cuts_lose_writes_that_were_not_synced(binary, tmp_path):
    run = cuts.run(binary, tmp_path, count=30, seed=1, settings={"forceSync": "no"})
    with contextlib.closing(run):
        assert any(cut.lost for cut in run)


@pytest.mark.parametrize("io", ["uring", "epoll"])
def test_a_failed_log_write_stops_the_server(binary, tmp_path, stack, disk, io):
    # With no roll due, the write that fails is the log's own.
    server = servers.ringkeeper(binary, tmp_path, {"dataLogDir": disk.path, "ringkeeper.io": io})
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
    ensemble = start_ensemble("follower", ledger.SETTINGS, log_path=disk.path)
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


@pytest.mark.parametrize("executors", [1, 2, 3])
def test_reads_go_on_while_a_write_waits_for_the_journal(binary, tmp_path, stack, disk, executors):
    cores = ",".join([str(min(os.sched_getaffinity(0)))] * executors)
    settings = {"dataLogDir": disk.path, "preAllocSize": 4096, "ringkeeper.cores": cores}
    server = stack.enter_context(servers.ringkeeper(binary, tmp_path, load.SETTINGS | settings))
    reader, writer = (Session(server.port, patience=PATIENCE) for _ in range(2))
    writer.call(client.create("/a"))
    sync = ["sync", "--file-system", disk.path]
    # In the first rounds, the write that stalls may be a spare segment's.
    for version in range(10):
        run(*sync)
        # A log write updates its file's time, so it meets this change on its way to the journal.
        (disk.path / "ringkeeper/log.1").touch()
        with ThreadPoolExecutor() as pool, disk.drive.stalled():
            pool.submit(run, *sync)
            wait_until(lambda: disk.drive.is_holding_a_write, "the journal to stall")
            write = pool.submit(writer.call, client.set_data("/a", b""))
            wait_until(lambda: server.mntr("outstanding_requests") > 0, "the write to begin")
            assert client.data_and_version(reader.call(client.get_data("/a")))[1] == version
            assert not write.done()
        write.result()


@pytest.mark.parametrize("role", ["follower", "leader"])
def test_commits_go_on_while_one_disk_stalls(start_ensemble, disk, role):
    ensemble = start_ensemble(role, NO_TIMEOUT, log_path=disk.path)
    *others, stalled = ensemble.members
    book = Ledger(stalled)
    with book.writing(others), disk.drive.stalled():
        wait_until(lambda: disk.drive.is_holding_a_write, "a write to stall")
        book.await_more(200)
        assert stalled.mode() == role
    assert book.lost(stalled) == []


def test_commits_go_on_when_a_stalled_leader_gives_way(start_ensemble, disk):
    settings = {**ledger.SETTINGS, "tickTime": 250, "syncLimit": 6, "initLimit": 100}
    ensemble = start_ensemble("leader", settings, log_path=disk.path)
    *others, stalled = ensemble.members
    book = Ledger(stalled)
    with book.writing(others), disk.drive.stalled():
        wait_until(lambda: any(it.mode() == "leader" for it in others), "another leader")
        book.await_more(100)
    ensemble.roles()
    assert book.lost(stalled) == []


def test_a_full_server_refuses_only_what_takes_space(binary, tmp_path, stack, volume):
    settings = {**ledger.SETTINGS, "dataDir": volume.path, "admin.enableServer": "true"}
    server = stack.enter_context(servers.ringkeeper(binary, tmp_path, settings))
    stack.callback(volume.free)
    session = Session(server.port, patience=PATIENCE)
    session.run([client.create("/kept", b"value"), client.create("/doomed")])
    book = Ledger(server)
    with book.writing([server]):
        book.await_more(10)
        fill_until(volume, lambda: FULL in server.trouble(), "the server to notice")

    assert FULL in run(binary, "status", server.config, check=False).stdout
    status, reason = server.admin("/health/ready")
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
    wait_until(writes, "writes to resume")
    wait_until(lambda: server.admin("/health/ready")[0] == 200, "readiness")
    assert FULL not in server.trouble()

    server.kill()
    server.start()
    assert book.lost(server) == []
    session.resume()
    paths = ["/kept", "/doomed", "/refused", "/resumed"]
    assert list(filter(session.has, paths)) == ["/kept", "/resumed"]


@pytest.mark.parametrize("role", ["follower", "leader"])
def test_commits_go_on_while_one_disk_is_full(start_ensemble, volume, role):
    ensemble = start_ensemble(role, NO_TIMEOUT, log_path=volume.path)
    *others, full = ensemble.members
    book = Ledger(full)
    with book.writing(others):
        book.await_more(10)
        fill_until(volume, lambda: FULL in full.trouble(), "the member to notice")
        fill_until(volume, lambda: "leader" in [it.mode() for it in others], "another leader")
        goal = len(book.acknowledged) + 500
        fill_until(volume, lambda: len(book.acknowledged) >= goal, "more commits")
    assert full.mode() != "leader"
    volume.free()
    wait_until(lambda: FULL not in full.trouble(), "the member to recover")
    ensemble.roles()
    assert book.lost(full) == []


def fill_until(volume, condition, what):
    """Also takes whatever a purge gives back."""

    def holds():
        volume.fill()
        return condition()

    wait_until(holds, what, pause=0.05)
