"""Settings that few sites use. Those that take `subject` run on ZooKeeper too."""

import base64
import contextlib
import hashlib
import http.client
import json
import socket
import ssl
import struct

import pytest
from kazoo.exceptions import BadArgumentsError, InvalidACLError, NoAuthError
from kazoo.security import CREATOR_ALL_ACL, READ_ACL_UNSAFE, make_acl

import secured
from harness import servers
from harness.certificates import store_settings
from programs import PATIENCE, run
from secured import RawSession, await_log, session
from tools import Tool

AUTH = 100
PROVIDERS = "org.apache.zookeeper.server.auth"
PROMETHEUS = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider"
WORDS = {"4lw.commands.whitelist": "cons,mntr"}
BOTH = pytest.mark.parametrize("subject", ["ringkeeper", "zookeeper"])


def auth(connection, scheme, secret):
    fields = b"".join(struct.pack("!i", len(it)) + it for it in (scheme, secret))
    return connection.request(AUTH, bytes(4) + fields)


@BOTH
def test_ensemble_names_digest_hashes_and_any_sasl_user(binary, tmp_path, subject):
    settings = {
        **secured.SASL_PROVIDER,
        "authProvider.2": f"{PROVIDERS}.EnsembleAuthenticationProvider",
        "ensembleAuthName": "red, green",
        "letAnySaslUserDoX": "anyone",
        "DigestAuthenticationProvider.digestAlg": "SHA3-256",
    }
    text = f'Server {{ {secured.DIGEST_MODULE} user_ann="${{ann}}!"; }};'
    properties = {**secured.jaas(tmp_path, "server", text), "ann": "a"}
    with secured.new(binary, tmp_path, settings, properties, subject) as server:
        with RawSession(server.port) as connection:
            assert [auth(connection, b"ensemble", it) for it in (b"green", b"")] == [0, 0]
            with pytest.raises((struct.error, ConnectionError)):
                auth(connection, b"ensemble", b"blue")
        with session(server.address, auth_data=[("digest", "u:p")]) as zk:
            zk.create("/own", acl=CREATOR_ALL_ACL)
            expected = base64.b64encode(hashlib.sha3_256(b"u:p").digest()).decode()
            assert zk.get_acls("/own")[0][0].id.id == f"u:{expected}"
            zk.create("/staff", b"x", [make_acl("sasl", "anyone", read=True)])
            with pytest.raises(NoAuthError):
                zk.get("/staff")
        login = {"mechanism": "DIGEST-MD5", "username": "ann", "password": "a!"}
        with session(server.address, sasl_options=login) as zk:
            assert zk.get("/staff")[0] == b"x"


@BOTH
def test_no_digest_a_tiny_buffer_and_the_words(binary, tmp_path, subject):
    settings = {**WORDS, "DigestAuthenticationProvider.enabled": "false", "preAllocSize": "64M"}
    with secured.new(binary, tmp_path, settings, {"jute.maxbuffer": 200}, subject) as server:
        with RawSession(server.port) as connection:
            assert ",lcxid=0x0," in server.word("cons")
            assert auth(connection, b"digest", b"u:p") == secured.AUTH_FAILED
        with session(server.address) as zk:
            zk.create("/small", bytes(100), ephemeral=True)
            with pytest.raises(InvalidACLError):
                zk.create("/n", acl=[make_acl("digest", "u:x", all=True)])
        assert "not in the whitelist" in server.word("stmk")
        values = dict(line.split("\t") for line in server.word("mntr").splitlines())
        texts = {
            name for name, it in values.items() if not it.lstrip("-")[0].isdigit() or ":" in it
        }
        assert texts <= {"zk_version", "zk_server_state"}


def test_a_leader_commits_nothing_that_a_java_member_cannot_read(start_ensemble):
    ensemble = start_ensemble("follower", {"jute.maxbuffer": 10 << 20}, is_java=True)
    leader, java = ensemble.roles()[0], ensemble.members[2]
    with session(leader.address) as zk:
        with pytest.raises(BadArgumentsError):
            zk.create("/large", bytes(3 << 20))
        zk.create("/fits", bytes((2 << 20) - 2000))
    await_log(leader, "give every member the flag -Djute.maxbuffer")
    with session(java.address) as zk:
        zk.sync("/")
        assert sorted(zk.get_children("/")) == ["fits", "zookeeper"]


def test_without_java_the_files_limit_counts_and_acls_are_checked_early(start_ensemble):
    settings = {"jute.maxbuffer": 10 << 20, "enableEagerACLCheck": "true", **WORDS}
    leader, (follower, _) = start_ensemble("follower", settings).roles()
    with session(follower.address) as zk:

        def is_taken():
            with contextlib.suppress(BadArgumentsError):
                return zk.create("/large", bytes(3 << 20), READ_ACL_UNSAFE)

        servers.wait_until(is_taken, "every member to be known as ringkeeper")
        before = leader.mntr("proposal_count")
        with pytest.raises(NoAuthError):
            zk.set("/large", b"")
        assert leader.mntr("proposal_count") == before
    assert follower.mntr("cnt_follower_sync_time") >= 1


