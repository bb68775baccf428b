"""The Java, C and kazoo clients keep the password that a resume hands them."""

import contextlib
import select
import socket
import socketserver
import threading

import pytest

from harness import servers
from programs import ask_holders, run, running

PUBLIC = "ringkeeper.publicSessionPasswords=true\n"


@contextlib.contextmanager
def forwarding(port, to_port):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            target = (servers.HOST, to_port)
            with contextlib.suppress(OSError), socket.create_connection(target) as far:
                other = {self.request: far, far: self.request}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    class Forwarder(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

    with Forwarder((servers.HOST, port), Handler) as forwarder:
        threading.Thread(target=forwarder.serve_forever, args=(0.02,)).start()
        try:
            yield
        finally:
            forwarder.shutdown()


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
        zookeeper.config.write_text(f"{config}clientPort={zookeeper.port}\n")
        said = run(binary, "export", server.config, "--to", server.data).stdout
        assert "passwords" not in said
        # ZooKeeper 3.8.0 can leave a connection that comes during its start open and unanswered.
        with zookeeper, forwarding(server.port, zookeeper.port):
            assert_all_hold()
