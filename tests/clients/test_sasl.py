"""DIGEST-MD5 for clients, and enforced authentication."""

import contextlib

import pytest
from kazoo.exceptions import InvalidACLError, NoAuthError
from kazoo.security import CREATOR_ALL_ACL, make_acl

import secured
from programs import java_shell
from secured import AUTH_FAILED, AUTH_REQUIRED, DIGEST_MODULE, PING, RawSession, await_log, session

USERS = f"""
// Comments and other sections are passed over.
Server {{
    {DIGEST_MODULE}
    user_alice="hunter2-alice"
    user_bob="hunter2-bob"
    user_root="hunter2-root"
    user_super="hunter2-super"
    user_zoe="hunter2-\\"é";
}};
"""


@contextlib.contextmanager
def serving(binary, directory, settings):
    properties = secured.jaas(directory, "server", USERS)
    with secured.new(
        binary, directory, {**secured.SASL_PROVIDER, **settings}, properties
    ) as server:
        yield server
    assert "hunter2" not in secured.log(server)


@pytest.fixture(scope="module")
def shared(binary, tmp_path_factory):
    with serving(binary, tmp_path_factory.mktemp("sasl"), {"superUser": "root"}) as server:
        yield server


def as_user(server, name):
    login = {"mechanism": "DIGEST-MD5", "username": name, "password": f"hunter2-{name}"}
    return session(server.address, sasl_options=login)


def java_as(server, directory, name, password, *commands):
    text = f'Client {{ {DIGEST_MODULE} username="{name}" password="{password}"; }};'
    [(key, path)] = secured.jaas(directory, "client", text).items()
    return java_shell(server, *commands, flags=[secured.NOT_FIPS, f"-D{key}={path}"])


def fail_to_log_in(raw):
    assert raw.sasl(b"") == 0
    return raw.sasl(b'username="alice"')


def test_a_login_is_an_identity(shared):
    with as_user(shared, "alice") as zk:
        zk.create("/alice", b"secret", acl=CREATOR_ALL_ACL)
        assert zk.get_acls("/alice")[0] == [make_acl("sasl", "alice", all=True)]
        zk.create("/local", acl=[make_acl("ip", "192.0.2.1", all=True)])
        for scheme, name in [("sasl", "a@b@c"), ("x509", "CN=a")]:
            with pytest.raises(InvalidACLError):
                zk.create("/bad", acl=[make_acl(scheme, name, all=True)])
    for stranger in (as_user(shared, "bob"), session(shared.address)):
        with stranger as zk, pytest.raises(NoAuthError):
            zk.get("/alice")
    with as_user(shared, "root") as zk:
        assert zk.get("/local")[0] == b""
    with as_user(shared, "super") as zk:
        assert zk.get("/alice")[0] == b"secret"
        with pytest.raises(NoAuthError):
            zk.get("/local")


def test_the_java_client_logs_in(shared, tmp_path):
    output = java_as(shared, tmp_path, "zoe", 'hunter2-\\"é', "whoami")
    assert "sasl: zoe" in output


def test_a_wrong_password_is_refused(binary, tmp_path):
    with serving(binary, tmp_path, {}) as server:
        output = java_as(server, tmp_path, "alice", "hunter2-wrong", "create /intruder")
        assert "AuthFailed" in output
        await_log(server, 'the password for "alice" is wrong')
        with session(server.address) as zk:
            assert not zk.exists("/intruder")
        with RawSession(server.port) as raw:
            assert fail_to_log_in(raw) == AUTH_FAILED
            assert raw.is_hung_up()


def test_a_failed_client_may_be_allowed_to_stay(binary, tmp_path):
    settings = {"allowSaslFailedClients": "true"}
    with serving(binary, tmp_path, settings) as server, RawSession(server.port) as raw:
        assert fail_to_log_in(raw) == 0
        assert raw.request(PING) == 0


def test_a_login_can_be_required(binary, tmp_path):
    settings = {"sessionRequireClientSASLAuth": "true", "allowSaslFailedClients": "true"}
    create = b"\0\0\0\2/a\0\0\0\0\0\0\0\1\0\0\0\x1f\0\0\0\5world\0\0\0\6anyone\0\0\0\0"
    with serving(binary, tmp_path, settings) as server:
        for attempt in (
            fail_to_log_in,
            lambda raw: raw.request(1, create),
            lambda raw: raw.sasl(b"") or raw.request(3, b"\0\0\0\1/\0"),
        ):
            with RawSession(server.port) as raw:
                assert attempt(raw) == AUTH_REQUIRED
                assert raw.is_hung_up()
        with as_user(server, "alice") as zk:
            assert zk.get_children("/") == ["zookeeper"]
        assert "sasl: bob" in java_as(server, tmp_path, "bob", "hunter2-bob", "whoami")


@pytest.mark.parametrize("subject", ["ringkeeper", "zookeeper"])
def test_a_required_login_with_no_jaas_file_admits_nobody(binary, tmp_path, subject):
    settings = {**secured.SASL_PROVIDER, "sessionRequireClientSASLAuth": "true"}
    with secured.new(binary, tmp_path, settings, subject=subject) as server:
        await_log(server, "no client can log in with SASL")
        with RawSession(server.port) as raw:
            assert raw.request(3, b"\0\0\0\1/\0") == AUTH_REQUIRED
        with RawSession(server.port) as raw:
            assert (raw.sasl(b"") or raw.request(3, b"\0\0\0\1/\0")) == AUTH_REQUIRED


def test_a_server_that_admits_nobody_is_not_ready(binary, tmp_path):
    settings = {"sessionRequireClientSASLAuth": "true", "admin.enableServer": "true"}
    with secured.new(binary, tmp_path, secured.SASL_PROVIDER | settings) as server:
        status, why = server.admin("/health/ready")
        assert (status, "no client can log in" in why) == (503, True)


def test_any_listed_scheme_satisfies_enforcement(binary, tmp_path):
    settings = {"enforce.auth.enabled": "true", "enforce.auth.schemes": "digest, sasl"}
    with serving(binary, tmp_path, settings) as server:
        for client in (
            as_user(server, "bob"),
            session(server.address, auth_data=[("digest", "a:b")]),
        ):
            with client as zk:
                assert zk.exists("/")
        with RawSession(server.port) as raw:
            assert raw.request(PING) == AUTH_REQUIRED
