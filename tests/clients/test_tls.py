"""TLS on the client ports."""

import contextlib
import json
import os
import re
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
from kazoo.exceptions import InvalidACLError, NoAuthError
from kazoo.security import CREATOR_ALL_ACL, make_acl

import secured
from harness import servers
from harness.certificates import CA, RSA, Authority, Identity, openssl, store_settings
from programs import PATIENCE, java_shell, run
from secured import answers, await_log, kazoo_tls, session

PASSWORD = "hunter2-store"
VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]
# Every way in which Java's spelling of a name differs from OpenSSL's.
ODD_SUBJECT = r'/DC=org/O=A, "B" #1=2/OU=x+UID=y/emailAddress=a@b/CN=Zoë '
ODD_ID = r"CN=Zoë\ ,1.2.840.113549.1.9.1=#1603614062,OU=x+UID=y,O=A\, \"B\" \#1\=2,DC=org"


@pytest.fixture(scope="module")
def own(authority):
    return authority.issue("/CN=server", key=RSA)


@pytest.fixture(scope="module")
def alice(authority):
    return authority.issue("/O=users/CN=alice")


@pytest.fixture(scope="module")
def shared(binary, tmp_path_factory, authority, own):
    settings = {"X509AuthenticationProvider.superUser": "CN=admin"}
    directory = tmp_path_factory.mktemp("tls")
    with secured.with_tls(binary, directory, own.store, authority.certificate, settings) as server:
        yield server


@pytest.fixture
def serve(binary, tmp_path, authority, own):
    def serve(settings=None, key_store=own.store, trust_store=authority.certificate):
        return secured.with_tls(binary, tmp_path, key_store, trust_store, settings)

    return serve


def keytool(*words):
    run("keytool", "-J-XX:TieredStopAtLevel=1", *words, "-noprompt")


def pkcs12(identity, *flags):
    path = identity.key.with_suffix(".p12")
    password = f"pass:{PASSWORD}"
    openssl("pkcs12", "-export", "-in", identity.store, "-out", path, "-passout", password, *flags)
    return path


def non_signing_ca(authority):
    return authority.issue("/CN=mute", extension=f"{CA} keyUsage=digitalSignature")


def passwords():
    return {f"ssl.{store}.password": PASSWORD for store in ("keyStore", "trustStore")}


def test_a_certificate_is_an_identity(shared, authority, alice):
    def as_user(identity):
        return session(shared.secure_address, **kazoo_tls(authority, identity))

    with as_user(alice) as zk:
        zk.create("/alice", b"secret", acl=CREATOR_ALL_ACL)
        assert zk.get_acls("/alice")[0] == [make_acl("x509", "CN=alice,O=users", all=True)]
        with pytest.raises(InvalidACLError):
            zk.create("/bad", acl=[make_acl("x509", "alice", all=True)])
    with as_user(authority.issue("/CN=bob")) as zk, pytest.raises(NoAuthError):
        zk.get("/alice")
    with session(shared.address) as zk, pytest.raises(NoAuthError):
        zk.get("/alice")
    with as_user(authority.issue("/CN=admin")) as zk:
        assert zk.get("/alice")[0] == b"secret"
    with as_user(authority.issue(ODD_SUBJECT)) as zk:
        zk.create("/odd", acl=CREATOR_ALL_ACL)
        assert zk.get_acls("/odd")[0][0].id.id == ODD_ID


def test_the_java_client_connects(shared, authority, alice):
    properties = {
        "client.secure": "true",
        "clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty",
        "ssl.keyStore.location": alice.store,
        "ssl.trustStore.location": authority.certificate,
    }
    flags = [f"-Dzookeeper.{key}={value}" for key, value in properties.items()]
    commands = ("create /java hello", "get /java", "whoami")
    address = shared.secure_address
    output = java_shell(shared, *commands, flags=flags, jars=secured.NETTY, address=address)
    assert "\nhello\n" in output
    assert "x509: CN=alice,O=users" in output


