"""The image and the unit under podman. scripts/check-containers runs these."""

import contextlib
import os
import uuid

import pytest
from kazoo.exceptions import NoAuthError
from kazoo.security import OPEN_ACL_UNSAFE

import secured
from harness import servers
from harness.servers import wait_until
from programs import PATIENCE, run

COMPOSE = ["podman-compose", "-p", "ringkeepertest", "-f"]
COMPOSE.append(servers.REPOSITORY / "packaging/docker/compose.yaml")
CHART = ["--user", "1001:0", "--read-only", "--read-only-tmpfs=false", "--cap-drop", "ALL"]


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack):
    """Starts a container, and gives its name and its client port."""

    def start(*options, image="ringkeeper", command=(), **variables):
        name, port = f"ringkeeper-{uuid.uuid4().hex[:8]}", servers.free_port()
        stack.callback(run, "podman", "rm", "-ft", "0", "--volumes", name, check=False)
        stack.callback(lambda: print(logs(name)))
        options += tuple(f"--env={key}={value}" for key, value in variables.items())
        published = f"--publish=127.0.0.1:{port}:2181"
        run("podman", "run", "-d", "--name", name, published, *options, image, *command)
        return name, port

    return start


def inside(name, *command, check=True):
    return run("podman", "exec", name, *command, check=check)


def logs(name):
    return run("podman", "logs", name, check=False).stdout


def await_mode(name, mode="Mode: "):
    def has_it():
        return mode in inside(name, "zkServer.sh", "status", check=False).stdout

    wait_until(has_it, f"{name} to serve", 2 * PATIENCE)


def session(port, **options):
    return secured.session(f"127.0.0.1:{port}", **options)


def test_the_compose_file_rides_through_a_kill_and_a_replaced_volume(stack):
    def paths(number):
        with session(2180 + number) as zk:
            zk.sync("/")
            return set(zk.get_children("/")) - {"zookeeper"}

    stack.callback(run, *COMPOSE, "down", "--volumes", "--timeout", "1", check=False)
    run(*COMPOSE, "up", "-d")
    names = {number: f"ringkeepertest_zoo{number}_1" for number in (1, 2, 3)}
    for name in names.values():
        await_mode(name)
        assert "running on epoll, since io_uring is not available" in logs(name)
        assert "keeping within 1024 MiB" in logs(name)
        assert "executor 0: network, processor, log, background; not pinned" in logs(name)
        assert "Uid:\t1000" in inside(name, "cat", "/proc/1/status").stdout
        assert inside(name, "touch", "/file", check=False).returncode != 0
    with session(2181) as zk:
        zk.create("/first")

    [leader] = [
        n for n in names if "Mode: leader" in inside(names[n], "ringkeeper", "status").stdout
    ]
    other = leader % 3 + 1
    run("podman", "kill", names[leader])
    with session(2180 + other) as zk:
        zk.retry(zk.ensure_path, "/second")
    run("podman", "start", names[leader])
    await_mode(names[leader])
    assert paths(leader) == {"first", "second"}

    run("podman", "rm", "--force", names[other])
    run("podman", "volume", "rm", f"ringkeepertest_data{other}", f"ringkeepertest_log{other}")
    run(*COMPOSE, "up", "-d", f"zoo{other}")
    await_mode(names[other])
    assert paths(other) == {"first", "second"}
    run("podman", "healthcheck", "run", names[other])


def test_the_official_variables_and_a_volume_of_roots(start, tmp_path):
    variables = {"ZOO_TICK_TIME": 1234, "ZOO_4LW_COMMANDS_WHITELIST": "ruok, conf"}
    variables |= {"ZOO_CFG_EXTRA": "maxSessionTimeout=9999 snapCount=7", "ZOO_MY_ID": 5}
    # People copy this one from Bitnami's instructions.
    variables["ALLOW_ANONYMOUS_LOGIN"] = "yes"
    name, port = start(f"--volume={tmp_path}:/data", **variables)
    await_mode(name, "Mode: standalone")
    assert inside(name, "sh", "-c", "echo ruok | nc -w 5 localhost 2181").stdout == "imok"
    conf = inside(name, "sh", "-c", "echo conf | nc -w 5 localhost 2181").stdout
    assert {"tickTime=1234", "maxSessionTimeout=9999"} <= set(conf.splitlines())
    assert (tmp_path / "myid").read_text() == "5\n"
    assert (tmp_path / "ringkeeper/manifest.2").stat().st_uid == 1000
    assert "WARN" not in logs(name)
    with session(port) as zk:
        zk.create("/a")
    run("podman", "restart", name)
    await_mode(name)
    assert "sealed the log and stopped" in logs(name)
    with session(port) as zk:
        assert zk.exists("/a")


def test_a_mounted_configuration_is_used_as_it_is(start, tmp_path):
    (tmp_path / "zoo.cfg").write_text("dataDir=/data\nclientPort=2181\ntickTime=777\n")
    options = [
        "--read-only",
        "--cap-drop=ALL",
        "--user=1000",
        f"-v{tmp_path}/zoo.cfg:/conf/zoo.cfg:ro",
    ]
    name, _ = start(*options, command=["serve", "/conf/zoo.cfg"], ZOO_TICK_TIME=1)
    await_mode(name)
    assert "777" in inside(name, "ringkeeper", "admin", "configuration").stdout


def test_a_tool_in_another_container_leaves_the_volume_to_its_server(start, tmp_path):
    os.chown(tmp_path, 1234, 1234)
    options = [
        f"--volume={tmp_path}:/bitnami/zookeeper",
        "--env=ZOO_DATA_DIR=/bitnami/zookeeper/data",
    ]
    name, _ = start("--user=1234", *options)
    await_mode(name)
    checked = run(
        "podman", "run", "--rm", *options, "ringkeeper", "check", "/bitnami/zookeeper/data"
    )
    assert "FAILED" not in checked.stdout
    assert {it.stat().st_uid for it in tmp_path.glob("**/*")} == {1234}
    assert (tmp_path / "data/ringkeeper/manifest.1").exists()


