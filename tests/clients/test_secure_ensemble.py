"""TLS and DIGEST-MD5 between members."""

import contextlib
import re
import socket

import pytest
from kazoo.exceptions import NoAuthError
from kazoo.security import CREATOR_ALL_ACL

import secured
from harness import servers
from harness.certificates import RSA, Authority, store_settings
from harness.ensemble import Ensemble
from programs import PATIENCE
from secured import DIGEST_MODULE, await_log, session, start

SASL = {
    f"quorum.auth.{key}": "true"
    for key in ("enableSasl", "learnerRequireSasl", "serverRequireSasl")
}
OPTIONAL_SASL = {"quorum.auth.enableSasl": "true"}


@pytest.fixture
def tls(authority):
    def tls(identity=None):
        store = (identity or authority.issue("/CN=member")).store
        return {"sslQuorum": "true", **store_settings("ssl.quorum", store, authority.certificate)}

    return tls


@pytest.fixture
def members(binary, tmp_path):
    """Makes three members, not yet started, from their settings. `subject` and `password` may be
    among those."""
    with contextlib.ExitStack() as stack:

        def members(*each):
            def make(directory, common):
                own = {**secured.SASL_PROVIDER, **common, **each[int(directory.name) - 1]}
                subject, password = own.pop("subject", "ringkeeper"), own.pop("password", "hunter2")
                text = f"""
                    Server {{ {DIGEST_MODULE} user_alice="a" user_bob="b"; }};
                    QuorumServer {{ {DIGEST_MODULE} user_member="{password}"; }};
                    QuorumLearner {{ {DIGEST_MODULE} username="member" password="{password}"; }};
                """
                properties = secured.jaas(tmp_path, directory.name, text)
                return secured.new(binary, directory, own, properties, subject)

            ensemble = Ensemble(make, tmp_path, {})
            stack.push(ensemble)
            return ensemble.members

        yield members


def as_user(member, name):
    login = {"mechanism": "DIGEST-MD5", "username": name, "password": name[0]}
    return session(member.address, sasl_options=login)


def check_that_identities_reach_the_leader(members):
    for member in members:
        with as_user(member, "alice") as zk:
            path = zk.create("/n-", bytes(500_000), CREATOR_ALL_ACL, sequence=True)
            zk.set(path, b"mine")
        with as_user(member, "bob") as zk, pytest.raises(NoAuthError):
            zk.set(path, b"not mine")


def test_java_and_ringkeeper_members_lead_each_other(members, tls, authority):
    # The lowest id has only a v1 certificate, so its name is found by a reverse lookup.
    old = authority.issue("/CN=localhost", None, RSA)
    first, java, third = members(
        {**tls(old), **SASL}, {**tls(), **SASL, "subject": "zookeeper"}, {**tls(), **SASL}
    )
    start(first, java)
    start(third)
    assert java.mode() == "leader"
    check_that_identities_reach_the_leader([first, third])

    java.kill()
    servers.wait_until(lambda: "leader" in (first.mode(), third.mode()), "a new leader")
    start(java)
    assert java.mode() == "follower"
    check_that_identities_reach_the_leader([java])
    assert "hunter2" not in secured.log(first)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("untrusted", "its certificate is not trusted"),
        ("expired", "its certificate has expired"),
        ("wrongly named", 'its certificate is for ["elsewhere"]'),
        ("plain text", "it does not use TLS"),
        ("wrong password", 'the password for "member" is wrong'),
        ("no login", "it did not log in"),
    ],
)
def test_a_member_is_refused(members, tls, authority, tmp_path, fault, cause):
    identity = {
        "untrusted": lambda: Authority(tmp_path, "/CN=other").issue("/CN=member"),
        "expired": lambda: authority.issue("/CN=member", days=-1),
        "wrongly named": lambda: authority.issue("/CN=localhost", "DNS:elsewhere"),
    }.get(fault, lambda: None)()
    change = {
        "plain text": {"sslQuorum": "false"},
        "wrong password": {"password": "guess"},
        "no login": dict.fromkeys(SASL, "false"),
    }.get(fault, {})
    good = {**tls(), **SASL}
    first, second, stranger = members(good, good, {**tls(identity), **SASL, **change})
    stranger.launch()
    first.launch()
    await_log(first, f"as a member: {cause}")
    assert (first.mode(), stranger.mode()) == ("", "")

    start(second)
    first.await_serving()
    assert stranger.mode() == ""


def test_a_strangers_silent_links_keep_no_member_out(members, tls, stack):
    first, second, _ = members(*[{**tls(), "cnxTimeout": 600_000}] * 3)
    first.launch()
    port = re.search(r"server\.1=[^:]+:\d+:(\d+)", first.config.read_text())[1]

    def dial():
        with contextlib.suppress(ConnectionRefusedError):
            target = (servers.HOST, int(port))
            return stack.enter_context(socket.create_connection(target, PATIENCE, ("127.0.0.2", 0)))

    for _ in range(100):
        servers.wait_until(dial, "the election port")
    await_log(first, "too many links from its address")
    start(second)
    first.await_serving()


def test_members_at_each_step_of_a_rolling_switch_work_together(members, tls):
    unified = {**tls(), "portUnification": "true"}
    logs_in = {**OPTIONAL_SASL, "quorum.auth.learnerRequireSasl": "true"}
    behind = {**unified, "sslQuorum": "false", **OPTIONAL_SASL}
    all_three = members(behind, {**unified, **logs_in}, behind)
    start(*all_three)
    check_that_identities_reach_the_leader(all_three)
