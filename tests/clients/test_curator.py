"""Runs the scenarios in Recipes.java."""

import pytest

from harness import servers
from programs import QUICK_JVM, SOURCES, run

# Comes after ZOOKEEPER_CLASSPATH, so a Curator there wins. Its manifest names the other jars.
DEBIAN_CURATOR = "/usr/share/java/curator-recipes.jar"


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    classes = tmp_path_factory.mktemp("java")
    classpath = servers.classpath(DEBIAN_CURATOR, str(classes))
    run("javac", "-cp", classpath, "-d", classes, SOURCES / "Recipes.java")
    return servers.java("Recipes", QUICK_JVM, [DEBIAN_CURATOR, str(classes)])


@pytest.mark.parametrize("scenario", ["locks", "leader", "cache", "barriers", "counters"])
def test_curator(recipes, server, root, scenario):
    run(*recipes, server.address, root, scenario)
