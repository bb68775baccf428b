"""Runs ringkeeper's own commands as a script or a person would."""

import contextlib
import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import termios

from programs import PATIENCE


class Tool:
    def __init__(self, *command, **variables):
        self.command = [str(word) for word in command]
        self.environment = {**os.environ, **variables}

    def result(self, *words, stdin=b"", code=0):
        command = [*self.command, *map(str, words)]
        options = {"capture_output": True, "timeout": 4 * PATIENCE, "env": self.environment}
        result = subprocess.run(command, input=stdin, **options)
        assert result.returncode == code, result.stdout + result.stderr
        return result

    def __call__(self, *words, **options):
        """Its lines on stdout."""
        return self.result(*words, **options).stdout.decode().splitlines()

    def json(self, *words, **options):
        return [json.loads(line) for line in self(*words, "--json", **options)]

    def error(self, *words, code=1, **options):
        return self.result(*words, code=code, **options).stderr.decode()


def client_of(binary, server, *flags, **variables):
    return Tool(binary, "client", "--server", server.address, *flags, **variables)


class Terminal:
    def __init__(self, descriptor):
        self._descriptor, self._unread = descriptor, b""

    def type(self, keys, expected):
        """Returns what was shown before the expected text."""
        os.write(self._descriptor, keys.encode())
        while expected.encode() not in self._unread:
            assert select.select([self._descriptor], [], [], PATIENCE)[0], self._unread
            self._unread += os.read(self._descriptor, 4096)
        before, _, self._unread = self._unread.partition(expected.encode())
        return before


@contextlib.contextmanager
def in_terminal(command, home):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 200, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    variables = {**os.environ, "HOME": str(home), "TERM": "xterm"}
    with subprocess.Popen(["setsid", "--ctty", *command], env=variables, **streams) as process:
        try:
            yield Terminal(ours)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
