"""A policy's own regular expressions."""

import re
from collections.abc import Iterable, Iterator

import hyperscan

from egressguard.detect.detector import Hit, Label
from egressguard.detect.limits import PastLimit
from egressguard.detect.matcher import compile_expressions

POLICY_PATTERN = Label("POLICY_PATTERN", rank=9)
# For one window of text.
_SECONDS = 2


def check_pattern(regex: str) -> None:
    """Raise ValueError, with the cause, if a policy cannot use this pattern."""
    try:
        compiled = re.compile(regex)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if compiled.search(""):
        raise ValueError("it matches the empty text, so it would match everywhere")


def check_trigger(expression: str) -> None:
    try:
        compile_expressions([(expression, 0)])
    except hyperscan.error as error:
        raise ValueError(
            f"Hyperscan cannot search for {expression!r} ({error}); give a simpler `trigger`"
        ) from None


class PolicyPatterns:
    """Run whole and exactly as Python reads them, since Hyperscan reads some expressions differently."""

    def __init__(self, patterns: Iterable[str]) -> None:
        import regex  # Unlike `re`, it can give up on a pattern that backtracks without end.

        self._unicode = [regex.compile(pattern, regex.MULTILINE) for pattern in patterns]
        # A Unicode `\b` sees no border between a Chinese character and the value beside it.
        self._ascii = [
            regex.compile(each.pattern, regex.MULTILINE | regex.ASCII)
            for each in self._unicode
            if re.search(r"\\[bBwW]", each.pattern) and "(?u" not in each.pattern
        ]

    def find(self, text: bytes) -> Iterator[Hit]:
        decoded = text.decode(errors="surrogateescape")
        for pattern in self._unicode if decoded.isascii() else self._unicode + self._ascii:
            try:
                spans = [match.span() for match in pattern.finditer(decoded, timeout=_SECONDS)]
            except TimeoutError:
                raise PastLimit(f"one of the policy's patterns took over {_SECONDS} s on it") from None
            for start, end in byte_spans(decoded, spans):
                if end > start:
                    yield Hit(POLICY_PATTERN, start, end, text[start:end])


def byte_spans(text: str, spans: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Spans of characters, in order of their starts, as spans of UTF-8 bytes."""
    position = offset = 0
    for start, end in spans:
        offset += len(text[position:start].encode(errors="surrogateescape"))
        position = start
        yield offset, offset + len(text[start:end].encode(errors="surrogateescape"))
