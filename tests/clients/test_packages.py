"""The Debian package, the systemd unit, and the container files, short of a container."""

import json
import os
import re
import socket
import stat
import sys
import textwrap
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from kazoo.client import KazooClient

from harness import servers
from programs import PATIENCE, SOURCES, run

PACKAGING = servers.REPOSITORY / "packaging"
PROMETHEUS = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider"


@pytest.fixture(scope="module")
def root(binary, public):
    """The files of the Debian package."""
    built = run(servers.REPOSITORY / "scripts/build-deb", "--binary", binary, "--to", public)
    run("dpkg-deb", "--raw-extract", built.stdout.splitlines()[-1], public / "root")
    return public / "root"


def test_the_package_has_its_manual_and_completions(root):
    assert "libc6" in (root / "DEBIAN/control").read_text()
    assert "/etc/ringkeeper/zoo.cfg\n" in (root / "DEBIAN/conffiles").read_text()
    for name in (servers.REPOSITORY / "conf/monitoring").iterdir():
        assert (root / "usr/share/ringkeeper/monitoring" / name.name).is_file()
    manual = run("man", "--warnings", "-M", root / "usr/share/man", "ringkeeper-restore").stdout
    assert "epoch-margin" in manual
    assert "warning" not in manual
    ask = 'source "$0"; COMP_WORDS=(ringkeeper rest); COMP_CWORD=1; '
    ask += '_ringkeeper ringkeeper rest ringkeeper; echo "${COMPREPLY[@]}"'
    completions = root / "usr/share/bash-completion/completions/ringkeeper"
    assert run("bash", "-c", ask, completions).stdout == "restore\n"


def test_systemd_accepts_the_unit_and_finds_it_hardened(root, tmp_path):
    text = (root / "lib/systemd/system/ringkeeper.service").read_text()
    unit = tmp_path / "ringkeeper.service"
    unit.write_text(text.replace("=/usr/bin/", f"={root}/usr/bin/"))
    manual = f"MANPATH={root}/usr/share/man"
    assert unit.name not in run("env", manual, "systemd-analyze", "verify", unit).stdout
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def expand(names):
    for name in names:
        if name.startswith("@"):
            listed = run("systemd-analyze", "syscall-filter", name).stdout
            yield from expand(re.findall(r"^ +([@\w-]+)$", listed, re.MULTILINE))
        else:
            yield name


def profile_of_the_unit():
    unit = (PACKAGING / "ringkeeper.service").read_text()
    [names] = re.findall(r"^SystemCallFilter=(.*)", unit, re.MULTILINE)
    allowed = {"action": "SCMP_ACT_ALLOW", "names": list(expand(names.split()))}
    return {"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": 1, "syscalls": [allowed]}


def profile_for_containers():
    return json.loads((PACKAGING / "seccomp.json").read_text())


def confined(profile, directory):
    directory.mkdir()
    directory.chmod(0o777)
    (directory / "seccomp.json").write_text(json.dumps(profile))
    return [sys.executable, str(SOURCES / "confined.py"), str(directory / "seccomp.json")]


def probes(port):
    """The status that each of a pod's probes gets."""
    statuses = []
    for path in re.findall(r"httpGet: { path: (.*?),", (PACKAGING / "kubernetes.yaml").read_text()):
        with closing(HTTPConnection(servers.HOST, port, timeout=PATIENCE)) as connection:
            connection.request("GET", path)
            statuses.append(connection.getresponse().status)
    return statuses


