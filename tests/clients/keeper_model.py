"""Keeper's operations, made of plain ones on a dictionary, and a generator of both kinds."""

import copy
from collections import deque

import keeper
from harness import client
from harness.client import BAD_VERSION, NO_NODE, NODE_EXISTS, Refused
from keeper import NOT_EMPTY

NO_CHILDREN_FOR_EPHEMERALS = -108


def require(holds, code):
    if not holds:
        raise Refused(code)


def error_of(action, *arguments):
    try:
        action(*arguments)
    except Refused as refusal:
        return refusal.code
    return 0


class Model:
    def __init__(self, top):
        # Each is its data, its version, and whether it is ephemeral.
        self.nodes = {top: [b"", 0, False]}

    def node(self, path, version=-1):
        require(path in self.nodes, NO_NODE)
        require(version in (-1, self.nodes[path][1]), BAD_VERSION)
        return self.nodes[path]

    def children(self, path):
        self.node(path)
        return sorted(it for it in self.nodes if it.rpartition("/")[0] == path)

    def exists(self, path):
        return self.node(path)[1], len(self.children(path))

    def get_data(self, path):
        return self.node(path)[0], self.exists(path)

    def create(self, path, data, ephemeral):
        parent = self.node(path.rpartition("/")[0])
        require(path not in self.nodes, NODE_EXISTS)
        require(not parent[2], NO_CHILDREN_FOR_EPHEMERALS)
        self.nodes[path] = [data, 0, ephemeral]
        return path

    def set_data(self, path, data):
        self.node(path)[:2] = data, self.node(path)[1] + 1
        return self.exists(path)

    def delete(self, path, version=-1):
        self.node(path, version)
        require(not self.children(path), NOT_EMPTY)
        del self.nodes[path]

    def check(self, path, version):
        self.node(path, version)

    def create_if_not_exists(self, path, data, ephemeral):
        return path if path in self.nodes else self.create(path, data, ephemeral)

    def try_remove(self, path, version):
        error_of(self.delete, path, version)

    def check_not_exists(self, path, version):
        require(error_of(self.check, path, version), NODE_EXISTS)

    def check_stat(self, path, version, children):
        self.check(path, version)
        require(children == len(self.children(path)), BAD_VERSION)

    def list_recursive(self, path, _limit):
        found, due = [], deque([path])
        while due:
            found += (children := self.children(due.popleft()))
            due += children
        return found

    def remove_recursive(self, path, limit):
        if path in self.nodes:
            found = [path, *self.list_recursive(path, limit)]
            require(len(found) <= limit, NOT_EMPTY)
            for each in reversed(found):
                self.delete(each)

    def list_with(self, path, kind):
        chosen = [it for it in self.children(path) if kind in (keeper.ALL, 1 + self.node(it)[2])]
        return [(it.rpartition("/")[2], self.exists(it), self.node(it)[0]) for it in chosen]

    def filtered_list(self, path, kind):
        return [it[0] for it in self.list_with(path, kind)], self.exists(path)

    def run(self, name, *arguments, **named):
        """A number is an error."""
        try:
            return getattr(self, name)(*arguments, **named)
        except Refused as refusal:
            return refusal.code

    def multi_read(self, *operations):
        return [self.run(name, *arguments, **named) for name, arguments, named in operations]

    def multi(self, *operations):
        before, results = copy.deepcopy(self.nodes), []
        for name, arguments, named in operations:
            if isinstance(result := self.run(name, *arguments, **named), int):
                self.nodes, after = before, len(operations) - len(results) - 1
                return [0] * len(results) + [result] + [-2] * after
            results.append(result)
        return results


def draw(rng, top, kind=None):
    """The name of an operation, its arguments and its named ones."""
    kind = kind or rng.choice(["write"] * 4 + ["read", "multi", "multi", "multi_read"])
    if kind in ("multi", "multi_read"):
        inner = "write" if kind == "multi" else "read"
        return kind, [draw(rng, top, inner) for _ in range(rng.randint(1, 4))], {}
    path = "/".join([top, *rng.choices("ab", k=rng.choice([1, 2, 2, 3]))])
    version, data = rng.choice([-1, -1, 0, 1]), rng.randbytes(rng.randint(1, 3))
    ephemeral = {"ephemeral": rng.random() < 0.15}
    writes = [
        *[("create_if_not_exists", [path, data], ephemeral)] * 7,
        ("create", [path, data], ephemeral),
        ("set_data", [path, data], {}),
        ("delete", [path], {}),
        ("try_remove", [path, version], {}),
        *[("remove_recursive", [path, rng.randint(0, 6)], {})] * 2,
        ("check", [path, version], {}),
        ("check_not_exists", [path, version], {}),
        ("check_stat", [path, version], {"children": rng.randint(0, 2)}),
    ]
    listed = path.rpartition("/")[0]
    reads = [
        ("exists", [path], {}),
        ("get_data", [path], {}),
        ("filtered_list", [listed, rng.randrange(3)], {}),
        ("list_with", [listed, rng.randrange(3)], {}),
        ("list_recursive", [listed, 100], {}),
    ]
    return rng.choice(writes if kind == "write" else reads)


def request(name, arguments, named):
    make = getattr(keeper, name, None) or getattr(client, name)
    if name in ("multi", "multi_read"):
        return make([request(*it) for it in arguments])
    return make(*arguments, **named)


def normal(name, arguments, _named, result):
    """Paths of one depth may come in any order."""
    if name == "multi_read":
        return [normal(*it, each) for it, each in zip(arguments, result, strict=True)]
    if name == "list_recursive" and isinstance(result, list):
        return [it.count("/") for it in result], sorted(result)
    return result
