"""Says in a few rows what a policy lets through."""

from collections.abc import Iterable

from egressguard.model import Category
from egressguard.policy.compiled import Layer, Policy
from egressguard.policy.content import KEY

_CATEGORY_NAMES = {
    Category.CREDENTIAL: "Credentials",
    Category.FINANCIAL: "Financial data",
    Category.PII: "Personal data",
}
_ON_READ = {"mask": "masked when read", "deny": "the file cannot be read", "allow": "shown, and recorded"}
_ON_WRITE = {"allow": "recorded when written", "deny": "cannot be written"}
_TREATMENT = {
    "": "replaced on the way to model hosts, denied to all others",
    "deny": "denied to every host",
    "redact": "replaced on the way to every host",
    "allow": "MAY REACH every host above; recorded",
}


def survey(policy: Policy) -> dict[str, dict[str, str]]:
    """Rows by heading; rows with nothing to say are left out."""
    sections: dict[str, dict[str, str]] = {}
    for layer in policy.layers:
        suffix = "" if layer is policy.main else f" (system-wide, {layer.source.path})"
        if layer.audits:
            suffix += " (audit mode: nothing is enforced)"
        if layer.rules_network:
            sections |= {f"Hosts{suffix}": _hosts(layer), f"Data{suffix}": _data(layer)}
        if layer.rules_files:
            sections[f"Files{suffix}"] = _files(layer)
    return {
        heading: {label: text for label, text in rows.items() if text} for heading, rows in sections.items()
    }


def _listed(items: Iterable[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, items)))


def _hosts(layer: Layer) -> dict[str, str]:
    network, content = layer.network, layer.content
    allowed = [entry.pattern for entry in network.allowed.entries]
    models = [pattern for pattern in allowed if content.is_model_host(pattern.host, pattern.port or 443)]
    return {
        "Model hosts": _listed(models),
        "May be sent data": _listed(pattern for pattern in allowed if pattern not in models),
        "Downloads only": _listed(entry.pattern for entry in network.read_only.entries),
        "Git pushes": _listed(network.remotes),
        "Tunnels, unread": _listed(entry.pattern for entry in network.tunnels.entries),
        "Denied": _listed(
            [*(entry.pattern for entry in network.denied.entries), "all that no entry or rule allows"]
        ),
        "Methods": _listed(network.methods or ()),
        "Rules": _listed(f"{rule.name} ({rule.verdict})" for rule in network.rules),
    }


def _data(layer: Layer) -> dict[str, str]:
    content = layer.content

    def treatment(kind: str = "") -> str:
        written = content.written_action(kind)
        return _TREATMENT[written[1].value if written else ""]

    rows = {
        name: treatment()
        if category in content.scan.categories
        else "not looked for: MAY REACH every host above"
        for category, name in _CATEGORY_NAMES.items()
    }
    if Category.CREDENTIAL in content.scan.categories:
        rows["Credentials"] += "; a key may go to its own service"
    for kind in content.entities:
        count = content.min_count(kind)
        rows[kind] = (
            treatment(kind) if count == 1 else f"from {count} distinct ones in a request: {treatment(kind)}"
        )
    return rows | {"Unreadable content": _TREATMENT[layer.settings.get(f"{KEY}.uninspectable", "deny")]}


def _files(layer: Layer) -> dict[str, str]:
    files = layer.files
    lists = {name: [pattern.text for pattern, _ in each.entries] for name, each in files.restrictions.items()}
    opened = _listed(pattern.text for pattern, _ in files.allow.entries)
    return {
        "Open": opened or ("nothing" if "file_policy.allow" in layer.settings.values else "the workspace"),
        "Denied": _listed(lists["deny"]),
        "Read-only": _listed([*lists["read_only"], "git hooks"]),
        "Append-only": _listed(lists["append_only"]),
        "Secrets": f"{_ON_READ[files.on_read]}; {_ON_WRITE[files.on_write]}"
        if files.detects
        else "not looked for",
        "Rules": _listed(f"{rule.name} ({rule.verdict})" for rule in files.rules),
    }
