"""Runs the scenarios in scenarios.c."""

import pytest

from programs import SOURCES, run


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("c") / "scenarios"
    flags = ["-Wall", "-Wextra", "-DTHREADED", "-pthread"]
    run("gcc", *flags, "-o", path, SOURCES / "scenarios.c", "-lzookeeper_mt")
    return path


@pytest.mark.parametrize("scenario", ["multi", "watches", "acl", "ephemeral"])
def test_c_library(program, server, root, scenario):
    run(program, server.address, root, scenario)
