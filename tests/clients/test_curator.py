"""Runs the scenarios in Recipes.java and Latch.java."""

from functools import partial

import pytest

from harness import servers
from harness.ensemble import Ensemble
from programs import QUICK_JVM, SOURCES, run, running

# Comes after ZOOKEEPER_CLASSPATH, so a Curator there wins. Its manifest names the other jars.
DEBIAN_CURATOR = "/usr/share/java/curator-recipes.jar"


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    classes = tmp_path_factory.mktemp("java")
    classpath = servers.classpath(DEBIAN_CURATOR, str(classes))
    run("javac", "-cp", classpath, "-d", classes, SOURCES / "Recipes.java", SOURCES / "Latch.java")
    return lambda main: servers.java(main, QUICK_JVM, [DEBIAN_CURATOR, str(classes)])


@pytest.mark.parametrize("scenario", ["locks", "leader", "cache", "barriers", "counters"])
def test_curator(java, server, root, scenario):
    run(*java("Recipes"), server.address, root, scenario)


def test_a_rolling_restart_leaves_a_latch_with_its_holder(java, binary, tmp_path):
    with (
        Ensemble(partial(servers.ringkeeper, binary), tmp_path, {}) as ensemble,
        running(*java("Latch"), ensemble.address) as latch,
    ):

        def report():
            print(file=latch.stdin, flush=True)
            for line in latch.stdout:
                if line.startswith("holders"):
                    return line.strip()
                print(line, end="")

        unchanged = "holders [a, a, a], changes [+a]"
        assert report() == unchanged
        leader, followers = ensemble.roles()
        for member in [leader, *followers]:
            member.stop()
            member.start()
            ensemble.roles()
            assert report() == unchanged
