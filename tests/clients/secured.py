"""Servers and sessions for the tests of TLS and SASL."""

import contextlib
import os
import socket
import ssl
import struct

from kazoo.client import KazooClient

from harness import servers
from harness.certificates import store_settings
from programs import PATIENCE, QUICK_JVM

SASL_PROVIDER = {"authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider"}
DIGEST_MODULE = "org.apache.zookeeper.server.auth.DigestLoginModule required"
# ZooKeeper 3.9 otherwise has no DIGEST-MD5 client, and verifies no member's name.
NOT_FIPS = "-Dzookeeper.fips-mode=false"
# Debian's ZooKeeper leaves these out of its manifest.
NETTY = [f"/usr/share/java/netty-{name}.jar" for name in ("codec", "resolver")]

# How a server turns down a TLS client. A closed port is not among them.
TLS_REFUSALS = (ssl.SSLError, ConnectionResetError, BrokenPipeError)

AUTH_FAILED = -115
AUTH_REQUIRED = -124
PING = 11
SASL = 102


def new(binary, directory, settings, properties=None, subject=None):
    """A server that is not yet started. `properties` are passed as -D flags."""
    flags = [f"-D{key}={value}" for key, value in (properties or {}).items()]
    if (subject or os.environ.get("RINGKEEPER_TEST_SUBJECT")) == "zookeeper":
        main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        command = servers.java(main, [*QUICK_JVM, NOT_FIPS, *flags], NETTY)
        netty = {"serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory"}
        return servers.Server("ZooKeeper", command, directory, {**netty, **settings})
    command = ["env", "RINGKEEPER_LOG=debug", str(binary), "serve", *flags]
    return servers.Server("ringkeeper", command, directory, settings)


def with_tls(binary, directory, key_store, trust_store, settings=None, properties=None):
    port = servers.free_port()
    ports = {"secureClientPort": port, "secureClientPortAddress": servers.HOST}
    stores = store_settings("ssl", key_store, trust_store)
    server = new(binary, directory, {**ports, **stores, **(settings or {})}, properties)
    server.secure_port, server.secure_address = port, f"{servers.HOST}:{port}"
    return server


def jaas(directory, name, text):
    """The property that names a new JAAS file."""
    path = directory / f"{name}.jaas"
    path.write_text(text, encoding="utf-8")
    return {"java.security.auth.login.config": path}


def start(*members):
    for member in members:
        member.launch()
    for member in members:
        member.await_serving()


def log(server):
    return (server.config.parent / "server.log").read_text(errors="replace")


def await_log(server, text):
    """ZooKeeper has other words, so nothing is expected of it."""
    if server.name == "ringkeeper":
        try:
            servers.wait_until(lambda: text in log(server), f"{text!r} in the log", PATIENCE)
        finally:
            print(server.log_tail())


@contextlib.contextmanager
def session(address, **options):
    client = KazooClient(address, timeout=PATIENCE, **options)
    try:
        client.start(PATIENCE)
        yield client
    finally:
        client.stop()
        client.close()


def kazoo_tls(authority, identity=None):
    files = {"certfile": str(identity.store), "keyfile": str(identity.key)} if identity else {}
    return {"use_ssl": True, "ca": str(authority.certificate), **files}


def tls_context(trusted, identity=None, version=None, ciphers=None):
    context = ssl.create_default_context(cafile=trusted)
    context.check_hostname = False
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if identity:
        context.load_cert_chain(identity.store)
    if version:
        context.minimum_version = context.maximum_version = version
    if ciphers:
        context.set_ciphers(ciphers)
    return context


def tls_socket(port, *arguments, **options):
    plain = socket.create_connection((servers.HOST, port), PATIENCE)
    return tls_context(*arguments, **options).wrap_socket(plain)


class ResumingClient:
    """It offers each connection the TLS session of the one before."""

    def __init__(self, port, *arguments):
        self._port, self._context, self._session = port, tls_context(*arguments), None

    def connect(self):
        """Returns "new", "resumed" or "refused"."""
        plain = socket.create_connection((servers.HOST, self._port), PATIENCE)
        with (
            contextlib.suppress(*TLS_REFUSALS),
            self._context.wrap_socket(plain, session=self._session) as connection,
        ):
            connection.sendall(b"srvr")
            if connection.recv(9) == b"Zookeeper":
                self._session = connection.session
                return "resumed" if connection.session_reused else "new"
        return "refused"


def answers(*arguments, **options):
    """Whether `srvr` is answered over a `tls_socket`."""
    try:
        with tls_socket(*arguments, **options) as connection:
            connection.sendall(b"srvr")
            return connection.recv(9) == b"Zookeeper"
    except TLS_REFUSALS:
        return False


class RawSession:
    """Shows the codes and the hang-ups that client libraries hide."""

    def __init__(self, port):
        self._socket = socket.create_connection((servers.HOST, port), PATIENCE)
        self._input = self._socket.makefile("rb")
        self._exchange(struct.pack("!iqiqi16s", 0, 0, 30_000, 0, 16, b""))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._input.close()
        self._socket.close()

    def request(self, op, body=b""):
        """The reply's code."""
        return struct.unpack_from("!iqi", self._exchange(struct.pack("!ii", 1, op) + body))[2]

    def sasl(self, token):
        return self.request(SASL, struct.pack("!i", len(token)) + token)

    def is_hung_up(self):
        return self._input.read() == b""

    def _exchange(self, frame):
        self._socket.sendall(struct.pack("!i", len(frame)) + frame)
        return self._input.read(*struct.unpack("!i", self._input.read(4)))