@pytest.mark.parametrize("profile", [profile_of_the_unit, profile_for_containers])
def test_an_ordinary_user_runs_it_under_each_filter_with_private_files(root, public, profile):
    home = public / profile.__name__
    program = [*confined(profile(), home), str(root / "usr/bin/ringkeeper")]
    settings = {"snapCount": 10, "preAllocSize": 2048, "dataLogDir": home / "log"}
    metrics = {"className": PROMETHEUS, "httpHost": servers.HOST, "httpPort": servers.free_port()}
    settings |= {f"metricsProvider.{key}": value for key, value in metrics.items()}
    settings["admin.enableServer"] = "true"
    server = servers.Server("ringkeeper", [*program, "serve"], home, settings)
    server.config.chmod(0o644)
    for turn in range(2):
        with server:
            status = Path(f"/proc/{server.pid}/status").read_text()
            assert "Seccomp:\t2" in status
            assert "Uid:\t0" not in status
            client = KazooClient(server.address)
            client.start(PATIENCE)
            for node in range(30):
                client.create(f"/{turn}/{node}", b"secret", makepath=True)
            assert len(client.get_children("/0")) == 30
            client.stop()
            client.close()
            assert probes(metrics["httpPort"]) == [200] * 3
            run(*program, "status", server.config)
            run(*program, "admin", "dump", server.config)
            run(*program, "backup", server.config, "--to", home / f"backup-{turn}")
    assert not re.search("WARN.*cannot|ERROR", server.log_tail())
    run(*program, "restore", home / "backup-1", "--to", home / "restored")
    run(*program, "export", server.config, "--to", home / "exported")

    files = list(home.glob("*/**/*"))
    assert {"log", "manifest", "snapshot", "version-2"} <= {file.stem for file in files}
    assert [file for file in files if file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


@pytest.mark.parametrize(
    ("call", "told"), [("io_uring_setup", "running on epoll"), ("sched_setaffinity", "not pinned")]
)
def test_it_does_without_a_call_that_is_denied(root, public, call, told):
    profile = profile_for_containers()
    for rule in profile["syscalls"]:
        rule["names"] = [it for it in rule["names"] if it != call]
    program = [*confined(profile, public / call), str(root / "usr/bin/ringkeeper")]
    server = servers.Server("ringkeeper", [*program, "serve"], public / call)
    server.config.chmod(0o644)
    assert told.removeprefix("running ") in run(*program, "check", server.config).stdout
    with server:
        assert told in server.log()


def test_a_bare_command_finds_the_packaged_configuration(root, tmp_path):
    with servers.ringkeeper(root / "usr/bin/ringkeeper", tmp_path / "ringkeeper") as server:
        script = f"mount --bind {server.config.parent.parent} /etc; cd /; exec $0 status"
        status = run("unshare", "--mount", "sh", "-ec", script, root / "usr/bin/ringkeeper")
        assert "Mode: standalone" in status.stdout


def test_readiness_is_told_once_the_data_is_recovered_and_the_port_open(binary, public):
    def new(address):
        command = ["env", f"NOTIFY_SOCKET={address}", str(binary), "serve"]
        return servers.Server("ringkeeper", command, public / "notify")

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(public / "socket"))
        manager.settimeout(PATIENCE)
        server = new(manager.getsockname())
        server.launch()
        try:
            assert manager.recv(100) == b"READY=1\n"
            assert server.mode() == "standalone"
        finally:
            server.stop()

        for manifest in server.data.glob("ringkeeper/manifest.*"):
            manifest.rename(manifest.with_name(f"saved-{manifest.name}"))
        told = f"NOTIFY_SOCKET={manager.getsockname()}"
        assert run("env", told, binary, "serve", server.config, check=False).returncode == 3
        manager.setblocking(False)
        with pytest.raises(BlockingIOError):
            manager.recv(100)


def test_the_packaged_configuration_passes_the_check(binary, tmp_path):
    config, text = tmp_path / "zoo.cfg", (PACKAGING / "debian/zoo.cfg").read_text()
    config.write_text(text.replace("Dir=/", f"Dir={tmp_path}/"))
    assert "is for a standalone server" in run(binary, "check", config).stdout