def test_a_close_that_lists_nothing_is_the_same_to_java_history_and_audit(binary, start_ensemble):
    settings = {"closeSessionTxn.enabled": "false", "audit.enable": "true", **WORDS}
    ensemble = start_ensemble("follower", settings, is_java=True)
    with session(ensemble.roles()[0].address) as zk:
        zk.create("/a/b", ephemeral=True, makepath=True)
    for member in ensemble.members:
        with session(member.address) as zk:
            zk.create("/after", sequence=True)
            assert zk.get_children("/a") == []
        assert member.mntr("digest_mismatches_count") == 0
    first = ensemble.members[0]
    assert "session ended" in Tool(binary)("history", first.config, "--path", "/a/b")[-1]
    await_log(first, "znode=/a/b\tresult=success")
    assert "SessionCloseOrExpire\tznode=/a/b" in first.log()


def test_a_raised_extra_size_admits_a_java_leaders_large_close(start_ensemble, monkeypatch):
    monkeypatch.setenv(
        "JVMFLAGS", "-Djute.maxbuffer=4096 -Dzookeeper.jute.maxbuffer.extrasize=999999"
    )
    first, _, java = start_ensemble("leader", {}, is_java=True).members
    with session(java.address) as zk:
        for result in [zk.create_async(f"/{n:03000}", ephemeral=True) for n in range(100)]:
            result.get()
    with session(first.address) as zk:
        zk.sync("/")
        assert zk.get_children("/") == ["zookeeper"]
    assert first.log().count("synced with leader") == 1


def test_compressed_snapshots_are_small_and_come_back(binary, tmp_path):
    settings = {"snapshot.compression.method": "snappy", "4lw.commands.whitelist": "csnp"}
    with servers.ringkeeper(binary, tmp_path, settings) as server:
        with session(server.address) as zk:
            for number in range(10):
                zk.create(f"/{number}", bytes([number]) * 500_000)
        server.word("csnp")
        pattern = "ringkeeper/snapshot.[1-9a-f]*"
        servers.wait_until(lambda: any(server.data.glob(pattern)), "a snapshot")
        [file] = server.data.glob(pattern)
        assert file.stat().st_size < 500_000
    Tool(binary)("backup", server.config, "--to", tmp_path / "backup")
    restored = servers.ringkeeper(binary, tmp_path / "restored")
    Tool(binary)("restore", tmp_path / "backup", "--to", restored.data)
    for each in (server, restored):
        with each, session(each.address) as zk:
            assert zk.get("/9")[0] == b"\x09" * 500_000


def test_shedding_connections(binary, tmp_path, stack):
    port = servers.free_port()
    settings = {"admin.enableServer": "true", "admin.serverPort": port, **WORDS}
    server = stack.enter_context(servers.ringkeeper(binary, tmp_path, settings))
    for _ in range(8):
        stack.enter_context(RawSession(server.port))
    token = (server.data / "ringkeeper/admin.token").read_text()
    headers = dict(line.split(": ", 1) for line in token.splitlines())

    def shed(percentage, headers=headers):
        with contextlib.closing(http.client.HTTPConnection(servers.HOST, port)) as connection:
            body = json.dumps({"percentage": percentage})
            connection.request("POST", "/commands/shed_connections", body, headers)
            answer = connection.getresponse()
            return answer.status, json.load(answer).get("connections_shed")

    assert [shed(25, {}), shed(101), shed(25)] == [(401, None), (400, None), (200, 2)]
    servers.wait_until(lambda: server.word("cons").count("sid=") == 6, "two to be closed")


def test_metrics_over_tls_and_on_ipv4_alone(binary, tmp_path, authority):
    port, own = servers.free_port(), authority.issue("/CN=server")
    settings = {
        "metricsProvider.className": PROMETHEUS,
        "metricsProvider.httpsPort": port,
        "java.net.preferIPv4Stack": "true",
        **store_settings("metricsProvider.ssl", own.store, authority.certificate),
    }

    def scrape(identity):
        with secured.tls_socket(port, authority.certificate, identity) as connection:
            connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            return connection.makefile().read()

    with servers.ringkeeper(binary, tmp_path, settings) as server:
        assert "znode_count" in scrape(authority.issue("/CN=prometheus"))
        with pytest.raises(secured.TLS_REFUSALS):
            scrape(None)
        assert f"TLS on 0.0.0.0:{port}" in server.log()
        assert "serving /metrics on" not in server.log()


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("JKS", "EC -groupname secp256r1"),
        ("PKCS12", "EC -groupname secp384r1"),
        ("PKCS12", "RSA"),
        ("JKS", "Ed25519"),
    ],
)
def test_a_key_store_that_keytool_has_made(binary, tmp_path, kind, key):
    store = tmp_path / "store"
    words = f"-storetype {kind} -storepass secret -keypass secret -dname CN=server -keyalg {key}"
    run("keytool", "-genkeypair", "-keystore", store, *words.split())
    settings = {
        "ssl.keyStore.password": "secret",
        "ssl.trustStore.password": "secret",
        "ssl.clientAuth": "none",
    }
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with secured.with_tls(binary, tmp_path, store, store, settings) as server:
        plain = socket.create_connection((servers.HOST, server.secure_port), PATIENCE)
        with context.wrap_socket(plain) as connection:
            connection.sendall(b"srvr")
            assert connection.recv(9) == b"Zookeeper"
