"""What an operator meets first: a starting zoo.cfg, the log, and the status of an ensemble."""

import contextlib
import json
import re
import socket
import subprocess
from threading import Barrier

import pytest

from harness import servers
from programs import PATIENCE, in_background, run


def test_with_no_configuration_the_message_leads_to_one(binary, tmp_path):
    def ringkeeper(*words):
        return run("env", "-C", tmp_path, binary.resolve(), *words, check=False)

    for command in ["serve", "check"]:
        assert 'ringkeeper init "conf/zoo.cfg"' in ringkeeper(command).stdout
    assert ringkeeper("init").returncode == 0
    assert "is for a standalone server" in ringkeeper("check").stdout

    (tmp_path / "conf/zoo.cfg").write_text("mine")
    assert "never overwritten" in ringkeeper("init").stdout
    assert (tmp_path / "conf/zoo.cfg").read_text() == "mine"
    assert "cannot write" in ringkeeper("init", "conf/zoo.cfg/below").stdout
    assert "ringkeeper init" not in ringkeeper("serve").stdout


def test_every_line_of_a_json_log_is_json(binary, tmp_path):
    command = ["env", "RINGKEEPER_LOG_FORMAT=json", str(binary), "serve"]
    with servers.Server("ringkeeper", command, tmp_path, {"snapcount": 5}) as server:
        pass
    events = [json.loads(line) for line in server.log_tail().splitlines()]
    assert (events[0]["level"], events[-1]["level"]) == ("WARN", "INFO")
    assert "snapCount" in events[0]["message"]

    failed = run("env", "RINGKEEPER_LOG=off", *command, tmp_path / "absent.cfg", check=False)
    event = json.loads(failed.stdout)
    assert (failed.returncode, event["level"]) == (2, "ERROR")
    assert "cannot read it" in event["message"]


def test_audit_events_are_logged_with_the_log_off(binary, tmp_path):
    command = ["env", "RINGKEEPER_LOG=off", str(binary), "serve"]
    with servers.Server("ringkeeper", command, tmp_path, {"audit.enable": "true"}) as server:
        pass
    found = re.sub(r".* INFO audit: .*operation=(\w+).*", r"\1", server.log_tail())
    assert found.splitlines() == ["serverStart", "serverStop"]


def status(binary, config, *flags):
    """The exit code and stdout."""
    command = [binary, "status", config, *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    return result.returncode, result.stdout


def server_lines(ports):
    port = servers.free_port
    return "tickTime=200\ninitLimit=50\nsyncLimit=25\n" + "".join(
        f"server.{number}={servers.HOST}:{port()}:{port()};{servers.HOST}:{client}\n"
        for number, client in enumerate(ports, 1)
    )


def test_status_follows_an_ensemble_as_it_loses_members(binary, tmp_path):
    members = [servers.ringkeeper(binary, tmp_path / str(number), {}) for number in (1, 2, 3)]
    lines = server_lines(member.port for member in members)
    with contextlib.ExitStack() as stack:
        for number, member in enumerate(members, 1):
            member.config.write_text(member.config.read_text() + lines)
            member.data.mkdir()
            (member.data / "myid").write_text(str(number))
            stack.callback(member.kill)
            member.launch()
        servers.wait_until(lambda: all(member.mode() for member in members), "all to serve")
        first, second, leader = sorted(members, key=lambda member: member.mode())

        code, text = status(binary, leader.config, "--json")
        report = json.loads(text)
        assert (code, report["mode"], report["missing"]) == (0, "leader", [])
        found = [(row["role"], row["lag"], row["local"]) for row in report["members"]]
        assert found == [(member.mode(), 0, member is leader) for member in members]

        first.stop()
        code, text = status(binary, second.config)
        assert (code, text.splitlines()[0]) == (0, "Mode: follower")
        assert text.endswith(f"Missing: {members.index(first) + 1}\n")
        assert status(binary, second.config, "--local") == (0, "Mode: follower\n")
        code, text = status(binary, first.config)
        assert (code, "Mode:" in text, "leader" in text) == (1, False, True)

        second.stop()
        servers.wait_until(lambda: not leader.mode(), "the leader to give up")
        code, text = status(binary, leader.config, "--json")
        report = json.loads(text)
        assert (code, report["state"], report["missing"]) == (1, "not-serving", [1, 2, 3])


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_status_asks_all_at_once_and_trusts_no_answer(binary, tmp_path, flags):
    replies = [
        "Zxid: 0x300000007\nMode: follower\n",
        "Zxid: 0x30000000a\nMode: leader\n",
        "Zxid: 0x2000000ff\nMode: observer\n",
        "Zxid: 0x30000000b\nMode: \x1b[2J\n",
        "\x1b[2Jgo away\n",
    ]
    everyone_is_asked = Barrier(len(replies), timeout=PATIENCE)

    def answer(listener, reply):
        with listener, listener.accept()[0] as connection:
            assert connection.recv(4) == b"srvr"
            everyone_is_asked.wait()
            connection.sendall(reply.encode())

    listeners = [socket.create_server((servers.HOST, 0)) for _ in replies]
    lines = server_lines(listener.getsockname()[1] for listener in listeners)
    for listener, reply in zip(listeners, replies, strict=True):
        in_background(answer, listener, reply)
    (tmp_path / "myid").write_text("1")
    (tmp_path / "zoo.cfg").write_text(f"dataDir={tmp_path}\n{lines}")

    code, text = status(binary, tmp_path / "zoo.cfg", *flags)
    assert (code, "\x1b" in text) == (0, False)
    if flags:
        assert [row["lag"] for row in json.loads(text)["members"]] == [3, 0, 10, 0, None]
    else:
        assert text.splitlines()[2].split()[3:] == ["follower", "0x300000007", "3"]
        assert text.endswith("Missing: 5\n")
