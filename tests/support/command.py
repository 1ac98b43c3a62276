"""Calls the installed command."""

import json
import subprocess
import sys
from pathlib import Path

EGRESSGUARD = str(Path(sys.executable).with_name("egressguard"))


def egressguard(*arguments, **options):
    options.setdefault("timeout", 120)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run([EGRESSGUARD, *map(str, arguments)], capture_output=True, text=True, **options)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def events(*arguments):
    """The trace, oldest first."""
    result = egressguard("log", "--json", *arguments)
    assert result.returncode == 0, result.stderr
    return json_lines(result.stdout)
