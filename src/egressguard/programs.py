"""Finds the programs that the guard itself runs, outside the sandbox."""

import shutil
from functools import cache

# Not the user's PATH, which with an active venv starts in a folder that the agent writes.
_SYSTEM_FOLDERS = (
    *("/usr/local/bin", "/usr/bin", "/bin", "/run/wrappers/bin", "/run/current-system/sw/bin"),
    *("/opt/homebrew/bin", "/home/linuxbrew/.linuxbrew/bin"),
)


@cache
def system_program(name: str) -> str:
    """Raises FileNotFoundError if it is not installed."""
    if found := shutil.which(name, path=":".join(_SYSTEM_FOLDERS)):
        return found
    raise FileNotFoundError(name)
