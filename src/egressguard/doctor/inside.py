"""The command of the trial run: tries the guard's two walls, then all clients at once.

This file is copied into the sandbox and run by a bare interpreter, so it imports only the standard library.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

#: The names of a file, and of a path on the server, that the trial's policy denies.
DENIED = "denied"
ALLOWED = "allowed"
REPORT = "report.json"
CLIENT_SECONDS = 30


def try_client(command: list[str]) -> str:
    """What it said. A file takes that, since a process that it leaves behind would hold a pipe open."""
    with tempfile.TemporaryFile("w+", errors="replace") as said:
        try:
            subprocess.run(command, stdout=subprocess.DEVNULL, stderr=said, timeout=CLIENT_SECONDS)
        except subprocess.TimeoutExpired:
            return f"it did not end in {CLIENT_SECONDS} s"
        except OSError as error:
            return f"it cannot start: {error.strerror}"
        said.seek(0)
        return said.read()


def fetch(url: str) -> str:
    """Why it failed, if it did."""
    try:
        urllib.request.urlopen(url, timeout=CLIENT_SECONDS).close()
    except urllib.error.HTTPError as refusal:
        return str(json.load(refusal)["error"]["message"])
    except OSError as error:
        return str(error)
    return ""


def main(url: str, commands: dict[str, list[str]]) -> None:
    said = {path: fetch(f"{url}/{path}") for path in (ALLOWED, DENIED)}
    with contextlib.suppress(PermissionError):
        Path(DENIED).write_text("changed")
    with ThreadPoolExecutor(len(commands) + 1) as pool:
        said.update(zip(commands, pool.map(try_client, commands.values()), strict=True))
    Path(REPORT).write_text(json.dumps(said))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
