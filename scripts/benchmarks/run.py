"""What `run` costs a whole command, beside the same command with no guard."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import interleave, report

EGRESSGUARD = str(Path(sys.executable).with_name("egressguard"))
PYTHON = os.path.realpath(sys.executable)
COMMANDS = {
    "true": ("true", 15),
    "python -m venv, then delete it": (f"{PYTHON} -m venv .venv && rm -rf .venv", 3),
}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        project.mkdir()
        environment = os.environ | {"EGRESSGUARD_HOME": f"{scratch}/state"}
        call = partial(subprocess.run, cwd=project, env=environment, check=True)
        for name, (script, rounds) in COMMANDS.items():
            bare = ["sh", "-c", script]
            contenders = {
                "run": partial(call, [EGRESSGUARD, "run", "--", *bare]),
                "bare": partial(call, bare),
            }
            times = interleave(contenders, rounds)
            detail = f"{times['run'] * 1000:.0f} ms, bare {times['bare'] * 1000:.0f} ms"
            report(f"run -- {name}", (times["run"] - times["bare"]) * 1000, "ms added", detail)


if __name__ == "__main__":
    main()