def test_large_values_and_deep_pipelines_arrive_whole(binary, shared, authority, alice):
    value = os.urandom(1_000_000)
    with session(shared.secure_address, **kazoo_tls(authority, alice)) as zk:
        zk.create("/large", value)
        replies = [zk.get_async("/large") for _ in range(20)]
        assert all(reply.get(timeout=PATIENCE)[0] == value for reply in replies)
    stores = ("--trust-store", authority.certificate, "--key-store", alice.store)
    bench = (binary, "bench", "--server", shared.secure_address, *stores, "--json")
    for load in (("--requests=20000",), ("--requests=300", "--value-size=300000", "--nodes=5")):
        report = json.loads(run(*bench, "--connections=4", "--reads=50", *load).stdout)
        assert (report["requests"], report["errors"]) == (int(load[0].split("=")[1]), 0)


@pytest.mark.parametrize("version", VERSIONS)
def test_only_a_trusted_certificate_in_date_gets_in(shared, authority, alice, tmp_path, version):
    def gets_in(identity):
        return answers(shared.secure_port, authority.certificate, identity, version)

    # It has the real root's name, so only the signature tells them apart.
    forger = Authority(tmp_path)
    for names in ("DNS:a", None):
        assert gets_in(authority.issue("/CN=a", names))
        assert not gets_in(forger.issue("/CN=a", names))
        assert not gets_in(authority.issue("/CN=a", names, days=-1))
    assert gets_in(Authority(tmp_path, "/CN=middle", authority).issue("/CN=a", None))
    assert not gets_in(None)
    assert not gets_in(forger.identity)
    assert not gets_in(authority.issue("/CN=a", extension="extendedKeyUsage=serverAuth"))
    assert gets_in(authority.issue("/CN=a", extension="keyUsage=digitalSignature"))
    assert not gets_in(authority.issue("/CN=a", extension="keyUsage=keyAgreement"))

    for holder in (alice, authority.issue("/CN=old", None), non_signing_ca(authority)):
        upstart = Authority(tmp_path, parent=authority, holder=holder)
        assert not gets_in(upstart.issue("/CN=admin")), "only a CA may issue"


def test_a_session_resumes_only_while_its_certificate_is_in_date(shared, authority):
    target, brief = (shared.secure_port, authority.certificate), authority.issue("/CN=brief")
    authority.shorten(brief, seconds=8)
    clients = [secured.ResumingClient(*target, brief, version) for version in VERSIONS]
    for client in clients:
        assert [client.connect() for _ in range(3)] == ["new", "resumed", "resumed"]
    servers.wait_until(lambda: not answers(*target, brief), "the certificate to expire")
    assert [client.connect() for client in clients] == ["refused", "refused"]


def test_the_secure_port_takes_no_plain_text(serve):
    with serve() as server:
        with socket.create_connection((servers.HOST, server.secure_port), PATIENCE) as plain:
            plain.sendall(b"srvr" * 4)
            with contextlib.suppress(ConnectionError):
                assert b"Zookeeper" not in plain.recv(100)
        await_log(server, "takes only TLS")


def test_with_only_a_secure_port_no_other_is_open(serve, authority, alice):
    server = serve()
    lines = server.config.read_text().splitlines(keepends=True)
    server.config.write_text("".join(it for it in lines if not it.startswith("clientPort")))
    server.launch()
    try:
        servers.wait_until(lambda: servers.is_open(servers.HOST, server.secure_port), "the port")
        servers.wait_until(
            lambda: answers(server.secure_port, authority.certificate, alice), "TLS to be served"
        )
        sockets = run("ss", "-Hltnp").stdout.splitlines()
        listening = [it.split()[3] for it in sockets if f"pid={server.pid}," in it]
        assert [it.rpartition(":")[2] for it in listening] == [str(server.secure_port)]
        assert "no client can connect" not in secured.log(server)
    finally:
        server.kill()


def test_a_unified_port_takes_both_and_enforcement_still_holds(serve, authority, alice):
    settings = {
        "client.portUnification": "true",
        "ssl.clientAuth": "want",
        "enforce.auth.enabled": "true",
        "enforce.auth.schemes": "x509",
    }
    with serve(settings) as server:
        assert answers(server.port, authority.certificate)
        with session(server.address, **kazoo_tls(authority, alice)) as zk:
            assert zk.exists("/")
        with secured.RawSession(server.port) as raw:
            assert raw.request(secured.PING) == secured.AUTH_REQUIRED
            assert raw.is_hung_up()


