"""Finds the folders that the user's tools are installed in, so that `run` can lend them read-only."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from egressguard.policy.paths import is_within

SYSTEM_FOLDERS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys"),
    *("/nix/store", "/run/current-system", "/snap", "/var/lib/dpkg", "/var/cache/fontconfig"),
)
#: Version managers: the variable that names each root, and where in the home folder it is otherwise.
MANAGERS = {
    "NVM_DIR": ".nvm",
    "PYENV_ROOT": ".pyenv",
    "RUSTUP_HOME": ".rustup",
    "RBENV_ROOT": ".rbenv",
    "ASDF_DATA_DIR": ".asdf",
    "VOLTA_HOME": ".volta",
    "FNM_DIR": ".local/share/fnm",
    "SDKMAN_CANDIDATES_DIR": ".sdkman/candidates",
    "UV_PYTHON_INSTALL_DIR": ".local/share/uv/python",
    "JAVA_HOME": "",
    "GOROOT": "",
}
#: Files in a tool chain that may hold a registry login.
SETTINGS_GLOBS = ("pip.conf", ".condarc", ".npmrc", "npmrc", "etc/npmrc", "versions/node/*/etc/npmrc")
# Any of these beside a `bin` folder marks an installation, which needs the rest of its folder.
_INSTALLATION_MARKS = (
    "pyvenv.cfg",
    "conda-meta",
    "lib/python3*/os.py",
    "include/node",
    "release",
    "pkg/tool",
    "Cellar",
)
_BESIDE_BIN = ("lib", "lib64", "libexec", "include")


def find_toolchains(environment: Mapping[str, str], home: str, workspace: str) -> Iterator[str]:
    """Paths as the user names them; some may not exist, and the caller vets them all."""
    for variable, default in MANAGERS.items():
        yield environment.get(variable) or (default and os.path.join(home, default))
    folders = [
        os.path.normpath(entry) for entry in environment.get("PATH", "").split(":") if entry[:1] == "/"
    ]
    seen: set[str] = set()
    for folder in folders:
        real = os.path.realpath(folder)
        # The agent writes the workspace, so a link there must not choose what the next run is lent.
        if not is_within(folder, workspace) and not is_within(real, workspace):
            yield from _installation(folder, home)
            if real not in seen:
                yield from _link_targets(real, home)
            seen.add(real)
    inside = [os.path.dirname(folder) for folder in folders if is_within(folder, workspace)]
    for settings in glob.glob(f"{glob.escape(workspace)}/*/pyvenv.cfg", include_hidden=True):
        inside.append(os.path.dirname(settings))
    for venv in inside:
        yield from _interpreter(venv)


def _installation(bin_folder: str, home: str) -> Iterator[str]:
    yield bin_folder
    prefix, name = os.path.split(bin_folder)
    if name != "bin" or prefix == home or is_system(prefix):
        return
    if prefix != os.path.join(home, ".local") and any(_holds(prefix, mark) for mark in _INSTALLATION_MARKS):
        yield prefix
        yield from _interpreter(prefix)
    else:
        yield from (os.path.join(prefix, sibling) for sibling in _BESIDE_BIN)


def _link_targets(folder: str, home: str) -> Iterator[str]:
    for link in _links_in(folder):
        # A link that stays in its folder, or in the system's, needs nothing more.
        first_step = os.path.normpath(os.path.join(folder, os.readlink(link)))
        if os.path.dirname(first_step) == folder or is_system(first_step):
            continue
        target = os.path.realpath(link)
        yield link
        packages, found, _ = target.partition("/node_modules/")
        if found:
            yield f"{packages}/node_modules"
        elif os.path.basename(os.path.dirname(target)) == "bin":
            yield from _installation(os.path.dirname(target), home)


def _links_in(folder: str) -> Iterable[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if entry.is_symlink()]
    except OSError:
        return []


def _interpreter(venv: str) -> Iterator[str]:
    """The Python behind a venv, provided that it is one: the venv may be the agent's work."""
    link = os.path.join(venv, "bin", "python")
    if os.path.islink(link):
        named = os.path.normpath(os.path.join(venv, "bin", os.readlink(link)))
        real_prefix = Path(link).resolve().parent.parent
        if _holds(str(real_prefix), "lib/python3*/os.py"):
            yield str(real_prefix)
            yield from [named] * (not is_within(named, venv))


def _holds(folder: str, pattern: str) -> bool:
    return any(glob.iglob(os.path.join(glob.escape(folder), pattern)))


def is_system(path: str) -> bool:
    return any(is_within(path, folder) for folder in SYSTEM_FOLDERS)
