"""Where a value's place in a request says that it is meant to go out."""

import re
from bisect import bisect_right

import msgspec
from msgspec.structs import replace

from egressguard.detect.assignments import PASSWORD, SECRET
from egressguard.detect.detector import Hit
from egressguard.model import OWN_MODEL_HOSTS, Category

# The services that sign a model's thinking, or pass it on to one that does.
_SIGNING_HOSTS = (
    "api.anthropic.com",
    "bedrock-runtime.*.amazonaws.com",
    "aiplatform.googleapis.com",
    "*-aiplatform.googleapis.com",
    "*.services.ai.azure.com",
    "*.githubcopilot.com",
    "openrouter.ai",
    OWN_MODEL_HOSTS,
)
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_FLAT_OBJECT = re.compile(rb'(?<!\\)\{\s*+(?:"\w++"\s*+:\s*+(?:%b|\w++)\s*+,?\s*+){2,6}+\}' % _STRING)
_SIGNED = re.compile(rb'[{,]\s*"signature"\s*:\s*"[^"]{4}')
_THINKING = re.compile(rb'[{,]\s*"(?:thinking|text)"\s*:\s*(%b)' % _STRING)

# A login is a few short fields; the longest hold a JWT or two.
_LARGEST_LOGIN = 16384
_FORM = re.compile(rb"[\w.%\[\]-]+=[^&\s]*(?:&[\w.%\[\]-]+=[^&\s]*)*\s*")
_FIELD_NAME = re.compile(rb"""(?:(?:^|&)([\w.%\[\]-]+)=|(?<!\\)"([\w.-]+)"\s*:\s*")\Z""")
_ACCOUNT_FIELD = re.compile(
    r"(?i)(?:^|\W|%5B)(?:_?user_?(?:name|id)?|login|e-?mail|name|account|identifier|grant_?type|client_?id)(?:$|\W|%5D)"
)
_LOGIN_FIELD = re.compile(
    r"(?i)(?:^|\W|%5B)_?(?:pass(?:word|wd)?|pwd|(?:client|app)_?secret|(?:client_)?assertion"
    r"|(?:refresh|id|subject|csrf|authenticity)_?token)(?:$|\W|%5D)"
)
_ANY_SERVICE = (PASSWORD.type, SECRET.type, "JWT")

_OWN_STATE = ("header:cookie", "header:authorization", "header:proxy-authorization")
_MACHINE_HEADER = re.compile(
    r"header:.*(?:-id|id|trace\w*|etag|match|range|length|time\w*|start|date|nonce|baggage)"
)


def in_body(text: bytes, hits: list[Hit]) -> list[Hit]:
    """Marks the hits of a login and of signed thinking, and unmarks credentials that are only mentioned."""
    fields = _field_names(text)
    is_login = any(map(_ACCOUNT_FIELD.search, fields)) and any(map(_LOGIN_FIELD.search, fields))
    hits = [_as_field(text, hit, bool(fields), is_login) for hit in hits]
    if b'"signature"' not in text:
        return hits
    borders = [border for span in _signed_thinking(text) for border in span]
    return [
        # The model wrote it, and refuses the conversation if one byte of it changes.
        replace(
            hit, label=replace(hit.label, hosts=_SIGNING_HOSTS, places=("body", "message")), replaceable=False
        )
        if bisect_right(borders, hit.start) % 2
        else hit
        for hit in hits
    ]


def counts_in_field(place: str, value: bytes, hit: Hit) -> bool:
    """False for what servers and tracers put in headers in the ordinary course of things."""
    label = hit.label
    if place in _OWN_STATE:
        named_only = label.type in (PASSWORD.type, SECRET.type)
        is_account = label.category is Category.PII and (hit.encoded or place != "header:cookie")
        return not (named_only or is_account or label.type == "PHONE_NUMBER")
    return not (value[hit.start : hit.end].isdigit() and _MACHINE_HEADER.fullmatch(place))


def _as_field(text: bytes, hit: Hit, has_fields: bool, is_login: bool) -> Hit:
    label = hit.label
    name = ""
    if has_fields and text[hit.end : hit.end + 1] in b'&"\n':
        match = _FIELD_NAME.search(text, max(0, hit.start - 80), hit.start)
        name = (match[1] or match[2]).decode() if match else ""
    if is_login and (
        (label.type in _ANY_SERVICE and _LOGIN_FIELD.search(name))
        or (label.category is Category.PII and _ACCOUNT_FIELD.search(name))
    ):
        return replace(hit, label=replace(label, hosts=("*",), places=("body",)))
    if "body" in label.places and not re.search(r"(?i)token|secret|key|pass|assertion", name):
        return replace(
            hit, label=replace(label, places=tuple(each for each in label.places if each != "body"))
        )
    return hit


def _field_names(text: bytes) -> list[str]:
    """Those of a small form or JSON object."""
    if len(text) > _LARGEST_LOGIN:
        return []
    if _FORM.fullmatch(text):
        return [field.partition(b"=")[0].decode() for field in text.split(b"&")]
    try:
        return list(msgspec.json.decode(text, type=dict[str, msgspec.Raw]))
    except (ValueError, RecursionError):
        return []


def _signed_thinking(text: bytes) -> list[tuple[int, int]]:
    blocks = (block for block in _FLAT_OBJECT.finditer(text) if _SIGNED.search(text, *block.span()))
    return [thought.span(1) for block in blocks if (thought := _THINKING.search(text, *block.span()))]
