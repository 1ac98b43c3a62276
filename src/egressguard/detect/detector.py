"""The one shape that every check of text has: a cheap trigger, and a confirmation near it."""

import re
from collections.abc import Callable, Iterable

from msgspec import Struct

from egressguard.model import Category

#: For triggers: where a word may start in raw text, which includes just after `\n` or `\u4e2d`.
WORD_START = r"(?:\b|\\[nrt]|\\u[0-9a-fA-F]{4})"


class Label(Struct, frozen=True):
    """What a finding says about its value."""

    type: str
    category: Category = Category.CREDENTIAL
    hosts: tuple[str, ...] = ()
    places: tuple[str, ...] = ()
    #: Of two hits that overlap, the higher rank names the finding.
    rank: int = 5


class Hit(Struct):
    label: Label
    start: int
    end: int
    #: The value without its spacing, so that it has one digest however it was typed.
    value: bytes


class Detector(Struct, frozen=True):
    #: A Hyperscan expression. It must fire on raw text, where backslash escapes are still in place.
    trigger: str
    #: Takes text with its escapes decoded, and the offset at which the trigger ended.
    confirm: Callable[[bytes, int], Hit | None]
    #: How many bytes `confirm` reads before and after that offset.
    behind: int
    ahead: int


def match_at(
    regex: re.Pattern[bytes], text: bytes, at: int, behind: int, ahead: int
) -> re.Match[bytes] | None:
    """The match that reaches offset `at` from before it."""
    for match in regex.finditer(text, max(0, at - behind), at + ahead):
        if match.end() >= at:
            return match if match.start() < at else None
    return None


def byte_class(allowed: Iterable[int]) -> str:
    """A character class for a trigger."""
    return "[" + "".join(f"\\x{byte:02x}" for byte in sorted(set(allowed))) + "]"
