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

    def confirm(self, text: bytes, at: int) -> Hit | None:
        kind = self._kind
        match = match_at(self._regex, text, at, _BEHIND, kind.longest)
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
