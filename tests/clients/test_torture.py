"""A short run of scripts/torture, and histories that its judge must tell apart."""

import sys

import pytest

from harness.servers import REPOSITORY, Failure
from harness.torture import judge
from harness.torture.history import Operation
from programs import run


def history(text):
    """Each operation is `CLIENT CALLED ANSWERED VERB NUMBER... [FIELD=NUMBER]...`."""
    operations = []
    for line in text.split(";"):
        client, called, answered, verb, *rest = line.split()
        numbers = tuple(int(word) for word in rest if "=" not in word)
        pairs = (word.split("=") for word in rest if "=" in word)
        fields = {name: int(value, 0) for name, value in pairs}
        answered = None if answered == "-" else int(answered)
        operations.append(Operation(client, "/k", int(called), answered, verb, numbers, **fields))
    return operations


GOOD = {
    "a read during a write": "a 1 4 append 7 0; b 2 3 read 0; c 2 3 read 1 7",
    "a stale read without a sync": "a 1 2 append 7 0; b 3 4 recall 0",
    "a race with one winner": "a 1 3 append 7 0; b 2 4 refused 0",
    "an unanswered write that never lands": "a 1 - append 7 0; b 2 3 append 8 0; b 4 5 read 1 8",
    "an unanswered write that lands late": "a 1 - append 7 0; b 2 3 read 0; b 8 9 read 1 7",
    "an unanswered sequential node": "a 1 - append 7; b 2 3 append 8 1; b 4 5 list 7 8",
    "a lock passed on": "a 1 2 acquire 1; b 3 4 busy; a 5 6 release 1; b 7 8 acquire 2",
    "a lock freed by expiry": "a 1 2 acquire 1; a 5 - release 1; b 6 7 acquire 2",
    "a watch that fires": "a 1 2 append 7 0; b 3 4 read 1 7 events=0; a 5 6 append 8 1;"
    "b 7 8 read 2 8 events=1",
}
BAD = {
    "a stale read after a sync": "a 1 2 append 7 0; b 3 4 read 0",
    "a lost write": "a 1 2 append 7 0; b 3 4 append 8 0",
    "a race with two winners": "a 1 3 append 7 0; b 2 4 append 8 0",
    "a refusal without cause": "a 1 2 append 7 0; b 3 4 refused 1",
    "a read of a value that lost": "a 1 - append 7 0; b 2 3 recall 1 7; c 4 5 append 8 0",
    "a read from the future": "b 1 2 recall 1 7; a 3 4 append 7 0",
    "an unanswered write that comes and goes": "a 1 - append 7 0; b 2 3 read 1 7; c 4 5 read 0",
    "an unanswered write that lands twice": "a 1 - append 7; b 2 3 list 7 7",
    "a pipelined write that was skipped": "a 1 - append 7 0; a 1 - append 8 1; b 5 6 read 1 8",
    "sequential nodes out of order": "a 1 2 append 7 1; b 3 4 append 8 0",
    "a lost sequential node": "a 1 2 append 7 0; a 3 4 append 8 1; b 5 6 list 7",
    "two holders of a lock": "a 1 2 acquire 1; b 3 4 acquire 2",
    "a lock that expires early": "a 1 2 acquire 1; a 9 - release 1; b 3 4 acquire 2",
    "a free lock that is busy": "a 1 2 acquire 1; a 3 4 release 1; b 5 6 busy",
    "a session that misses its own write": "a 1 2 append 7 0; a 3 4 recall 0",
    "a session that goes back": "a 1 2 append 7 0; b 3 4 recall 1 7; b 5 6 recall 0",
    "a missed event": "a 1 2 append 7 0; b 3 4 read 1 7 events=0; a 5 6 append 8 1;"
    "b 7 8 read 2 8 events=0",
    "an event without cause": "a 1 2 append 7 0; b 3 4 read 1 7 events=0; b 5 6 read 1 7 events=1",
}


@pytest.mark.parametrize("name", GOOD)
def test_the_judge_accepts(name):
    assert judge.violations(history(GOOD[name])) == []


@pytest.mark.parametrize("name", BAD)
def test_the_judge_rejects(name):
    assert len(judge.violations(history(BAD[name]))) == 1


@pytest.mark.parametrize(("trusted", "violations"), [({1}, 1), ({2}, 0)])
def test_only_a_java_leader_may_answer_a_sync_too_soon(trusted, violations):
    stale = history("a 1 2 append 7 0 zxid=0x100000005; b 3 4 read 0 zxid_synced=0x100000004")
    assert len(judge.violations(judge.excuse_java_syncs(stale, trusted))) == violations


def test_no_verdict_in_time_is_no_pass():
    hard = ";".join([*(f"c{n} 1 - append {n}" for n in range(30)), "a 2 3 list 99"])
    with pytest.raises(Failure, match="no verdict"):
        judge.violations(history(hard), seconds=0.2)


def test_a_short_run(binary, tmp_path, monkeypatch):
    monkeypatch.setenv("RINGKEEPER_BIN", str(binary))
    faults = ["depose", "power", "clock", "partition", "term-leader", "reconfig"]
    flags = ["--dir", tmp_path, "--seed", 1, "--seconds", 1, "--faults", *faults]
    run(sys.executable, REPOSITORY / "scripts/torture", *flags)
