"""Runs commands under the installed `egressguard run`."""

import os
import shlex
import sys

from tests.support.command import EGRESSGUARD, egressguard
from tests.support.origin import ca_file
from tests.support.policy import write

#: An interpreter that is lent to every sandbox.
PYTHON = os.path.realpath(sys.executable)


class Sandbox:
    def __init__(self, folder):
        self.root = folder / "project"
        self.root.mkdir(exist_ok=True)
        self.options = ["--workspace", str(self.root), "--upstream-ca", str(ca_file())]
        self.policy_file = folder / "policy.yaml"

    def use_policy(self, text):
        self.options += ["--policy", str(write(self.policy_file, text))]

    def command(self, *words):
        return [EGRESSGUARD, "run", *self.options, "--", *map(str, words)]

    def run(self, *words, **options):
        return egressguard(*self.command(*words)[1:], **options)

    def shell(self, script, **options):
        """`python` in the script is a real one, whatever the machine's PATH holds."""
        return self.run("bash", "-c", f'python() {{ {shlex.quote(PYTHON)} "$@"; }}\n{script}', **options)

    def output(self, script, **options):
        result = self.shell(f"set -e\n{script}", **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout
