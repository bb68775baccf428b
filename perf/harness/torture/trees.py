"""What the members hold when the clients have stopped."""

import time
from collections.abc import Iterable, Iterator, Mapping

from harness import client
from harness.servers import Failure
from harness.torture import clients
from harness.torture.cluster import Cluster
from harness.torture.history import Operation
from harness.torture.member import Member

# Each node's data and stat as sent, and its children.
Tree = Mapping[str, tuple[bytes, list[str]]]


def agreed(cluster: Cluster) -> Tree:
    cluster.wait(lambda: not _read(cluster.leader, clients.LOCKS)[clients.LOCKS][1], "locks to go")
    tree = _read(cluster.leader, clients.ROOT)
    for member in cluster.others(cluster.leader):
        other = _read(member, clients.ROOT)
        if paths := sorted(it for it in {*tree, *other} if tree.get(it) != other.get(it)):
            raise Failure(
                f"members {cluster.leader} and {member} differ at {len(paths)} znodes, such as "
                f"{paths[-1]}:\n{tree.get(paths[-1])}\n{other.get(paths[-1])}"
            )
    return tree


def last_reads(tree: Tree, keys: Iterable[str]) -> Iterator[Operation]:
    """These expose a write that was lost after the clients had left its key."""
    now = time.monotonic_ns()
    for key in keys:
        body, children = tree.get(key, (None, []))
        if key.startswith(clients.REGISTERS):
            yield Operation("end", key, now, now, "read", clients.register_numbers(body))
        elif key.startswith(clients.SEQUENCES):
            names = sorted(children, key=lambda name: name[-10:])
            tokens = tuple(int(name.partition("-")[0]) for name in names)
            yield Operation("end", key, now, now, "list", tokens)


def _read(member: Member, root: str) -> Tree:
    # Opening a session is a write, so the member is up to date whoever leads.
    session = member.session(patience=30)
    tree, level = {}, [root]
    while level:
        bodies = list(session.pipeline(map(client.get_data, level)))
        lists = list(session.pipeline(map(client.get_children, level)))
        for path, body, names in zip(level, bodies, lists, strict=True):
            tree[path] = (body, sorted(client.strings(names)))
        level = [f"{path}/{name}" for path in level for name in tree[path][1]]
    session.close()
    return tree
