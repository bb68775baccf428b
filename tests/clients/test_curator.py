"""Runs the scenarios in Recipes.java and Latch.java."""

from functools import partial

import pytest

from harness import servers
from harness.ensemble import Ensemble
from programs import ask_holders, run, running


@pytest.mark.parametrize("scenario", ["locks", "leader", "cache", "barriers", "counters"])
def test_curator(java, server, root, scenario):
    run(*java("Recipes"), server.address, root, scenario)


def test_a_rolling_restart_leaves_a_latch_with_its_holder(java, binary, tmp_path):
    with (
        Ensemble(partial(servers.ringkeeper, binary), tmp_path, {}) as ensemble,
        running(*java("Latch"), ensemble.address) as latch,
    ):
        unchanged = "holders [a, a, a], changes [+a]"
        assert ask_holders(latch) == unchanged
        leader, followers = ensemble.roles()
        for member in [leader, *followers]:
            member.stop()
            member.start()
            ensemble.roles()
            assert ask_holders(latch) == unchanged
