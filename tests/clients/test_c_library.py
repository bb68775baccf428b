"""Runs the scenarios in scenarios.c."""

import pytest

from programs import run


@pytest.mark.parametrize("scenario", ["multi", "watches", "acl", "ephemeral"])
def test_c_library(c_scenarios, server, root, scenario):
    run(c_scenarios, server.address, root, scenario)
