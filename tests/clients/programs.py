"""Runs the client programs that the tests drive."""

import contextlib
import subprocess
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

from harness import servers

# Seconds. Only a failing test waits this long.
PATIENCE = 30
SOURCES = Path(__file__).parent
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def run(*command, stdin="", check=True):
    """Runs a program to its end; `.stdout` of the result holds both of its output streams."""
    result = subprocess.run(
        [str(word) for word in command],
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=4 * PATIENCE,
    )
    assert not check or result.returncode == 0, result.stdout
    return result


@contextlib.contextmanager
def running(*command):
    """A program that runs beside the test, and no longer."""
    with subprocess.Popen(
        [str(word) for word in command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def in_background(function, *arguments):
    """A future for the call. Unlike an executor's, a stuck one does not hold up the exit."""
    future = Future()

    def call():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    Thread(target=call, daemon=True).start()
    return future


def java_shell(server, *commands, flags=(), jars=(), address=None):
    """What ZooKeeperMain prints for the commands, in one session."""
    shell = servers.java("org.apache.zookeeper.ZooKeeperMain", [*QUICK_JVM, *flags], jars)
    script = "".join(f"{command}\n" for command in [*commands, "quit"])
    # The shell's status is that of its last command, and some are meant to fail.
    options = ["-server", address or server.address, "-waitforconnection"]
    return run(*shell, *options, stdin=script, check=False).stdout


def c_shell(server, command):
    """What cli_mt prints for one command."""
    return run("/usr/lib/zookeeper/bin/cli_mt", "--host", server.address, "--cmd", command).stdout


def ask_holders(process):
    """The next report of Latch.java, or of the C scenario `lease`."""
    print(file=process.stdin, flush=True)
    for line in process.stdout:
        if line.startswith("holders"):
            return line.strip()
        print(line, end="")
