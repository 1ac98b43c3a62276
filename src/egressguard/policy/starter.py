"""The policy file that `init` writes."""

import json
import re
from pathlib import Path

from egressguard import git
from egressguard.policy.hosts import HostPattern, authority, normalise_host
from egressguard.policy.sources import user_file

# Key stores are binary, so their secrets cannot be masked.
_KEY_STORES = ("*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx")
_REGISTRY_FILES = (".npmrc", ".yarnrc.yml", "pip.conf", "uv.toml", "pyproject.toml", "requirements*.txt")
_REGISTRY_URL = re.compile(
    r"""(?:registry|index-url|RegistryServer|^url)["']?\s*[=: ]\s*["']?https?://(?:[^/@\s]*@)?([\w.-]+)(?::(\d+))?""",
    re.MULTILINE,
)
_TEMPLATE = """\
# The rules for agents in this project. After an edit, run `egressguard trust`.
# `egressguard check` validates them, and `egressguard explain` tries an action.
version: 1
extends: {base}
mode: enforce  # `audit` only records what the rules would do.

file_policy:
  deny:  # Cannot be read or changed.
{deny}
  read_only:
    # - "migrations/**"
  append_only:
    # - "logs/**"

network_policy:
  allowed_domains:  # May be sent data, though no secret or personal data.
    # - "api.example.com"
    # - "localhost:8000"
  read_only_domains:  # Downloads only.
{registries}
"""


def starting_policy(workspace: Path) -> str:
    # Denying a tracked file would break checkouts and protect nothing, since the history holds it too.
    deny = [f"    - {json.dumps(glob)}" for glob in _KEY_STORES if not git.tracked(workspace, glob)]
    # The repository names these, and must not open hosts for itself: a person takes the # away.
    registries = [
        f"    # - {json.dumps(host)}  # named in {name}" for host, name in _registries(workspace).items()
    ]
    base = "[coding-agent]  # Model APIs, downloads from registries, pushes to this project's remotes."
    if user_file().exists():
        own = re.sub(f"^{re.escape(str(Path.home()))}/", "~/", str(user_file()))
        base = f"[{json.dumps(own)}]  # Your own rules, which have applied here so far."
    return _TEMPLATE.format(
        base=base,
        deny="\n".join([*deny, '    # - "deploy/keys/**"']),
        registries="\n".join(registries or ['    # - "docs.example.com"']),
    )


def _registries(workspace: Path) -> dict[str, str]:
    found = {}
    for pattern in _REGISTRY_FILES:
        for path in filter(Path.is_file, workspace.glob(pattern)):
            for host, port in _REGISTRY_URL.findall(path.read_text(errors="replace")):
                try:
                    entry = HostPattern.parse(authority(normalise_host(host), int(port or 443)))
                except ValueError:
                    continue
                found[str(entry)] = pattern
    return found