def test_bitnamis_chart_with_authentication(start, tmp_path):
    data, secret = tmp_path / "volume", tmp_path / "secret"
    data.mkdir()
    data.chmod(0o2775)
    secret.write_text('p"1,p2\n')
    variables = {"ZOO_ENABLE_AUTH": "yes", "ZOO_SERVER_USERS": "ann,bob", "ZOO_LOG_LEVEL": "INFO"}
    variables |= {"ZOO_SERVER_PASSWORDS_FILE": "/secret", "ZOO_SERVERS": "zk-0:2888:3888::1"}
    mounts = [f"-v{data}:/bitnami/zookeeper", f"-v{secret}:/secret:ro"]
    script = "export ZOO_SERVER_ID=1; exec /entrypoint.sh /run.sh"
    name, port = start(*CHART, *mounts, "--entrypoint=bash", command=["-c", script], **variables)
    await_mode(name)
    inside(name, "/opt/bitnami/scripts/zookeeper/healthcheck.sh")
    wait_until(lambda: not (data / "data/root-acl.pending").exists(), "the ACLs to be set")
    with session(port) as zk, pytest.raises(NoAuthError):
        zk.create("/a")
    login = {"mechanism": "DIGEST-MD5", "username": "ann", "password": 'p"1'}
    with session(port, sasl_options=login) as zk:
        zk.create("/a")
        assert [it.id.id for it in zk.get_acls("/zookeeper/quota")[0]] == ["ann", "bob"]
        zk.set_acls("/", OPEN_ACL_UNSAFE)
    assert (data / "data/ringkeeper/manifest.1").stat().st_uid == 1001

    # What a member does when it comes back with a new volume.
    inside(
        name, "/usr/local/lib/ringkeeper/close-root.sh", "/bitnami/zookeeper/none", "2181", "ann"
    )
    with session(port) as zk:
        zk.create("/b")


def test_bitnamis_members_log_in_to_each_other_and_are_healthy_without_a_quorum(start, stack):
    network = f"ringkeeper-{uuid.uuid4().hex[:8]}"
    run("podman", "network", "create", network)
    stack.callback(run, "podman", "network", "rm", network, check=False)
    variables = {"ZOO_SERVERS": "a:2888:3888::4,b:2888:3888::7", "ZOO_ENABLE_QUORUM_AUTH": "yes"}
    variables |= {"ZOO_QUORUM_LEARNER_USER": "q", "ZOO_QUORUM_LEARNER_PASSWORD": "secret"}
    variables |= {"ZOO_QUORUM_SERVER_USERS": "q", "ZOO_QUORUM_SERVER_PASSWORDS": "secret"}

    def member(host, number):
        options = [f"--network={network}", f"--network-alias={host}", "--volume=/bitnami"]
        return start(*options, ZOO_SERVER_ID=number, **variables)[0]

    def is_healthy(name):
        check = "/opt/bitnami/scripts/zookeeper/healthcheck.sh"
        return inside(name, check, check=False).returncode == 0

    first = member("a", 4)
    wait_until(lambda: is_healthy(first), "the first to be healthy")
    assert inside(first, "zkServer.sh", "status", check=False).returncode == 1
    await_mode(member("b", 7), "Mode: leader")
    assert (
        "quorum.auth.serverRequireSasl=true"
        in inside(first, "cat", "/opt/bitnami/zookeeper/conf/zoo.cfg").stdout
    )


def test_the_unit_under_systemd(start, tmp_path):
    def show(*names):
        shown = inside(
            name, "systemctl", "show", "--value", *(f"-p{it}" for it in names), "ringkeeper"
        )
        return shown.stdout.split()

    build = [servers.REPOSITORY / "scripts/build-deb", "--binary", os.environ["RINGKEEPER_BIN"]]
    deb = run(*build, "--to", tmp_path).stdout.splitlines()[-1]
    # The unit's sandbox needs mounts of its own.
    options = ["--systemd=always", "--cap-add=SYS_ADMIN", f"--volume={deb}:/ringkeeper.deb:ro"]
    name, _ = start(*options, image="ringkeeper-base", command=["/lib/systemd/systemd"])

    def has_booted():
        state = inside(name, "systemctl", "is-system-running", "--wait", check=False).stdout
        return state.strip() in ("running", "degraded")

    wait_until(has_booted, "systemd to boot")
    inside(name, "dpkg", "-i", "/ringkeeper.deb")
    inside(name, "systemctl", "enable", "--now", "ringkeeper")
    assert "Mode: standalone" in inside(name, "ringkeeper", "status").stdout
    [pid] = show("MainPID")
    assert "Seccomp:\t2" in inside(name, "cat", f"/proc/{pid}/status").stdout
    inside(name, "systemctl", "reload", "ringkeeper")
    assert show("MainPID") == [pid]

    inside(name, "systemctl", "kill", "--signal=KILL", "ringkeeper")
    wait_until(lambda: show("NRestarts", "SubState") == ["1", "running"], "a restart")
    for status, harm in [
        ("3", "truncate -s 9 /var/lib/ringkeeper/ringkeeper/manifest.*"),
        ("2", "echo tickTime=soon >>/etc/ringkeeper/zoo.cfg"),
    ]:
        inside(name, "systemctl", "stop", "ringkeeper")
        inside(name, "sh", "-c", harm)
        assert inside(name, "systemctl", "start", "ringkeeper", check=False).returncode != 0
        assert show("ExecMainStatus", "SubState") == [status, "failed"]
