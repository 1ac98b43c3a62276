"""What the text around a number says of it: a fraction, an id, or one of a column."""

import re
from functools import cache
from itertools import islice

from egressguard.detect.detector import Hit

_FRAGMENT_BEFORE = re.compile(rb"(?:(?:\d|(?<![^\s=(,\[*/+:-]))\.|[0-9A-Fa-f]{4}-|\d[eE][+-]|\d_)\Z")
_FRAGMENT_AFTER = re.compile(rb"\.\d|-[0-9A-Fa-f]{4}|_\d")
_OTHER_NAME = re.compile(
    rb"(?:(?<![A-Za-z])(?i:u?u?ids?|ts|ns|run|job|seq|inode|order|version)|Ids?|ID"
    rb"|(?i:time|stamp|nanos?|seed|hash|size|bytes|count|offset|nonce|serial))[\"']?\s{0,2}[:=#]?\s{0,2}[\"']?\Z"
)
_DELIMITER = re.compile(rb"[,;\t|]")
_QUOTED = re.compile(rb'"[^"]*"')
_LINE_END = re.compile(rb"\r\n?|\n|\\+n")
# Far enough to meet a few rows of a wide table, and few enough peers to be quick in a narrow one.
_REACH = 4096
_PEERS = 12


def is_fragment(text: bytes, start: int, end: int) -> bool:
    """Part of a decimal, a version or a UUID."""
    return bool(_FRAGMENT_AFTER.match(text, end) or _FRAGMENT_BEFORE.search(text, max(0, start - 5), start))


def is_named_otherwise(text: bytes, start: int) -> bool:
    return _OTHER_NAME.search(text, max(0, start - 16), start) is not None


def goes_on(text: bytes, start: int, end: int, gap: bytes, digits: int) -> bool:
    """Whether a group of at least so many digits stands beside it, with the same gap as within it."""
    before, after = text[max(0, start - len(gap) - digits) : start], text[end : end + len(gap) + digits]
    return (before.endswith(gap) and before[: -len(gap)].isdigit() and len(before) == len(gap) + digits) or (
        after.startswith(gap) and after[len(gap) :].isdigit() and len(after) == len(gap) + digits
    )


def peers(text: bytes, hit: Hit) -> list[bytes]:
    """Other numbers nearby with the same length and the same first digit."""
    own = text[hit.start : hit.end]
    regex = _like(own[:1], len(own))
    after = [match[0] for match in islice(regex.finditer(text, hit.end, hit.end + _REACH), _PEERS)]
    before = regex.findall(text, max(0, hit.start - _REACH), hit.start) if len(after) < _PEERS else []
    return list({*after, *before[-_PEERS:]} - {own})


def is_headed(text: bytes, hit: Hit, heading: re.Pattern[bytes]) -> bool:
    """Whether the hit's column has that heading, in one of the first lines of the text."""
    row = _LINE_END.split(text[max(0, hit.start - _REACH) : hit.start])[-1]
    column = len(_DELIMITER.findall(_QUOTED.sub(b"", row)))
    lines = (_DELIMITER.split(line) for line in _LINE_END.split(text[: min(hit.start, _REACH)], 8)[:8])
    return any(
        column < len(cells) and len(cells[column]) < 64 and heading.search(cells[column]) for cells in lines
    )


@cache
def _like(first: bytes, length: int) -> re.Pattern[bytes]:
    return re.compile(rb"%b(?<![\d.]%b)\d{%d}(?!\d)" % (first, first, length - 1))
