"""Revoked certificates. Tests that take `subject` run on ZooKeeper too."""

import contextlib
import subprocess

import pytest

import secured
from harness import servers
from harness.certificates import Authority, store_settings
from harness.ensemble import Ensemble
from issuer import Issuer
from programs import PATIENCE
from secured import answers, await_log


@pytest.fixture
def issuer(tmp_path):
    with Issuer(tmp_path / "issuer") as issuer:
        yield issuer


@pytest.fixture
def serve(binary, tmp_path, issuer, stack):
    """Starts a server that checks by `method`. Returns it, and whether it admits an identity."""

    def serve(method, subject="ringkeeper", own=None, more=None):
        port, own = servers.free_port(), own or issuer.issue("/CN=server")
        settings = {
            "secureClientPort": port,
            "secureClientPortAddress": servers.HOST,
            f"ssl.{method}": "true",
            **store_settings("ssl", own.store, issuer.certificate),
            **(more or {}),
        }
        server = stack.enter_context(secured.new(binary, tmp_path, settings, subject=subject))
        server.secure_port = port
        return server, lambda identity: answers(port, issuer.certificate, identity)

    return serve


@pytest.mark.parametrize("subject", ["ringkeeper", "zookeeper"])
@pytest.mark.parametrize("method", ["crl", "ocsp"])
def test_a_client_is_admitted_only_if_it_is_known_not_to_be_revoked(serve, issuer, method, subject):
    expected = {
        issuer.enrol("good"): True,
        issuer.enrol("revoked", is_revoked=True): False,
        issuer.enrol("listed", ["crl"]): True,
        issuer.enrol("listed-revoked", ["crl"], is_revoked=True): False,
        issuer.enrol("answered", ["ocsp"]): method == "ocsp",
        issuer.enrol("answered-revoked", ["ocsp"], is_revoked=True): False,
        issuer.enrol("nowhere", []): False,
    }
    server, admits = serve(method, subject)
    assert {identity: admits(identity) for identity in expected} == expected
    await_log(server, 'the certificate of "CN=revoked" has been revoked')


def test_only_the_issuer_and_its_responder_are_believed(serve, issuer, tmp_path):
    _, admits = serve("ocsp")
    (tmp_path / "other").mkdir()
    signers = {
        Authority(tmp_path / "other").identity: False,
        issuer.issue("/CN=any-holder"): False,
        issuer.issue("/CN=responder", extension="extendedKeyUsage=OCSPSigning"): True,
    }
    for number, (issuer.signer, is_believed) in enumerate(signers.items()):
        assert admits(issuer.enrol(f"client{number}")) == is_believed


def test_a_response_is_stapled_and_what_was_fetched_outlasts_the_issuer(serve, issuer):
    client, unseen = issuer.enrol("client"), issuer.enrol("unseen", ["ocsp"])
    server, admits = serve("ocsp", own=issuer.enrol("server"))
    address = f"{servers.HOST}:{server.secure_port}"
    command = ["openssl", "s_client", "-status", "-connect", address, "-cert", client.store]

    def is_stapled():
        shown = subprocess.run(command, input=b"", capture_output=True, timeout=PATIENCE).stdout
        return b"Cert Status: good" in shown

    servers.wait_until(is_stapled, "a stapled response", PATIENCE)
    assert admits(client)
    issuer.stop()
    assert admits(client)
    assert not admits(unseen)


def test_a_client_that_waits_for_the_issuer_holds_up_no_other(serve, issuer):
    known, new = issuer.enrol("known"), issuer.enrol("new", ["ocsp"])
    _, admits = serve("ocsp")
    assert admits(known)
    meanwhile = []
    issuer.before_answer = lambda: meanwhile.append(admits(known))
    assert admits(new)
    assert meanwhile == [True]


def test_a_client_that_waits_for_the_issuer_counts_as_a_handshake(serve, issuer):
    first, second = issuer.enrol("first", ["ocsp"]), issuer.enrol("second", ["ocsp"])
    server, admits = serve("ocsp", more={"netty.server.outstandingHandshake.limit": 1})
    meanwhile = []
    issuer.before_answer = lambda: meanwhile.append(admits(first))
    assert admits(second)
    assert meanwhile == [False]
    await_log(server, "as many handshakes are under way")
    issuer.before_answer = lambda: None
    servers.wait_until(lambda: admits(first), "room for a handshake")


def test_https_refuses_the_revoked_and_answers_while_it_waits_for_the_issuer(
    binary, tmp_path, issuer
):
    port, own = servers.free_port(), issuer.issue("/CN=server")
    settings = {
        "admin.enableServer": "true",
        "admin.serverPort": port,
        "admin.portUnification": "true",
        "admin.needClientAuth": "true",
        "ssl.quorum.ocsp": "true",
        **store_settings("ssl.quorum", own.store, issuer.certificate),
    }

    def admits(identity):
        with (
            contextlib.suppress(*secured.TLS_REFUSALS),
            secured.tls_socket(port, issuer.certificate, identity) as connection,
        ):
            connection.sendall(b"GET /commands/ruok HTTP/1.0\r\n\r\n")
            return b" 200 " in connection.recv(100)
        return False

    with servers.ringkeeper(binary, tmp_path, settings) as server:
        assert not admits(issuer.enrol("revoked", is_revoked=True))
        await_log(server, 'HTTPS port: the certificate of "CN=revoked" has been revoked')
        meanwhile = []
        issuer.before_answer = lambda: meanwhile.append(server.admin("/commands/ruok")[0])
        assert admits(issuer.enrol("good", ["ocsp"]))
        assert meanwhile == [200]


def test_a_revoked_member_stays_out(binary, tmp_path, issuer, stack):
    own = {n: issuer.enrol(f"member{n}", is_revoked=n == "3") for n in "123"}

    def make(directory, common):
        stores = store_settings("ssl.quorum", own[directory.name].store, issuer.certificate)
        settings = {**common, **stores, "sslQuorum": "true", "ssl.quorum.ocsp": "true"}
        subject = "zookeeper" if directory.name == "1" else "ringkeeper"
        return secured.new(binary, directory, settings, subject=subject)

    java, ours, revoked = stack.push(Ensemble(make, tmp_path, {"tickTime": 500})).members
    secured.start(java, ours)
    revoked.launch()
    await_log(ours, 'the certificate of "CN=member3" has been revoked')
    assert not revoked.mode()
