"""Credentials that are known by their shape."""

import re
from collections.abc import Iterable
from functools import cached_property

from egressguard.detect import checks, looks
from egressguard.detect.catalogue import Kind
from egressguard.detect.detector import Detector, Hit, match_at

# How far before the end of its trigger a match may start.
_BEHIND = 160


def detectors(kinds: Iterable[Kind]) -> list[Detector]:
    return [
        Detector((kind.opening,), _Shape(kind).confirm, _BEHIND, kind.longest)
        for kind in kinds
        if not kind.named
    ]


class _Shape:
    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._label = kind.label

    @cached_property
    def _regex(self) -> re.Pattern[bytes]:
        return re.compile(self._kind.pattern.encode())

    @cached_property
    def _opening(self) -> re.Pattern[bytes]:
        return re.compile(rf"(?:{self._kind.opening})\Z".encode())

    def _match(self, text: bytes, at: int) -> re.Match[bytes] | None:
        if self._kind.opening in (self._kind.trigger, self._kind.pattern):
            return match_at(self._regex, text, at, _BEHIND, self._kind.longest)
        # The trigger is the pattern's own beginning, so there is just one place to try.
        opening = self._opening.search(text, max(0, at - _BEHIND), at)
        return opening and self._regex.match(text, opening.start(), at + self._kind.longest)

    def confirm(self, text: bytes, at: int) -> Hit | None:
        kind = self._kind
        match = self._match(text, at)
        if not match:
            return None
        start, end = match.span(self._regex.groupindex.get("secret", 0))
        value = text[start:end]
        proved = checks.BY_NAME[kind.check](value) if kind.check else None
        if proved is None:
            proved = (
                bool(value)
                and not looks.is_placeholder(value)
                and not looks.is_wordy(value[len(value) // 4 :])
                and looks.stands_alone(text, *match.span())
            )
        if not proved:
            return None
        return Hit(
            self._label, start, end, checks.key_material(value) if kind.check == "private_key" else value
        )
