"""A policy's own regular expressions."""

import re
from collections.abc import Iterator

import hyperscan

from egressguard.detect.detector import Label
from egressguard.detect.matcher import compile_expressions

POLICY_PATTERN = Label("POLICY_PATTERN", rank=9)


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


def spans(regex: re.Pattern[str], text: str) -> Iterator[tuple[int, int]]:
    return (match.span() for match in regex.finditer(text) if match[0])
