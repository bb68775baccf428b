"""The Java, C and kazoo clients keep the password that a resume hands them."""

import pytest

from harness import servers
from programs import ask_holders, run, running

PUBLIC = "ringkeeper.publicSessionPasswords=true\n"


@pytest.mark.stops_server
def test_sessions_survive_a_move_to_secret_passwords_and_back_to_zookeeper(
    server, connect, java, c_scenarios, binary, tmp_path
):
    config = server.config.read_text()

    def restart(extra):
        server.stop()
        server.config.write_text(config + extra)
        server.start()

    restart(PUBLIC)
    zk = connect()
    zk.create("/lease", ephemeral=True)
    with (
        running(*java("Latch"), server.address) as latch,
        running(c_scenarios, server.address, "", "lease") as lease,
    ):

        def assert_all_hold():
            assert ask_holders(latch) == "holders [a, a, a], changes [+a]"
            assert ask_holders(lease) == "holders [c]"
            servers.wait_until(lambda: zk.connected, "kazoo to come back")
            assert zk.retry(zk.exists, "/lease")

        assert_all_hold()
        restart("")
        assert_all_hold()
        servers.wait_until(lambda: "has a secret password" in server.log(), "the change")
        restart("")
        assert_all_hold()

        restart(PUBLIC)
        assert_all_hold()
        servers.wait_until(lambda: "that ZooKeeper accepts" in server.log(), "the change back")
        server.stop()
        zookeeper = servers.zookeeper(tmp_path, {})
        zookeeper.config.write_text(config)
        zookeeper.port = server.port
        said = run(binary, "export", server.config, "--to", server.data).stdout
        assert "passwords" not in said
        with zookeeper:
            assert_all_hold()
