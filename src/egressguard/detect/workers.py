"""Starts the scripts that run in a process of their own."""

import json
import os
import sys
from pathlib import Path

_START = """
import json, runpy, sys
sys.path[:] = json.loads(sys.argv.pop(1))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def command(script: str, *arguments: str) -> list[str]:
    """It imports from where this process does, but not from the current folder, which may be the agent's."""
    folders = json.dumps([folder for folder in sys.path if os.path.isabs(folder)])
    return [sys.executable, "-I", "-c", _START, folders, str(Path(__file__).with_name(script)), *arguments]
