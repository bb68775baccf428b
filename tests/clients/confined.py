"""Runs a command as an ordinary user, under a login's default limits and a seccomp profile.

Usage: confined.py PROFILE COMMAND...  The profile is in Docker's format.
"""

import ctypes
import json
import os
import resource
import sys
from pathlib import Path

NOBODY = 65534
LIMITS = {resource.RLIMIT_NOFILE: (1024, 4096), resource.RLIMIT_MEMLOCK: (8 << 20, 8 << 20)}
ALLOW, ERRNO = 0x7FFF_0000, 0x0005_0000
OPERATORS = {"SCMP_CMP_MASKED_EQ": 7}


class Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("value_two", ctypes.c_uint64),
    )


def main(profile_path, *command):
    profile = json.loads(Path(profile_path).read_text())
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    assert profile["defaultAction"] == "SCMP_ACT_ERRNO"
    rules = ctypes.c_void_p(seccomp.seccomp_init(ERRNO | profile["defaultErrnoRet"]))
    for rule in profile["syscalls"]:
        assert rule["action"] == "SCMP_ACT_ALLOW"
        comparisons = [
            Comparison(it["index"], OPERATORS[it["op"]], it["value"], it["valueTwo"])
            for it in rule.get("args", [])
        ]
        array = (Comparison * len(comparisons))(*comparisons)
        for name in rule["names"]:
            number = seccomp.seccomp_syscall_resolve_name(name.encode())
            # As in Docker, a call that the library has not heard of is left out.
            if number != -1:
                assert seccomp.seccomp_rule_add_array(rules, ALLOW, number, len(array), array) == 0

    for kind, limits in LIMITS.items():
        hard = resource.getrlimit(kind)[1]
        ceiling = limits[1] if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(kind, [min(limit, ceiling) for limit in limits])
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    # So that only the program's own choice of modes protects its files.
    os.umask(0)
    assert seccomp.seccomp_load(rules) == 0
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
