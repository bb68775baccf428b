"""What the clients asked, and what they were told."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(slots=True)
class Operation:
    """`verb` and `numbers` are those of tests/linearizable. Times are monotonic nanoseconds."""

    client: str
    key: str
    called: int
    # None if it may take effect at any later time, or never.
    answered: int | None
    verb: str
    numbers: tuple[int, ...] = ()
    # The highest that the client had seen by the answer.
    zxid: int = 0
    # For a read that followed a sync through a Java member, the same by the sync's answer.
    zxid_synced: int | None = None
    # For a read that sets a watch, the key's events since the last such read.
    events: int | None = None

    def __str__(self) -> str:
        answered = "never" if self.answered is None else f"{self.answered / 1e9:.6f}"
        words = [f"{self.called / 1e9:.6f}", answered, self.client, self.key, self.verb]
        words += [*map(str, self.numbers), f"zxid={self.zxid:#x}"]
        return " ".join(words if self.events is None else [*words, f"events={self.events}"])


def by_key(history: Iterable[Operation]) -> dict[str, list[Operation]]:
    """In the order called."""
    keys = defaultdict(list)
    for operation in sorted(history, key=lambda it: it.called):
        keys[operation.key].append(operation)
    return keys


def save(history: Iterable[Operation], path: Path) -> None:
    with path.open("w") as file:
        for operations in by_key(history).values():
            file.writelines(f"{operation}\n" for operation in operations)
