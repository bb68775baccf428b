"""Decides whether a history keeps the guarantees of docs/ensemble.md."""

import dataclasses
import functools
import itertools
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from harness.servers import REPOSITORY, Failure
from harness.torture.history import Operation, by_key

Keys = Mapping[str, Sequence[Operation]]


def violations(history: Sequence[Operation], seconds: float = 120) -> list[str]:
    """Raises if the checker has not decided in that time."""
    keys = by_key(history)
    return [*_unlinearizable(keys, seconds), *_out_of_order(keys), *_wrong_events(keys)]


def excuse_java_syncs(history: Sequence[Operation], trusted: Collection[int]) -> list[Operation]:
    """Lets a synced read be stale unless the leader of a `trusted` epoch surely answered it.

    A member that serves under a later leader has all that an epoch committed. So an epoch's own
    leader answered each sync whose zxid is not the epoch's last.
    """
    last = {zxid >> 32: zxid for zxid in sorted(it.zxid for it in history)}

    def excused(operation: Operation) -> Operation:
        zxid = operation.zxid_synced
        if zxid is None or (zxid >> 32 in trusted and zxid < last.get(zxid >> 32, 0)):
            return operation
        return dataclasses.replace(operation, verb="recall")

    return list(map(excused, history))


@functools.cache
def checker() -> Path:
    target = REPOSITORY / "target/linearizable"
    command = ["cargo", "build", "--quiet", "--release", "--locked", f"--target-dir={target}"]
    subprocess.run(command, cwd=REPOSITORY / "tests/linearizable", check=True)
    return target / "release/linearizable"


def _unlinearizable(keys: Keys, seconds: float) -> Iterator[str]:
    lines = "".join(";".join(map(_encode, operations)) + "\n" for operations in keys.values())
    try:
        output = subprocess.check_output([checker()], input=lines, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise Failure(f"the checker reached no verdict in {seconds:g} s") from None
    for key, verdict in zip(keys, output.split(), strict=True):
        if verdict != "true":
            yield f"{key} is not linearizable"


def _encode(operation: Operation) -> str:
    # A stale read only has to be true by its answer.
    called = operation.answered if operation.verb == "recall" else operation.called
    answered = "-" if operation.answered is None else operation.answered
    return " ".join(map(str, [called, answered, operation.verb, *operation.numbers]))


def _out_of_order(keys: Keys) -> Iterator[str]:
    for operations in keys.values():
        seen: dict[str, int] = defaultdict(int)
        for it in operations:
            if it.verb == "append" and it.answered is not None:
                seen[it.client] = it.numbers[1] + 1
            elif it.verb in ("read", "recall"):
                if it.numbers[0] < seen[it.client]:
                    yield f"a session went back in time: {it}"
                seen[it.client] = it.numbers[0]


def _wrong_events(keys: Keys) -> Iterator[str]:
    """Between two reads that watch comes one event if the node changed, and otherwise none."""
    for operations in keys.values():
        reads = sorted((it for it in operations if it.events is not None), key=lambda it: it.client)
        for first, second in itertools.pairwise(reads):
            # Reading a missing node sets no watch.
            is_watching = first.client == second.client and first.numbers[0] > 0
            due = int(first.numbers != second.numbers)
            if is_watching and second.events != due:
                yield f"a watch fired {second.events} times, not {due}: {second}"
