"""Runs ringkeeper's own commands as a script would."""

import json
import os
import subprocess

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
