"""The workspace's git remotes, which are where a push may go."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from egressguard import git
from egressguard.model import HttpAction
from egressguard.policy.hosts import HostPattern, authority, normalise_host

_ENDPOINTS = ("/info/refs", "/git-upload-pack", "/git-receive-pack")


@dataclass(frozen=True)
class Remote:
    host: HostPattern
    repository: str

    def serves(self, action: HttpAction) -> bool:
        """Whether this is git's own traffic for the repository."""
        if not self.host.matches(action.host, action.port):
            return False
        return action.method == "CONNECT" or any(
            action.path.endswith(endpoint)
            and _repository(action.path.removesuffix(endpoint)) == self.repository
            for endpoint in _ENDPOINTS
        )

    def __str__(self) -> str:
        return f"{self.host}{self.repository}"


def is_push(action: HttpAction) -> bool:
    return action.git_service == "git-receive-pack" or action.path.endswith("/git-receive-pack")


def read_remotes(workspace: str) -> list[Remote]:
    if not os.path.lexists(os.path.join(workspace, ".git")):
        return []
    listing = (git.ask(workspace, "remote", "--verbose") or b"").decode(errors="replace")
    urls = [fields[1] for line in listing.splitlines() if len(fields := line.split()) > 1]
    return list(dict.fromkeys(filter(None, map(parse_remote, urls))))


def parse_remote(url: str) -> Remote | None:
    """None for a local remote. An SSH remote stands for the same repository over HTTPS."""
    if "://" not in url:
        login, colon, path = url.partition(":")
        if not colon or "/" in login:
            return None
        url = f"ssh://{login}/{path.lstrip('/')}"
    try:
        parts = urlsplit(url)
        port = parts.port if parts.scheme in ("http", "https") else None
        host = HostPattern.parse(authority(normalise_host(parts.hostname or ""), port or 443))
    except ValueError:
        return None
    return Remote(host, _repository(parts.path))


def _repository(path: str) -> str:
    return path.rstrip("/").removesuffix(".git")