def test_without_client_auth_a_certificate_proves_nothing(serve, authority, alice):
    with serve({"ssl.clientAuth": "none"}) as server:
        assert answers(server.secure_port, authority.certificate)
        with (
            session(server.secure_address, **kazoo_tls(authority, alice)) as zk,
            pytest.raises(InvalidACLError),
        ):
            zk.create("/a", acl=CREATOR_ALL_ACL)


@pytest.mark.parametrize(
    ("offered", "chosen"), [("P-384:P-256:X25519", "X25519|256"), ("P-384", "384")]
)
def test_the_slow_key_exchange_is_only_for_clients_with_no_other(shared, alice, offered, chosen):
    command = ["openssl", "s_client", "-connect", shared.secure_address, "-groups", offered]
    command += ["-cert", alice.store, "-key", alice.store]
    output = subprocess.run(command, input="", capture_output=True, text=True, timeout=60).stdout
    assert re.search(f"Temp Key: [^\\n]*({chosen})", output), output


def test_versions_ciphers_and_client_names_can_be_restricted(serve, authority, alice):
    settings = {
        "ssl.enabledProtocols": "TLSv1.2",
        "ssl.ciphersuites": "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,TLS_AES_256_GCM_SHA384",
        "ssl.clientHostnameVerification": "true",
    }
    with serve(settings) as server:
        target = (server.secure_port, authority.certificate)
        assert answers(*target, alice)
        assert not answers(*target, authority.issue("/CN=localhost", "DNS:elsewhere"))
        await_log(server, "not for 127.0.0.1")
        assert not answers(*target, alice, ssl.TLSVersion.TLSv1_3)
        assert not answers(*target, alice, ciphers="ECDHE-RSA-AES128-GCM-SHA256")


@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_keytool_stores_with_old_certificates(serve, authority, tmp_path, kind):
    """As kazoo's own tests have them: X.509 v1, with no alternative names."""
    old = authority.issue("/CN=localhost", None, RSA)
    assert "Version: 1" in openssl("x509", "-in", old.certificate, "-text")
    keys, trusted = tmp_path / "keys.jks", tmp_path / "trusted.jks"
    source = ("-srckeystore", pkcs12(old), "-srcstorepass", PASSWORD)
    store = ("-storetype", kind, "-storepass", PASSWORD, "-keystore")
    keytool("-importkeystore", *source, *store, keys)
    keytool("-importcert", "-file", authority.certificate, *store, trusted)
    with (
        serve(passwords(), keys, trusted) as server,
        session(server.secure_address, **kazoo_tls(authority, old)) as zk,
    ):
        assert zk.exists("/")
    assert PASSWORD not in secured.log(server)


@pytest.mark.parametrize(
    "flags",
    [("pkcs12",), ("pkcs12", "-legacy"), ("pkcs8", "-v1", "PBE-SHA1-3DES"), ("pkcs8",)],
    ids=" ".join,
)
def test_openssl_stores(serve, authority, alice, tmp_path, flags):
    own = Authority(tmp_path, "/CN=middle", authority).issue("/CN=server")
    if flags[0] == "pkcs12":
        store = pkcs12(own, *flags[1:])
    else:
        key = openssl(*flags, "-topk8", "-in", own.key, "-passout", f"pass:{PASSWORD}")
        store = own.store
        store.write_text(store.read_text().replace(own.key.read_text(), key), newline="\r\n")
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    with serve({"ssl.keyStore.passwordPath": tmp_path / "password"}, store) as server:
        assert answers(server.secure_port, authority.certificate, alice)


def test_a_self_signed_certificate_in_the_trust_store_is_trusted(serve, authority, tmp_path):
    loner = Authority(tmp_path, "/CN=loner")
    with serve(trust_store=loner.certificate) as server:
        assert answers(server.secure_port, authority.certificate, loner.identity)


def test_an_expired_certificate_in_the_trust_store_cannot_renew_itself(
    serve, authority, alice, tmp_path
):
    def signed_again(identity, days):
        old, new = identity.certificate, tmp_path / f"{days}-{identity.store.name}"
        signed = openssl("x509", "-in", old, "-key", identity.key, "-days", days)
        new.write_text(identity.key.read_text() + signed)
        return Identity(identity.key, new, new)

    peer = authority.issue("/CN=peer", days=-1)
    loner = Authority(tmp_path, "/CN=loner")
    trusted = tmp_path / "trusted.pem"
    held = (peer, signed_again(loner.identity, -1), alice)
    trusted.write_text("".join(it.certificate.read_text() for it in held))
    with serve({"4lw.commands.whitelist": "mntr"}, trust_store=trusted) as server:
        target = (server.secure_port, authority.certificate)
        assert answers(*target, alice)
        for identity in (peer, signed_again(peer, 9), loner.identity, loner.issue("/CN=loner2")):
            assert not answers(*target, identity)
        await_log(server, "vouches for nobody")
        for store in ("key", "trust"):
            assert server.mntr(f"certificate_expiry_days_client_{store}") == 1


