"""The private home folder: kept for each workspace, and given the user's settings without their logins."""

import contextlib
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from egressguard import git, state

_REGISTRY_SETTINGS = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pnpm/rc", ".condarc", ".gemrc"),
    *(".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".cargo/config.toml", ".config/go/env"),
)
# Signing, credential helpers and extra headers are left out: what they need is not inside.
_GIT_KEYS = re.compile(
    r"(user\.(name|email)|core\.(autocrlf|eol|editor|pager|quotepath|whitespace|commentchar)|commit\.verbose)$"
    r"|(author|committer|init|alias|branch|pull|push\.(default|autosetupremote)|fetch|merge|rebase|rerere)\b"
    r"|(diff|color|log|status|advice|filter\.lfs|lfs)\."
)
_LOGIN_LINE = re.compile(
    rb"(?im)^[^=\n]*?(_auth\w*|_password|token|password|npmAuthIdent)\"?[ \t]*[=: ].*\n?"
)
_URL_LOGIN = re.compile(rb"(?<=://)[^/\s\"']+@")


def without_logins(settings: bytes) -> bytes:
    """A registry refuses a masked token even for public packages, so logins are dropped, not masked."""
    return _URL_LOGIN.sub(b"", _LOGIN_LINE.sub(b"", settings))


def prepare_home(
    workspace: str,
    real_home: str,
    mount_points: Iterable[str],
    mask: Callable[[bytes], bytes],
    extras: Mapping[str, bytes],
) -> Path:
    """Returns the folder on the host. `mount_points` are the paths below home that will be covered."""
    name = hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]
    home, given = state.folder("homes", name, "home"), state.folder("homes", name, "given")
    for path in mount_points:
        _clear_way(
            home, Path(path).relative_to(real_home), is_dir=os.path.isdir(path) and not os.path.islink(path)
        )
    settings = {place: mask(content) for place, content in _settings(workspace, Path(real_home))}
    for place, content in {**settings, **extras}.items():
        last_given = given / place.replace("/", "%")
        # What the agent made of a file stays, until the user changes their own.
        if os.path.lexists(home / place) and last_given.exists() and last_given.read_bytes() == content:
            continue
        _clear_way(home, Path(place), is_dir=False)
        (home / place).parent.mkdir(parents=True, exist_ok=True)
        state.write_private(home / place, content)
        state.write_private(last_given, content)
    return home


def _clear_way(home: Path, relative: Path, *, is_dir: bool) -> None:
    """The agent owned this folder last time; a link that it left must not steer our writes or mounts."""
    for step in (*reversed(relative.parents[:-1]), relative):
        with contextlib.suppress(FileNotFoundError):
            mode = (home / step).lstat().st_mode
            if is_dir or step != relative:
                if not stat.S_ISDIR(mode):
                    (home / step).unlink()
            elif stat.S_ISDIR(mode):
                shutil.rmtree(home / step)
            elif not stat.S_ISREG(mode):
                (home / step).unlink()


def _settings(workspace: str, home: Path) -> Iterator[tuple[str, bytes]]:
    listing = git.ask(workspace, "config", "--global", "--includes", "--list", "--null") or b""
    entries = [entry.partition("\n") for entry in os.fsdecode(listing).split("\0") if entry]
    if kept := [
        _git_setting(key, value if has_value else "true")
        for key, has_value, value in entries
        if _GIT_KEYS.match(key)
    ]:
        yield ".gitconfig", _URL_LOGIN.sub(b"", os.fsencode("".join(kept)))
    # Without it, `git add -A` would commit what the user ignores everywhere.
    ignored = {key: value for key, _, value in entries}.get("core.excludesfile", "~/.config/git/ignore")
    sources = {".config/git/ignore": Path(ignored).expanduser()} | {
        name: home / name for name in _REGISTRY_SETTINGS
    }
    for place, source in sources.items():
        if source.is_file() and os.access(source, os.R_OK):
            content = source.read_bytes()
            yield place, without_logins(content) if place in _REGISTRY_SETTINGS else content


def _git_setting(key: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'

    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    heading = f"{section} {quoted(subsection)}" if subsection else section
    return f"[{heading}]\n\t{name} = {quoted(value)}\n"
