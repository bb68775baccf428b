"""A network namespace for each member, routed through the run's own. Clients reach every member."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.servers import Failure

_PARENT = "RINGKEEPER_TORTURE_PARENT_NAMESPACES"


def isolate_this_script() -> None:
    """Starts it again in network and mount namespaces that have no way out.

    Routes, mounts and their loop devices then go when its last process does, however that ends.
    """
    if os.geteuid() != 0:
        raise Failure("this needs root, for loop devices")
    current = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "mnt")]
    parent = os.environ.get(_PARENT)
    if parent is None:
        os.environ[_PARENT] = " ".join(current)
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        flags = ["--net", "--mount", "--propagation=private"]
        os.execvp("unshare", ["unshare", *flags, sys.executable, *sys.argv])
    if "net:[" not in parent or any(name in parent for name in current):
        raise Failure(f"{_PARENT} is set outside new namespaces")
    _run("ip link set lo up")
    _run("mount -t tmpfs tmpfs /run")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def host(number: int) -> str:
    return f"10.0.{number}.2"


def add(number: int) -> None:
    _run(f"ip netns add member{number}")
    _run(f"ip link add to{number} type veth peer name uplink netns member{number}")
    _run(f"ip address add 10.0.{number}.1/24 dev to{number}")
    _run(f"ip link set to{number} up")
    ip = " ".join([*launcher(number), "ip"])
    _run(f"{ip} address add {host(number)}/24 dev uplink")
    _run(f"{ip} link set lo up")
    _run(f"{ip} link set uplink up")
    _run(f"{ip} route add default via 10.0.{number}.1")


def launcher(number: int) -> list[str]:
    return ["nsenter", f"--net=/run/netns/member{number}"]


@contextlib.contextmanager
def cut(links: Iterable[tuple[int, int]]) -> Iterator[None]:
    """Silently drops what the first of each pair sends to the second."""
    with contextlib.ExitStack() as stack:
        for source, target in links:
            rule = f"from {host(source)} to {host(target)} blackhole"
            _run(f"ip rule add {rule}")
            stack.callback(_run, f"ip rule delete {rule}")
        yield


def _run(line: str) -> None:
    subprocess.run(line.split(), check=True)
