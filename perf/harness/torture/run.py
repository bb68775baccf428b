"""One run: clients and faults, and then the verdict."""

import contextlib
import random
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import client, script
from harness.servers import Failure
from harness.torture import clients, faults, history, judge, trees
from harness.torture.clients import Client
from harness.torture.cluster import Cluster
from harness.torture.history import Operation
from harness.torture.member import Member

# A healthy ensemble answers a client's every turn.
_TURNS_ANSWERED_MIN = 0.05


@dataclass(frozen=True)
class Plan:
    binary: Path
    seed: int
    seconds: float
    faults: Sequence[str]
    members: int
    java_members: Sequence[int]


def problems(plan: Plan, directory: Path) -> list[str]:
    """Leaves the members' logs in `directory`, and the history and stores if there is a problem."""
    found: list[str] = []
    with _cluster(plan, directory) as cluster:
        started = time.monotonic()
        numbers = range(plan.members)
        crowd = [kind(cluster.members, n, plan.seed) for kind in clients.KINDS for n in numbers]
        tree = None
        try:
            with _running(crowd):
                _inflict(plan, cluster, directory)
            found += _starved(crowd, time.monotonic() - started)
            cluster.recover()
            tree = trees.agreed(cluster)
            cluster.check_alive()
        except (Failure, OSError) as failure:
            found.append(str(failure))
        for member in cluster.members:
            member.kill()

        operations = [operation for each in crowd for operation in each.history]
        if tree is not None:
            operations += trees.last_reads(tree, {it.key for it in operations})
        if plan.java_members:
            operations = judge.excuse_java_syncs(operations, cluster.epochs_led_by_ringkeeper)
        found += _judged(operations)
        found += [complaint for each in crowd for complaint in each.complaints]
        found += [f"member {it} panicked" for it in cluster.ringkeepers if "panicked" in it.log()]
        if found:
            history.save(operations, directory / "history.txt")
            for member in cluster.members:
                ballast = shutil.ignore_patterns("ballast")
                shutil.copytree(member.data, member.data.with_name("store"), ignore=ballast)
    return found


@contextlib.contextmanager
def _cluster(plan: Plan, directory: Path) -> Iterator[Cluster]:
    with contextlib.ExitStack() as stack:
        members = []
        for number in range(1, plan.members + 1):
            binary = None if number in plan.java_members else plan.binary
            member = Member(number, plan.members, binary, directory / str(number))
            stack.callback(member.volume.unmount)
            stack.callback(member.kill)
            member.launch()
            members.append(member)
        cluster = Cluster(members)
        cluster.recover()
        session = cluster.leader.session(patience=30)
        parents = (clients.ROOT, clients.REGISTERS, clients.SEQUENCES, clients.LOCKS)
        session.run(map(client.create, parents))
        session.close()
        yield cluster


@contextlib.contextmanager
def _running(crowd: Sequence[Client]) -> Iterator[None]:
    for each in crowd:
        each.start()
    try:
        yield
    finally:
        for each in crowd:
            each.stopping.set()
        for each in crowd:
            each.join()


def _inflict(plan: Plan, cluster: Cluster, directory: Path) -> None:
    """Deals the kinds from a shuffled deck, so that each comes at least once, and soon."""

    def say(text: str) -> None:
        line = f"{time.monotonic():.3f} {time.strftime('%T', time.gmtime())} {text}"
        script.progress(line)
        with (directory / "faults.txt").open("a") as file:
            print(line, file=file)

    deadline = time.monotonic() + plan.seconds
    dice = random.Random(plan.seed)
    injector = faults.Faults(cluster, dice, say)
    deck: list[str] = []
    dealt = 0
    while dealt < len(plan.faults) or time.monotonic() < deadline:
        deck = deck or dice.sample(plan.faults, len(plan.faults))
        # Time for the clients to go home.
        time.sleep(dice.uniform(0.8, 1.5))
        cluster.check_alive()
        cluster.check_digests()
        faults.KINDS[deck.pop()](injector)
        cluster.recover()
        say(f"  recovered, and {cluster.leader} leads")
        dealt += 1
    time.sleep(0.5)


def _starved(crowd: Sequence[Client], seconds: float) -> Iterator[str]:
    for each in crowd:
        answers = sum(it.answered is not None and it.verb != "recall" for it in each.history)
        if answers < _TURNS_ANSWERED_MIN * seconds / each.pause_seconds:
            yield f"{each.name} had only {answers} answers in {seconds:.0f} s"


def _judged(operations: Sequence[Operation]) -> list[str]:
    counts = Counter("unanswered" if it.answered is None else it.verb for it in operations)
    counts["events"] = sum(it.events or 0 for it in operations)
    script.progress(", ".join(f"{count:,} {verb}" for verb, count in sorted(counts.items())))
    started = time.monotonic()
    try:
        return judge.violations(operations)
    except Failure as failure:
        return [str(failure)]
    finally:
        script.progress(f"judging took {time.monotonic() - started:.1f} s")