def test_a_peer_in_the_trust_store_vouches_for_nobody_else(serve, authority, alice, tmp_path):
    holders = [alice, non_signing_ca(authority)]
    trusted = tmp_path / "trusted.pem"
    trusted.write_text("".join(it.certificate.read_text() for it in holders))
    with serve(trust_store=trusted) as server:
        target = (server.secure_port, authority.certificate)
        assert answers(*target, alice)
        assert not answers(*target, authority.issue("/O=users/CN=alice"))
        for holder in holders:
            assert not answers(*target, Authority(tmp_path, holder=holder).issue("/CN=admin"))


@pytest.mark.parametrize("version", VERSIONS)
def test_the_protocol_key_names_the_only_version(serve, authority, alice, version):
    with serve({"ssl.protocol": version.name.replace("_", ".")}) as server:
        target = (server.secure_port, authority.certificate, alice)
        assert [it for it in VERSIONS if answers(*target, it)] == [version]


def test_a_bad_store_stops_the_start_in_one_line(binary, serve, authority, own, alice, tmp_path):
    def file(content):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.store"
        path.write_bytes(content)
        return path

    for store, cause in [
        (tmp_path / "absent", "cannot read"),
        (Path("/dev/zero"), "over 4 MiB"),
        (file(b""), "not PEM, PKCS12 or JKS"),
        (
            file(bytes.fromhex("feedfeed 00000002 00000001 00000001" + "00" * 14 + "ff" * 24)),
            "damaged",
        ),
        (file(pkcs12(own).read_bytes()[:500]), "PKCS12"),
        (pkcs12(own), "password is wrong"),
        (own.certificate, "needs both"),
        (file(alice.key.read_bytes() + own.certificate.read_bytes()), "not for its private key"),
    ]:
        config = serve({"ssl.keyStore.password": "hunter2-wrong"}, store).config
        result = run(binary, "serve", config, check=False)
        assert result.returncode == 2
        [line] = result.stdout.splitlines()
        assert "ssl.keyStore.location" in line
        assert cause in line
        assert "hunter2" not in line


def test_certificates_are_reloaded_and_sessions_stay(serve, authority, own, alice, tmp_path):
    keys, trusted = tmp_path / "keys.pem", tmp_path / "trusted.pem"
    keys.write_text(own.store.read_text())
    trusted.write_text(authority.certificate.read_text())
    successor = Authority(tmp_path, "/CN=successor")
    newcomer = successor.issue("/CN=newcomer")
    with (
        serve({"client.certReload": "true"}, keys, trusted) as server,
        session(server.secure_address, **kazoo_tls(authority, alice)) as zk,
    ):
        keys.write_text("half written")
        await_log(server, "keeping what was loaded before")
        resuming = secured.ResumingClient(server.secure_port, authority.certificate, alice)
        assert [resuming.connect(), resuming.connect()] == ["new", "resumed"]

        keys.write_text(successor.issue("/CN=server").store.read_text())
        trusted.write_text(successor.certificate.read_text())
        target = (server.secure_port, successor.certificate)
        servers.wait_until(lambda: answers(*target, newcomer), "the reload")
        assert not answers(*target, alice)
        assert resuming.connect() == "refused"
        assert zk.exists("/")


def test_sighup_reloads_certificates_that_are_not_watched(serve, authority, own, alice, tmp_path):
    keys, successor = tmp_path / "keys.pem", Authority(tmp_path, "/CN=successor")
    keys.write_text(own.store.read_text())
    with serve(key_store=keys) as server:
        keys.write_text(successor.issue("/CN=server").store.read_text())
        assert answers(server.secure_port, authority.certificate, alice)
        os.kill(server.pid, signal.SIGHUP)
        target = (server.secure_port, successor.certificate)
        servers.wait_until(lambda: answers(*target, alice), "the reload")


