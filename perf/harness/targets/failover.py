"""How long a client of a follower goes without an acknowledged write when the leader is killed."""

import itertools
import os
import signal
import time

from harness import client
from harness.client import Refused, Session
from harness.ensemble import Ensemble
from harness.load import Json
from harness.servers import Failure, wait_until
from harness.targets.lab import Lab

WRITES = 50
# Client libraries wait up to a second before they reconnect, which would hide the servers' time.
RETRY_SECONDS = 0.002


def leader_kill(lab: Lab) -> Json:
    numbers = itertools.count()

    def turn(ensemble: Ensemble) -> Json:
        # The member that was last restarted is cold.
        lab.load.run(ensemble.address, workload="set", warmup=0, duration=lab.seconds / 2)
        lab.settle()
        leader, followers = ensemble.roles()
        number = next(numbers)
        # Either may lead next, so each has the client as often.
        session = Session(followers[number // 2 % 2].port)
        path = f"/failover-{number}"
        session.call(client.create(path))

        acknowledged = [write(session, path) for _ in range(WRITES)][-1:]
        # Not `kill`, whose wait for the exit would count against the survivors.
        os.kill(leader.pid, signal.SIGKILL)
        acknowledged += [write(session, path) for _ in range(WRITES)]
        session.close()
        leader.kill()
        leader.start()
        ensemble.roles()
        return {"figure": 1000 * max(b - a for a, b in itertools.pairwise(acknowledged))}

    return lab.take_turns(lab.ensembles, lab.rounds, turn)


def write(session: Session, path: str) -> float:
    """Reconnects until the write is acknowledged, and returns when that was."""
    is_connected = True

    def attempt() -> bool:
        nonlocal is_connected
        try:
            if not is_connected:
                session.resume()
            session.call(client.set_data(path, bytes(100)))
        except Refused:
            raise
        except (Failure, OSError):
            is_connected = False
            return False
        return True

    wait_until(attempt, "a write to be acknowledged", seconds=60, pause=RETRY_SECONDS)
    return time.monotonic()
