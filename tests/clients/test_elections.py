"""Clients of ringkeeper members keep their watches through a change of leader, whichever leads."""

from harness import elections
from harness.elections import Watches

SETTINGS = {**elections.SETTINGS, "admin.enableServer": "true"}
CLIENTS = 20


def test_clients_ride_through_elections_beside_a_java_member(start_ensemble):
    ensemble = start_ensemble("leader", SETTINGS, is_java=True)
    *ours, java = ensemble.members

    with elections.watching(ours, CLIENTS) as watches:
        java.kill()
    # A Java leader leaves no record of the sessions that have moved.
    assert watches == Watches(dropped=0, misfired=0, dropped_at_a_write=CLIENTS)
    java.start()

    # With equal logs the highest id wins, so the Java member leads next.
    leader, _ = ensemble.roles()
    (stays,) = set(ours) - {leader}
    with elections.watching([stays], CLIENTS) as watches:
        leader.kill()
    assert watches == Watches(dropped=0, misfired=0, dropped_at_a_write=0)
    assert java.mode() == "leader"


def test_a_handover_beside_a_java_member_fails_no_request(start_ensemble):
    ensemble = start_ensemble("follower", SETTINGS, is_java=True)
    stays, leader, _ = ensemble.members
    with elections.writing([stays, leader]) as writes:
        elections.ask_to_hand_over(leader)
    assert (writes.failed, writes.dropped) == (0, 0)
    assert ensemble.roles()[0] is not leader