def test_handshakes_beyond_zookeepers_limit_are_refused(serve, authority, alice):
    with serve({"netty.server.outstandingHandshake.limit": 1}) as server:
        target = (server.secure_port, authority.certificate, alice)
        with socket.create_connection((servers.HOST, server.secure_port), PATIENCE) as stalled:
            stalled.sendall(b"\x16\x03\x01")
            servers.wait_until(lambda: not answers(*target), "a refusal")
        servers.wait_until(lambda: answers(*target), "room for a handshake")


def test_stalled_handshakes_are_bounded_and_hold_up_nobody(serve, authority, alice):
    def stall(source):
        address = (servers.HOST, server.secure_port)
        connection = stack.enter_context(socket.create_connection(address, PATIENCE, (source, 0)))
        connection.sendall(b"\x16\x03\x01")
        return connection

    settings = {"maxClientCnxns": 2, "nio.sessionlessCnxnTimeout": 1000}
    with serve(settings) as server, contextlib.ExitStack() as stack:
        first, *_ = [stall("127.0.0.2") for _ in range(9)]
        await_log(server, "the most that maxClientCnxns allows")
        assert answers(server.secure_port, authority.certificate, alice)
        assert len(first.makefile("rb").read()) < 10, "it is hung up on, with at most an alert"


def test_bench_verifies_the_server(binary, serve, authority, alice, tmp_path):
    with serve(key_store=authority.issue("/CN=a", "DNS:elsewhere").store) as server:
        bench = (binary, "bench", "--server", server.secure_address, "--key-store", alice.store)

        def attempt(trusted, *flags):
            return run(*bench, "--requests=1", "--trust-store", trusted, *flags, check=False)

        assert "not trusted" in attempt(Authority(tmp_path, "/CN=other").certificate).stdout
        assert "not for 127.0.0.1" in attempt(authority.certificate).stdout
        assert attempt(authority.certificate, "--no-hostname-verification").returncode == 0


def test_status_and_check_work_on_a_server_with_only_a_secure_port(binary, serve, authority, alice):
    with serve({"4lw.commands.whitelist": "*"}) as server:
        assert f"secureClientPort={server.secure_port}\n" in server.word("conf")
        lines = server.config.read_text().splitlines()
        secure_only = server.config.with_name("secure.cfg")
        secure_only.write_text("\n".join(it for it in lines if not it.startswith("clientPort")))
        assert "Mode: standalone" in run(binary, "status", secure_only).stdout
        with secure_only.open("a") as file:
            file.write("\nssl.keyStore.location=missing.pem")
        checked = run(binary, "check", secure_only, check=False)
        assert checked.returncode == 2
        assert "missing.pem" in checked.stdout


@pytest.mark.parametrize("switch", ["admin.forceHttps", "admin.portUnification"])
def test_the_admin_server_takes_https_and_certificates(
    binary, serve, authority, own, alice, switch
):
    port = servers.free_port()
    settings = {
        "admin.enableServer": "true",
        "admin.serverAddress": servers.HOST,
        "admin.serverPort": port,
        "admin.needClientAuth": "true",
        switch: "true",
        **store_settings("ssl.quorum", own.store, authority.certificate),
    }

    def get(scheme, command, identity=None):
        flags = ["--cert", identity.store] if identity else []
        flags += ["--cacert", authority.certificate, "--header", "Authorization: x509"]
        url = f"{scheme}://{servers.HOST}:{port}/commands/{command}"
        words = ["curl", "--silent", "--noproxy", "*", "--max-time", str(PATIENCE), *flags, url]
        return json.loads(run(*words, check=False).stdout or "{}")

    with (
        serve(settings) as server,
        session(server.secure_address, **kazoo_tls(authority, alice)) as client,
    ):
        client.set_acls("/", CREATOR_ALL_ACL)
        assert len(get("https", "connections", alice)["secure_connections"]) == 1
        assert get("https", "snapshot?streaming=false", alice)["error"] is None
        assert "Not authorized" in get("https", "snapshot", authority.issue("/CN=bob"))["error"]
        assert "secure_connections" in run(binary, "admin", "cons", server.config).stdout
        assert get("https", "ruok") == {}
        plain = get("http", "snapshot").get("error", "").partition(";")[0]
        assert plain == ("" if switch == "admin.forceHttps" else "Not authenticated")
