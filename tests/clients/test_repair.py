"""A member whose log is damaged gets a whole copy from the leader, with no operator."""

import time

import pytest

from harness.power.ledger import Ledger
from harness.servers import wait_until
from programs import run

REPAIR = "repair"
SETTINGS = {"preAllocSize": 2048, "admin.enableServer": "true"}
# Several times what an election takes.
ELECTION_SECONDS = 1


def write_and_damage(member):
    """Leaves it stopped. No snapshot covers the damage, so it cannot start from its own files."""
    book = Ledger(member)
    with book.writing([member]):
        book.await_more(50)
    member.stop()
    path = book.acknowledged[0].encode()
    (segment,) = (it for it in member.data.glob("ringkeeper/log.*") if path in it.read_bytes())
    with segment.open("r+b") as file:
        file.seek(file.read().index(path))
        file.write(b"?")
    return book


def assert_whole(ensemble, member, book):
    """It has every write, also after a restart, and a quorum can rest on it."""
    leader, followers = ensemble.roles()
    assert book.lost(member) == []
    assert member.admin("/health/ready")[0] == 200
    assert member.trouble() == ""
    leader.kill()
    member.kill()
    member.start()
    with book.writing(followers):
        book.await_more(10)
    assert book.lost(member) == []


@pytest.mark.parametrize("leader", ["ringkeeper", "Java"])
def test_a_damaged_member_repairs_itself(start_ensemble, leader):
    ensemble = start_ensemble("leader", SETTINGS, is_java=leader == "Java")
    member = ensemble.members[0]
    book = write_and_damage(member)
    member.start()
    assert REPAIR in member.log()
    assert ensemble.members[-1].mode() == "leader"
    assert_whole(ensemble, member, book)


def test_a_damaged_member_waits_for_a_leader_that_it_did_not_elect(start_ensemble, binary):
    ensemble = start_ensemble("leader", SETTINGS)
    member, witness, leader = ensemble.members
    book = write_and_damage(member)
    leader.kill()
    wait_until(lambda: not witness.mode(), "the other follower to stop serving")

    # The second start finds the mark, and perhaps no damaged file.
    for _ in range(2):
        member.kill()
        member.launch()
        wait_until(lambda: REPAIR in member.trouble(), "the member to say why it waits")
        deadline = time.monotonic() + ELECTION_SECONDS
        while time.monotonic() < deadline:
            status = run(binary, "status", member.config, check=False)
            assert (status.returncode, REPAIR in status.stdout) == (1, True), status.stdout
            assert [member.mode(), witness.mode()] == ["", ""]
    status, reason = member.admin("/health/ready")
    assert (status, REPAIR in reason) == (503, True), reason

    leader.start()
    assert_whole(ensemble, member, book)
