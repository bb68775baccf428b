"""`ringkeeper status`, as a health check uses it."""

import pytest

from programs import run


@pytest.mark.stops_server
def test_status_succeeds_only_while_serving(binary, server):
    assert "Mode: standalone" in run(binary, "status", server.config).stdout

    server.stop()

    stopped = run(binary, "status", server.config, check=False)
    assert stopped.returncode != 0
    assert "Mode:" not in stopped.stdout
