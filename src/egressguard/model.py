"""The values that every layer passes around. None of them ever holds a detected value."""

import re
from enum import StrEnum

from msgspec import Struct

#: In `Finding.hosts`: any host that the policy lists under `model_hosts`.
OWN_MODEL_HOSTS = "@model_hosts"


class GuardError(Exception):
    """A problem that the user can mend. Its text is complete and safe to print."""


class Verdict(StrEnum):
    """Declared from the mildest to the strictest."""

    ALLOW = "allow"
    REDACT = "redact"
    REVIEW = "review"
    DENY = "deny"


class Category(StrEnum):
    CREDENTIAL = "credential"
    FINANCIAL = "financial"
    PII = "pii"


class Origin(Struct, frozen=True):
    """Where a rule is written."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Finding(Struct, frozen=True, omit_defaults=True):
    """One sensitive value: its kind, its place and a keyed hash of it."""

    type: str
    category: Category
    #: Byte offsets in the scanned input; for encoded content, of the enclosing value.
    start: int
    end: int
    #: Keyed hash of the decoded value, in hex: equal values have equal digests in any wrapping.
    digest: str
    #: `host`, `path`, `query:NAME`, `header:name`, `trailer:name`, `body`, `message` or `file`.
    place: str = ""
    #: The archive member or git object that holds it.
    inside: str = ""
    #: Whether plain ASCII may be written over start:end without breaking the format around it.
    replaceable: bool = True
    #: Whether start:end is an encoded run (base64, hex) that holds more than the value.
    encoded: bool = False
    #: For a credential: the host patterns of its own service, and the places where that takes it.
    hosts: tuple[str, ...] = ()
    places: tuple[str, ...] = ()


class Inspection(Struct, frozen=True, omit_defaults=True):
    """What a scan saw. Content that could not be read is never reported as clean."""

    findings: tuple[Finding, ...] = ()
    #: One short reason for each part that could not be inspected.
    uninspectable: tuple[str, ...] = ()


CLEAN = Inspection()


class ScanOptions(Struct, frozen=True):
    """What a policy asks the scanner to look for."""

    categories: frozenset[Category] = frozenset(Category)
    #: Types that the policy names, beside those that are on by default.
    entities: frozenset[str] = frozenset()
    #: The policy's own regular expressions; their matches are credentials.
    patterns: tuple[str, ...] = ()
    #: A value that one of these matches (re.search) is not a finding.
    ignore: tuple[str, ...] = ()
    #: Absolute paths of the user's own catalogue files.
    catalogues: tuple[str, ...] = ()
    #: Absolute paths of the user's own Presidio recognizer files (YAML).
    recognizers: tuple[str, ...] = ()
    #: (language, spaCy model name or folder), for PERSON and LOCATION. Empty means the default.
    name_models: tuple[tuple[str, str], ...] = ()


class Process(Struct, frozen=True):
    pid: int
    name: str


class HttpAction(Struct, frozen=True, omit_defaults=True, tag="http", tag_field="kind"):
    """An outbound request, or one message on the WebSocket that it opened."""

    #: Upper case. `CONNECT` asks only whether some request to the host could be allowed.
    method: str
    #: `http` or `https`; `tcp` for a tunnel; `direct` for a try to get around the proxy.
    scheme: str
    #: As `policy.hosts.normalise_host` returns it.
    host: str
    port: int
    #: As sent, without the query.
    path: str = "/"
    #: The `service` query parameter when it names a git service, which tells a fetch from a push.
    git_service: str = ""
    #: True for a WebSocket upgrade too, since data can follow it.
    has_body: bool = False
    #: The address about to be dialled; empty until the name has been resolved.
    address: str = ""
    content: Inspection = CLEAN
    #: Digests of the findings that this host issued itself. The guard fills it in.
    issued: frozenset[str] = frozenset()


class Operation(StrEnum):
    READ = "read"
    #: Any change to an existing file's bytes, mode or times, other than adding at its end.
    WRITE = "write"
    APPEND = "append"
    CREATE = "create"
    #: Also the loss of a file that another is renamed over.
    DELETE = "delete"
    #: `path` is renamed, or hard-linked, to `to`.
    RENAME = "rename"
    LINK = "link"
    #: `path` would become `to` because a folder above it is renamed.
    CARRY = "carry"


class FileAction(Struct, frozen=True, omit_defaults=True, tag="file", tag_field="kind"):
    operation: Operation
    #: Absolute and normalised, as the agent sees it; decoded with `os.fsdecode`.
    path: str
    to: str = ""
    is_dir: bool = False
    #: What would be revealed (READ) or stored (WRITE, APPEND).
    content: Inspection = CLEAN
    process: Process | None = None


type Action = HttpAction | FileAction


class Decision(Struct, frozen=True, omit_defaults=True):
    verdict: Verdict
    rule: str
    reason: str
    #: The smallest change that would allow it.
    hint: str = ""
    origin: Origin | None = None
    #: Every rule that matched, the winner among them.
    matched: tuple[str, ...] = ()
    #: The findings behind the verdict: for `redact`, the ones to replace.
    findings: tuple[Finding, ...] = ()
    #: False in audit mode: the action goes ahead unchanged, whatever the verdict.
    enforced: bool = True
    policy_version: str = ""
    #: Set once the decision has been recorded.
    event_id: str = ""

    @property
    def blocks(self) -> bool:
        return self.enforced and self.verdict in (Verdict.DENY, Verdict.REVIEW)

    @property
    def rewrites(self) -> bool:
        return self.enforced and self.verdict is Verdict.REDACT


class Session(Struct, frozen=True):
    """One agent's run."""

    name: str
    trace_id: str
    parent_task_id: str | None = None


def check_session_name(name: str) -> None:
    if not re.fullmatch(r"[\w.@+-]{1,128}", name):
        raise GuardError("a session's name takes up to 128 letters, digits and . _ - @ +")
