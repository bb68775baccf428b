"""The Java and C shells, checked through kazoo."""

import pytest
from kazoo.exceptions import NoAuthError, QuotaExceededError

from programs import c_shell, java_shell


def test_three_clients_see_each_others_writes(server, zk, root):
    zk.create(f"{root}/python", b"written-by-kazoo")
    c_shell(server, f"create {root}/c")
    c_shell(server, f"set {root}/c written-by-c")

    output = java_shell(
        server,
        f"create {root}/java written-by-java",
        f"get {root}/python",
        f"get {root}/c",
        f"ls {root}",
    )

    assert "written-by-kazoo" in output
    assert "written-by-c" in output
    assert "[c, java, python]" in output
    assert "written-by-java" in c_shell(server, f"get {root}/java")
    assert "written-by-kazoo" in c_shell(server, f"get {root}/python")
    assert zk.get(f"{root}/java")[0] == b"written-by-java"
    assert zk.get(f"{root}/c")[0] == b"written-by-c"


def test_java_shell_manages_nodes(server, zk, root):
    output = java_shell(
        server,
        f"create -s {root}/job- first",
        f"create -e {root}/lease",
        f"create -c {root}/box",
        f"create {root}/tree",
        f"create {root}/tree/leaf",
        f"getAllChildrenNumber {root}",
        f"getEphemerals {root}",
        f"set -v 7 {root}/tree stale",
        f"set -s -v 0 {root}/tree fresh",
        f"delete {root}/tree",
        f"deleteall {root}/tree",
        f"get {root}/tree",
    )

    lines = output.splitlines()
    assert f"Created {root}/job-0000000000" in lines
    assert "5" in lines
    assert f"[{root}/lease]" in lines
    assert f"version No is not valid : {root}/tree" in lines
    assert "dataVersion = 1" in lines
    assert f"Node not empty: {root}/tree" in lines
    assert f"Node does not exist: {root}/tree" in lines
    assert sorted(zk.get_children(root)) == ["box", "job-0000000000"]


def test_java_shell_sets_acls(server, zk, connect, root):
    output = java_shell(
        server,
        f"create {root}/vault gold",
        "addauth digest ada:lovelace",
        "whoami",
        f"setAcl {root}/vault auth::cdrwa",
        f"getAcl {root}/vault",
        f"create {root}/notice hello ip:127.0.0.0/8:r",
        f"set {root}/notice defaced",
    )

    assert "digest: ada" in output
    assert "'digest,'ada:" in output
    assert f"Insufficient permission : {root}/notice" in output
    assert zk.get(f"{root}/notice")[0] == b"hello"
    with pytest.raises(NoAuthError):
        zk.get(f"{root}/vault")
    assert connect(auth_data=[("digest", "ada:lovelace")]).get(f"{root}/vault")[0] == b"gold"


def test_soft_quota_counts_usage_and_refuses_nothing(server, zk, root):
    zk.create(f"{root}/before", b"123")

    output = java_shell(
        server,
        f"setquota -n 2 {root}",
        f"create {root}/after 12345",
        f"listquota {root}",
        f"delquota {root}",
        f"listquota {root}",
    )

    assert f"Output quota for {root} count=2,bytes=-1" in output
    assert f"Output stat for {root} count=3,bytes=8" in output
    assert f"quota for {root} does not exist" in output


def test_hard_quota_refuses_until_it_is_deleted(server, zk, root):
    java_shell(server, f"setquota -N 2 {root}")
    zk.create(f"{root}/fits")
    with pytest.raises(QuotaExceededError):
        zk.create(f"{root}/excess")

    java_shell(server, f"delquota {root}")
    zk.create(f"{root}/excess")