@pytest.mark.parametrize(
    ("variables", "lines", "verdict"),
    [
        ({}, ["clientPort=2181", "admin.serverAddress=127.0.0.1"], "a standalone server"),
        (
            {"ZOO_STANDALONE_ENABLED": "false", "ZOO_MY_ID": 1},
            ["server.1=localhost:2888:3888;2181"],
            "member 1",
        ),
        (
            {"ZOO_MY_ID": 2, "ZOO_SERVERS": "server.1=a:1:2;3\n server.2=b:1:2;4"},
            ["server.2=b:1:2;4"],
            "member 2",
        ),
        (
            {"ZOO_SERVER_ID": 2, "ZOO_SERVERS": "a:1:2, b:1:2", "ZOO_CFG_snapCount": 9},
            ["server.2=b:1:2;2181", "snapCount=9"],
            "member 2",
        ),
        (
            {"ZOO_SERVER_ID": 9, "ZOO_SERVERS": "a:1:2::5 [::1]:1:2::6 c:1:2:observer::9"},
            ["server.6=[::1]:1:2;2181", "server.9=c:1:2:observer;2181"],
            "member 9",
        ),
        (
            {"ZOO_ENABLE_AUTH": "yes", "ZOO_SERVER_USERS": "a", "ZOO_SERVER_PASSWORDS": 'b"\\'},
            ["authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider"],
            "a standalone server",
        ),
    ],
)
def test_the_images_variables_make_a_configuration(binary, tmp_path, variables, lines, verdict):
    dirs = {f"ZOO_{name}_DIR": tmp_path / name for name in ("CONF", "DATA", "DATA_LOG")}
    settings = [f"{key}={value}" for key, value in (dirs | variables).items()]
    run("env", *settings, PACKAGING / "docker/scripts/entrypoint.sh", "true")
    config = tmp_path / "CONF/zoo.cfg"
    assert set(lines) <= set(config.read_text().splitlines())
    checked = run(binary, "check", config).stdout
    assert f"is for {verdict}" in checked
    assert "zoo.cfg:" not in checked.replace("zoo.cfg: two voters", "")


@pytest.mark.parametrize("name", ["debian/zoo.cfg", "kubernetes.yaml"])
def test_no_shipped_configuration_offers_commands_or_paths_to_the_network(name):
    text = (PACKAGING / name).read_text()
    settings = dict(re.findall(r"^ *([\w.]+)=(.*)", text, re.MULTILINE))
    assert settings["admin.serverAddress"] == "127.0.0.1"
    words = set(settings["4lw.commands.whitelist"].split(","))
    assert not words & {"*", "busy", "cons", "dump", "wchc", "wchp"}
    for port in re.findall(r"httpGet: .* port: (\w+)", text):
        assert f"name: {port}, containerPort: {settings['metricsProvider.httpPort']} " in text


@pytest.mark.parametrize("ordinal", [0, 2])
def test_a_pod_takes_its_id_from_its_name(binary, tmp_path, ordinal):
    manifest = (PACKAGING / "kubernetes.yaml").read_text()
    manifest = re.sub(r"(?<=[=> ])/(data|conf)\b", str(tmp_path), manifest)
    config = re.findall(r"zoo\.cfg: \|\n(.*?)^---", manifest, re.DOTALL | re.MULTILINE)[0]
    (tmp_path / "zoo.cfg").write_text(textwrap.dedent(config))
    # Its members' names are not this test's to look up.
    script = re.findall(r"- -ec\n +- (.*)", manifest)[0].replace(" serve ", " check ")
    variables = [f"POD_NAME=ringkeeper-{ordinal}", f"PATH={binary.parent}:{os.environ['PATH']}"]
    assert f"is for member {ordinal + 1}" in run("env", *variables, "sh", "-ec", script).stdout


def test_the_crate_has_every_file_that_the_build_reads():
    manifest = servers.REPOSITORY / "Cargo.toml"
    listing = ["cargo", "package", "--list", "--allow-dirty", "--frozen", "--manifest-path"]
    packaged = {servers.REPOSITORY / name for name in run(*listing, manifest).stdout.splitlines()}
    sources = set(servers.REPOSITORY.glob("src/**/*.rs"))
    included = {
        (source.parent / name).resolve()
        for source in sources
        for name in re.findall(r'include_(?:str|bytes)!\("(.*?)"\)', source.read_text())
    }
    assert servers.REPOSITORY / "conf/zoo.cfg" in included
    assert sources | included <= packaged
