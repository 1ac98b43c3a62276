"""Every key of the rules file, and what its values must look like."""

import os
import re
from pathlib import Path

from egressguard.policy.document import ListOf, Scalar, Section, Table
from egressguard.policy.hosts import HostPattern
from egressguard.policy.paths import PathPattern, Workspace
from egressguard.wording import suggest

FORMAT_VERSION = 1
#: Lists that a file replaces; all others add to those of the files it extends.
REPLACED_LISTS = frozenset({"network_policy.methods"})
#: Keys whose values name further files that are part of the policy.
FILE_KEYS = (
    "network_policy.data_classification.catalogues",
    "network_policy.data_classification.recognizers",
)
# RFC 9110, RFC 5789, the QUERY method and WebDAV.
_METHODS = (
    "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT"
)
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _choice(*choices: str, planned: tuple[str, ...] = ()) -> Scalar:
    def convert(text: str) -> str:
        for choice in choices:
            if text.strip().lower() == choice.lower():
                return choice
        if text.lower() in planned:
            raise ValueError(f"`{text}` is not supported by this version; choose from {', '.join(choices)}")
        raise ValueError(f"`{text}` is not known; {suggest(text, choices)}")

    return Scalar(convert)


def _flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError("write true or false")
    return _FLAGS[text.lower()]


def _always_true(text: str) -> bool:
    if not _flag(text):
        raise ValueError("it is always recorded; write true or remove the key")
    return True


def _integer(lowest: int, highest: int = 1_000_000) -> Scalar:
    def convert(text: str) -> int:
        if not re.fullmatch(r"[+-]?\d{1,9}", text) or not lowest <= int(text) <= highest:
            raise ValueError(f"write a whole number from {lowest} to {highest}")
        return int(text)

    return Scalar(convert)


def _version(text: str) -> int:
    if text not in (str(FORMAT_VERSION), f"{FORMAT_VERSION}.0"):
        raise ValueError(f"this release reads version {FORMAT_VERSION}; write that, or upgrade egressguard")
    return FORMAT_VERSION


def _regex(text: str) -> str:
    try:
        if re.compile(text).search(""):
            raise ValueError("it matches empty text, and so everything; make it more exact")
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"it is not a valid regular expression ({error}); escape ( [ * + ? with \\"
        ) from None
    return text


def _tunnel(text: str) -> HostPattern:
    pattern = HostPattern.parse(text)
    if pattern.port is None:
        raise ValueError(f'a tunnel needs its port, like "{text}:22"')
    return pattern


def build_schema(workspace: Workspace, folder: Path) -> Section:
    """The schema of a file in `folder`, against which the names of other files are resolved."""

    def neighbour(text: str) -> str:
        return str(folder / os.path.expanduser(text))

    def model(text: str) -> str:
        return neighbour(text) if "/" in text else text

    text = Scalar(str)
    flag = Scalar(_flag)
    host = Scalar(HostPattern.parse, long_form="host")
    method = _choice(*_METHODS.split())
    paths = ListOf(Scalar(lambda glob: PathPattern.parse(glob, workspace), long_form="path"))
    content_action = _choice("deny", "redact", "allow", planned=("review",))

    file_policy = Section(
        {
            "allow": paths,
            "deny": paths,
            "read_only": paths,
            "append_only": paths,
            "sensitive_detection": Section(
                {
                    "enabled": flag,
                    "patterns": ListOf(Scalar(lambda text: _regex(text.removeprefix("regex:")))),
                    "on_read": _choice("mask", "deny", "allow"),
                    "on_write": _choice("allow", "deny"),
                }
            ),
        },
        planned=("confidential", "sockets"),
    )
    data_classification = Section(
        {
            "credential_detection": flag,
            "financial_detection": flag,
            "pii_detection": flag,
            "action": content_action,
            "uninspectable": _choice("deny", "allow", planned=("review",)),
            "entities": Table(
                lambda name: name.strip().upper(),
                Section({"min_count": _integer(1), "action": content_action}),
            ),
            "ignore": ListOf(Scalar(_regex)),
            "catalogues": ListOf(Scalar(neighbour)),
            "recognizers": ListOf(Scalar(neighbour)),
            "name_models": Table(_choice("en", "zh").convert, Scalar(model)),
        }
    )
    network_policy = Section(
        {
            "allowed_domains": ListOf(host),
            "read_only_domains": ListOf(host),
            "denied_domains": ListOf(host),
            "methods": ListOf(method),
            "model_hosts": ListOf(host),
            "tunnels": ListOf(Scalar(_tunnel)),
            "push_to_remotes": flag,
            "data_classification": data_classification,
        },
        planned=("trusted_domains", "credentials"),
    )
    rule = Section(
        {
            "name": text,
            "match": Section(
                {
                    "kind": _choice("http", "file", planned=("exec", "tool")),
                    "host": ListOf(host, or_single=True),
                    "method": ListOf(method, or_single=True),
                    "operation": _choice("read", "write"),
                    # Whether it is a URL's or a file's depends on `kind`, so it is parsed with its rule.
                    "path": ListOf(text, or_single=True),
                },
                planned=("tool", "command"),
            ),
            "action": _choice("deny", "allow", planned=("review", "redact")),
            "priority": _integer(-1_000_000),
            "message": text,
        },
        planned=("when", "condition", "unless"),
    )
    recorded = dict.fromkeys(("trace_id", "parent_task_id", "decision_reason"), Scalar(_always_true))
    return Section(
        {
            "version": Scalar(_version),
            "extends": ListOf(text, or_single=True),
            "mode": _choice("enforce", "audit"),
            "file_policy": file_policy,
            "network_policy": network_policy,
            "tool_policy": Section(
                {"audit": Section({"retain_days": _integer(1, 36_500), **recorded})},
                planned=("roles", "low_risk_tools", "tool_timeout", "global_quotas"),
            ),
            "policies": ListOf(rule),
        },
        planned=("require", "command_policy", "correlation"),
    )
