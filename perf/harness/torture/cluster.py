"""The members together: who leads, and whether they are well."""

import contextlib
import re
import time
from collections.abc import Callable, Sequence

from harness import client
from harness.servers import Failure, wait_until
from harness.torture.member import Member

RECOVERY_SECONDS = 60


class Cluster:
    def __init__(self, members: Sequence[Member]) -> None:
        self.members = list(members)
        self.ringkeepers = [it for it in members if not it.is_java]
        # As of the last `recover`.
        self.leader = members[0]
        self.epochs_led_by_ringkeeper: set[int] = set()

    def others(self, *members: Member) -> list[Member]:
        return [it for it in self.members if it not in members]

    def recover(self, members: Sequence[Member] = ()) -> None:
        """Waits until these, or all, have one leader and each of them commits a write."""
        members = members or self.members
        try:
            self.wait(lambda: self._commits_on(members), "the members to serve and commit")
        except Failure as failure:
            modes = ", ".join(f"{it}: {it.mode() or 'not serving'}" for it in self.members)
            raise Failure(f"{failure}\nModes: {modes}") from None

    def wait(self, condition: Callable[[], object], what: str) -> None:
        """A failed request only means that the condition does not hold yet."""

        def holds() -> object:
            self.check_alive()
            with contextlib.suppress(Failure, OSError):
                return condition()
            return False

        wait_until(holds, what, RECOVERY_SECONDS, pause=0.1)

    def check_alive(self) -> None:
        for member in self.members:
            check_alive(member)

    def check_digests(self) -> None:
        for member in self.ringkeepers:
            if re.search(r"zk_digest_mismatches_count\t[1-9]", member.word("mntr")):
                raise Failure(f"member {member} found that its tree differs from the leader's")

    def leader_clock_error(self) -> float:
        """Seconds from what the leader's clock was set to, to what it stamps on a write."""
        self.recover()
        session = self.leader.session()
        stamp = client.mtime_ms(session.call(client.set_data("/", b""))) / 1000
        session.close()
        return abs(stamp - time.time() - self.leader.clock_offset)

    def _commits_on(self, members: Sequence[Member]) -> bool:
        modes = [it.mode() for it in members]
        if sorted(modes) != ["follower"] * (len(members) - 1) + ["leader"]:
            return False
        self.leader = members[modes.index("leader")]
        epochs = set()
        for member in members:
            session = member.session()
            session.call(client.set_data("/", b""))
            epochs.add(session.zxid_seen >> 32)
            session.close()
        status = re.search(r"Zxid: (\w+)\nMode: leader", self.leader.word("srvr"))
        if not status or epochs != {int(status[1], 16) >> 32}:
            return False
        if not self.leader.is_java:
            self.epochs_led_by_ringkeeper |= epochs
        return True


def check_alive(member: Member) -> None:
    if (status := member.exit_status()) is not None:
        raise Failure(f"member {member} exited with {status}. Its log ends:\n{member.log_tail()}")
