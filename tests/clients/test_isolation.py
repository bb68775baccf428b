"""Small forms of perf/isolation. Nothing here is timed."""

from functools import partial

import pytest

from harness import servers
from harness.isolation.scenarios import SCENARIOS, Lab

HARM = ["bystanders dropped", "bystanders expired", "failed reads", "failed writes", "elections"]


@pytest.mark.parametrize(
    ("name", "seconds"),
    [
        ("busy-disk", 10),
        ("slow-watchers", 2),
        ("wide-tree", 1),
        ("fan-out", 1),
        ("catch-up", 1),
        ("large-close", 1),
    ],
)
def test_no_bystander_is_harmed(binary, tmp_path, name, seconds):
    figures = SCENARIOS[name](Lab(partial(servers.ringkeeper, binary), tmp_path, seconds, 50))
    assert [figures[it] for it in HARM] == [0] * len(HARM), figures
    assert "failure" not in figures
    assert figures.get("prompt watchers closed", 0) == 0
