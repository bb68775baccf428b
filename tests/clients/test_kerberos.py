"""Kerberos for clients and between members, against MIT's KDC on loopback."""

import contextlib
import signal
import socket

import pytest
from kazoo.exceptions import NoAuthError
from kazoo.security import CREATOR_ALL_ACL

import secured
from harness import servers
from harness.ensemble import Ensemble
from programs import PATIENCE, java_shell, run, running
from secured import await_log, session

REALM = "RINGKEEPER.TEST"
SHORT = {f"kerberos.remove{part}FromPrincipal": "true" for part in ("Host", "Realm")}


class Kdc:
    def __init__(self, directory):
        self.directory = directory
        self.port = servers.free_port()
        self.config = directory / "krb5.conf"
        self.config.write_text(f"""
[libdefaults]
default_realm = {REALM}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
qualify_shortname = ""
udp_preference_limit = 1
[realms]
{REALM} = {{
kdc = {servers.HOST}:{self.port}
kdc_listen = {servers.HOST}:{self.port}
kdc_tcp_listen = {servers.HOST}:{self.port}
database_name = {directory}/database
key_stash_file = {directory}/stash
}}
[logging]
kdc = FILE:{directory}/kdc.log
""")

    def is_listening(self):
        return servers.is_open(servers.HOST, self.port)

    @contextlib.contextmanager
    def frozen(self):
        """It still takes connections meanwhile, and answers none."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def keytab(self, principal, *flags, policy="-requires_preauth"):
        """Gives the principal new keys."""
        path = self.directory / f"{principal.replace('/', '-')}.keytab"
        queries = f"addprinc -randkey {principal}\nmodprinc {policy} {principal}\n"
        queries += f"ktadd -k {path} {' '.join(flags)} {principal}\n"
        run("/usr/sbin/kadmin.local", stdin=queries)
        return path

    def properties(self, section, principal, keytab):
        jaas = secured.jaas(self.directory, section, jaas_section(section, principal, keytab))
        return {**jaas, "java.security.krb5.conf": self.config}


def jaas_section(name, principal, keytab):
    return f"""{name} {{
        com.sun.security.auth.module.Krb5LoginModule required
        useKeyTab=true storeKey=true useTicketCache=false
        keyTab="{keytab}" principal="{principal}";
    }};"""


@pytest.fixture(scope="module")
def kdc(tmp_path_factory):
    kdc = Kdc(tmp_path_factory.mktemp("kdc"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KRB5_CONFIG", str(kdc.config))
        patch.setenv("KRB5_KDC_PROFILE", str(kdc.config))
        patch.setenv("KRB5CCNAME", f"FILE:{kdc.directory}/tickets")
        run("/usr/sbin/kdb5_util", "create", "-s", "-P", "master")
        with running("/usr/sbin/krb5kdc", "-n") as kdc.process:
            servers.wait_until(kdc.is_listening, "the KDC", PATIENCE)
            yield kdc


@pytest.fixture
def serve(binary, kdc, tmp_path):
    def serve(settings, *key_flags):
        keytab = kdc.keytab("zookeeper/localhost", *key_flags)
        properties = kdc.properties("Server", "zookeeper/localhost", keytab)
        return secured.new(binary, tmp_path, {**secured.SASL_PROVIDER, **settings}, properties)

    return serve


@contextlib.contextmanager
def kazoo_as(kdc, server, principal):
    run("kinit", "-k", "-t", kdc.keytab(principal), principal)
    # kazoo makes the server's principal from the address that it connects to.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", keeping_the_name)
        with session(f"localhost:{server.port}", sasl_options={"mechanism": "GSSAPI"}) as zk:
            yield zk


def keeping_the_name(host, port, *_):
    return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (host, port))]


def java_as(kdc, server, principal, *commands, service="zookeeper"):
    properties = {
        **kdc.properties("Client", principal, kdc.keytab(principal)),
        "zookeeper.server.principal": f"{service}/localhost",
    }
    flags = [f"-D{key}={value}" for key, value in properties.items()]
    return java_shell(server, *commands, flags=flags)


def own_id(zk):
    path = zk.create("/own-", acl=CREATOR_ALL_ACL, sequence=True)
    return zk.get_acls(path)[0][0].id


def test_both_clients_log_in_and_are_told_apart(kdc, serve):
    with serve({"sessionRequireClientSASLAuth": "true"}) as server:
        output = java_as(kdc, server, "hbase/one", "create /hbase x auth::cdrwa", "whoami")
        assert f"sasl: hbase/one@{REALM}" in output
        with kazoo_as(kdc, server, "alice") as zk:
            assert own_id(zk) == ("sasl", f"alice@{REALM}")
            with pytest.raises(NoAuthError):
                zk.get("/hbase")
        with kazoo_as(kdc, server, "hbase/one") as zk:
            assert zk.get("/hbase")[0] == b"x"


@pytest.mark.parametrize("kind", ["aes128-cts", "aes128-sha2", "aes256-sha2"])
def test_principals_are_shortened_with_each_type_of_key(kdc, serve, kind):
    rules = "RULE:[2:$1](nn)s/nn/hdfs/ DEFAULT"
    settings = {**SHORT, "security.auth_to_local": rules}
    with serve(settings, "-e", f"{kind}:normal") as server:
        for principal, name in [("hbase/two", "hbase"), ("nn/two", "hdfs")]:
            with kazoo_as(kdc, server, principal) as zk:
                assert own_id(zk) == ("sasl", name)


def test_a_ticket_for_another_service_is_refused(kdc, serve):
    kdc.keytab("web/localhost")
    with serve({}) as server:
        assert "AuthFailed" in java_as(kdc, server, "alice", "whoami", service="web")
        await_log(server, 'its ticket is for "web/localhost')


def test_a_new_key_is_taken_up_without_a_restart(kdc, serve):
    with serve(SHORT) as server:
        kdc.keytab("zookeeper/localhost")
        await_log(server, "reloaded the keytab")
        with kazoo_as(kdc, server, "alice") as zk:
            assert own_id(zk) == ("sasl", "alice")


@pytest.fixture
def members(binary, kdc, tmp_path, stack):
    """Makes three members, not yet started. The second is `subject`, and logs in as `learner`."""

    def members(kind, policy, subject="ringkeeper", learner=None):
        flags = ("-e", f"{kind}:normal")
        service = f"zkquorum/{servers.HOST}"
        keytabs = {it: kdc.keytab(it, *flags, policy=policy) for it in (service, learner) if it}

        def make(directory, common):
            is_second = directory.name == "2"
            own = learner if learner and is_second else service
            text = jaas_section("QuorumServer", service, "${service.keytab}")
            text += jaas_section("QuorumLearner", own, keytabs[own])
            properties = {
                **secured.jaas(tmp_path, directory.name, text),
                "java.security.krb5.conf": kdc.config,
                "service.keytab": keytabs[service],
            }
            kind = subject if is_second else "ringkeeper"
            return secured.new(binary, directory, common, properties, kind)

        switches = ("enableSasl", "learnerRequireSasl", "serverRequireSasl")
        settings = {f"quorum.auth.{key}": "true" for key in switches}
        settings["quorum.auth.kerberos.servicePrincipal"] = "zkquorum/_HOST"
        ensemble = Ensemble(make, tmp_path, settings)
        stack.push(ensemble)
        return ensemble.members

    return members


@pytest.mark.parametrize(
    ("kind", "policy"), [("aes256-cts", "-requires_preauth"), ("aes256-sha2", "+requires_preauth")]
)
def test_java_and_ringkeeper_members_lead_each_other(members, kind, policy):
    first, java, third = members(kind, policy, "zookeeper")
    secured.start(first, java)
    secured.start(third)
    assert java.mode() == "leader"
    java.kill()
    servers.wait_until(lambda: "leader" in (first.mode(), third.mode()), "a new leader")
    secured.start(java)
    with session(java.address) as zk:
        assert zk.create("/through-java") == "/through-java"


def test_without_a_kdc_members_elect_and_one_that_restarts_waits_for_it(kdc, members):
    everyone = members("aes256-cts", "-requires_preauth")
    secured.start(*everyone)
    leader = next(it for it in everyone if it.mode() == "leader")
    others = [it for it in everyone if it is not leader]
    with kdc.frozen():
        leader.kill()
        servers.wait_until(lambda: "leader" in [it.mode() for it in others], "a new leader")
        leader.launch()
        await_log(leader, f"the KDC {servers.HOST}:{kdc.port}: it gives no answer")
        assert not leader.mode()
    leader.await_serving()


def test_a_principal_of_another_host_is_no_member(members):
    first, stranger, third = members("aes256-cts", "-requires_preauth", learner="zkquorum/other")
    stranger.launch()
    first.launch()
    await_log(first, "is not of a host in this member's server list")
    assert (first.mode(), stranger.mode()) == ("", "")
    secured.start(third)
