"""The faults. Each starts on a healthy ensemble and undoes itself. The caller awaits recovery."""

import contextlib
import itertools
import os
import random
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from harness import client, elections
from harness.torture import damage, network
from harness.torture.cluster import Cluster, check_alive
from harness.torture.member import SYNC_SECONDS, Member

_HOUR = 3600
_CLOCK_OFFSETS = (-400 * 24 * _HOUR, -_HOUR, -30, 30, _HOUR, 400 * 24 * _HOUR)
# A member may stop on meeting damage, with a message and one of these.
_ORDERLY_EXITS = (1, 3)


class Faults:
    def __init__(self, cluster: Cluster, dice: random.Random, say: Callable[[str], None]) -> None:
        self._cluster = cluster
        self._dice = dice
        self._say = say

    def kill_one(self) -> None:
        self._restart([self._dice.choice(self._cluster.others(self._cluster.leader))])

    def kill_leader(self) -> None:
        self._restart([self._cluster.leader])

    def kill_busy_leader(self) -> None:
        """A plain kill seldom finds a write under way. Here writes first pile up unread, or
        proposed but not committed, or committed behind the back of one member."""
        leader = self._cluster.leader
        rest = self._cluster.others(leader)
        way, member = self._dice.randrange(3), self._dice.choice(rest)
        with contextlib.ExitStack() as stack:
            if way == 0:
                self._say(f"pause {leader}, then kill it")
                os.kill(leader.pid, signal.SIGSTOP)
            elif way == 1:
                self._say(f"stall the disks of {_names(rest)}, then kill {leader}")
                for each in rest:
                    stack.enter_context(each.volume.stalled())
            else:
                self._say(f"drop {leader.number}>{member.number}, then kill {leader}")
                stack.enter_context(network.cut(_one_way([leader], [member])))
            self._hold(0.4)
            self._kill([leader])
        self._hold(1.5)
        leader.launch()

    def kill_all(self) -> None:
        self._restart(self._cluster.members)

    def term_leader(self) -> None:
        leader = self._cluster.leader
        self._say(f"SIGTERM to {leader}")
        leader.stop()
        self._hold(1)
        leader.launch()

    def handover(self) -> None:
        leader = self._cluster.leader
        if leader.is_java:
            self.term_leader()
            return
        self._say(f"ask {leader} to hand over")
        elections.ask_to_hand_over(leader)

    def pause(self) -> None:
        member = self._victim(self._cluster.members)
        self._say(f"pause {member}")
        os.kill(member.pid, signal.SIGSTOP)
        self._hold()
        os.kill(member.pid, signal.SIGCONT)

    def partition(self) -> None:
        with self._partitioned():
            self._hold()

    def partition_and_kill(self) -> None:
        with self._partitioned():
            self._hold()
            self._restart([self._victim(self._cluster.members)])
            self._hold()

    def depose(self) -> None:
        """Two leaders at once. Both sides of a plain partition give up at about the same time, so
        the majority is restarted, and elects while the old leader still waits for it."""
        leader = self._cluster.leader
        minority = [leader, *self._sample(self._cluster.others(leader), self._spare() - 1)]
        majority = self._cluster.others(*minority)
        self._say(f"cut off {_names(minority)}, and restart the rest")
        with network.cut(_both_ways(minority, majority)):
            self._kill(majority)
            self._launch(majority)
            self._cluster.recover(majority)
            time.sleep(SYNC_SECONDS / 2)

    def power(self) -> None:
        """A quorum's disks stall, and then lose what waits for them. That quorum comes back first,
        so whatever was acknowledged without one of its disks is gone."""
        members = self._cluster.members
        quorum = self._sample(members, len(members) - self._dice.choice([0, self._spare()]))
        self._say(f"stall the disks of {_names(quorum)}, then cut all power")
        with contextlib.ExitStack() as stack:
            for member in quorum:
                stack.enter_context(member.volume.stalled())
            time.sleep(self._dice.uniform(0.2, 0.5))
            self._signal_kill(members)
            for member in quorum:
                member.volume.power_off()
        for member in members:
            member.kill()
        for member in quorum:
            member.volume.remount()
        self._launch(quorum)
        self._cluster.recover(quorum)
        self._launch(self._cluster.others(*quorum))

    def stall(self) -> None:
        member = self._victim(self._cluster.members)
        self._say(f"stall the disk of {member}")
        with member.volume.stalled():
            self._hold()

    def clock(self) -> None:
        """The clocks stay wrong during later faults."""
        for member in self._cluster.ringkeepers:
            offsets = [it for it in _CLOCK_OFFSETS if it != member.clock_offset]
            member.set_clock(self._dice.choice(offsets))
            self._say(f"set the clock of {member} to {member.clock_offset:+} s")
        self._cluster.wait(lambda: self._cluster.leader_clock_error() < 10, "a shifted mtime")

    def full_disk(self) -> None:
        members = self._cluster.ringkeepers
        victims = members if self._dice.random() < 0.3 else [self._victim(members)]
        self._say(f"fill the disks of {_names(victims)}")
        # Long enough to use up the spare segments, and what purge gives back.
        for _ in range(self._dice.randint(15, 40)):
            for member in victims:
                member.volume.fill()
            time.sleep(0.2)
        for member in victims:
            member.volume.free()

    def damage(self) -> None:
        """Nothing else goes wrong until the member has started again and serves."""
        member = self._victim(self._cluster.ringkeepers)
        store = member.data / "ringkeeper"
        # The files that there are differ between runs, and must not change the later faults.
        dice = random.Random(self._dice.random())
        is_running, is_killed = self._dice.random() < 0.5, self._dice.random() < 0.5
        if is_running:
            self._say(f"on running member {member}, {damage.inflict(store, dice)}")
            self._hold()
        if is_running and member.exit_status() in _ORDERLY_EXITS:
            self._say(f"member {member} stopped itself")
            member.kill()
        elif is_killed:
            self._kill([member])
        else:
            member.stop()
        if not is_running:
            self._say(f"on stopped member {member}, {damage.inflict(store, dice)}")
        # Damage to the last batches before a kill passes for a torn write, so it must not vote.
        self._cluster.recover(self._cluster.others(member))
        member.launch()

    def reconfig(self) -> None:
        member = self._victim(self._cluster.members)
        if self._dice.random() < 0.5:
            self._say(f"make {member} an observer")
            line = member.line("observer")
            self._reconfig(member, client.reconfig(joining=line), lambda lines: line in lines)
        else:
            self._say(f"remove {member}")
            request, name = client.reconfig(leaving=str(member.number)), f"server.{member.number}="
            self._reconfig(member, request, lambda lines: name not in lines)
        self._hold(1)
        self._say(f"make {member} a voter")
        voter = member.line()
        self._reconfig(member, client.reconfig(joining=voter), lambda lines: voter in lines)

    def _reconfig(
        self, member: Member, request: client.Request, is_done: Callable[[str], bool]
    ) -> None:
        def attempt() -> bool:
            session = self._cluster.others(member)[0].session()
            lines, _ = client.data_and_version(session.call(client.get_data("/zookeeper/config")))
            if not is_done(lines.decode()):
                session.call(request)
            session.close()
            return is_done(lines.decode())

        self._cluster.wait(attempt, "the reconfig")

    @contextlib.contextmanager
    def _partitioned(self) -> Iterator[None]:
        member = self._victim(self._cluster.members)
        rest = self._cluster.others(member)
        links = self._dice.choice(
            [
                _both_ways([member], rest),
                _both_ways([member], self._sample(rest, 1)),
                _one_way([member], rest),
                _one_way(rest, [member]),
            ]
        )
        self._say(f"drop {', '.join(f'{source}>{target}' for source, target in links)}")
        with network.cut(links):
            yield

    def _restart(self, members: Sequence[Member]) -> None:
        self._say(f"kill {_names(members)}")
        self._kill(members)
        for member in self._sample(members, len(members)):
            self._hold(1.5 / len(members))
            member.launch()

    def _kill(self, members: Sequence[Member]) -> None:
        self._signal_kill(members)
        for member in members:
            member.kill()

    def _signal_kill(self, members: Sequence[Member]) -> None:
        """All at once, with no wait for any to exit."""
        for member in members:
            check_alive(member)
        for member in members:
            os.kill(member.pid, signal.SIGKILL)

    def _launch(self, members: Iterable[Member]) -> None:
        for member in members:
            member.launch()

    def _hold(self, seconds_max: float = 2 * SYNC_SECONDS) -> None:
        """By default, as often too short for the others to notice as long enough."""
        time.sleep(self._dice.uniform(0.1, 1) * seconds_max)

    def _victim(self, members: Sequence[Member]) -> Member:
        anyone, prefers_leader = self._dice.choice(members), self._dice.random() < 0.4
        leader = self._cluster.leader
        return leader if prefers_leader and leader in members else anyone

    def _sample(self, members: Sequence[Member], count: int) -> list[Member]:
        return self._dice.sample(members, count)

    def _spare(self) -> int:
        """How many members a quorum can do without."""
        return len(self._cluster.members) // 2


KINDS: dict[str, Callable[[Faults], None]] = {
    "kill-one": Faults.kill_one,
    "kill-leader": Faults.kill_leader,
    "kill-busy-leader": Faults.kill_busy_leader,
    "kill-all": Faults.kill_all,
    "term-leader": Faults.term_leader,
    "handover": Faults.handover,
    "pause": Faults.pause,
    "partition": Faults.partition,
    "partition-and-kill": Faults.partition_and_kill,
    "depose": Faults.depose,
    "power": Faults.power,
    "stall": Faults.stall,
    "clock": Faults.clock,
    "full-disk": Faults.full_disk,
    "damage": Faults.damage,
    "reconfig": Faults.reconfig,
}


def _one_way(sources: Sequence[Member], targets: Sequence[Member]) -> list[tuple[int, int]]:
    return [(a.number, b.number) for a, b in itertools.product(sources, targets)]


def _both_ways(some: Sequence[Member], others: Sequence[Member]) -> list[tuple[int, int]]:
    return _one_way(some, others) + _one_way(others, some)


def _names(members: Iterable[Member]) -> str:
    return ", ".join(map(str, members))
