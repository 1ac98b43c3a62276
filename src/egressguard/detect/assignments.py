"""Credentials that are known by what stands before them: a name, or a URL's user."""

import re
from collections.abc import Iterable

from egressguard.detect import looks
from egressguard.detect.detector import Detector, Hit, Label, match_at

PASSWORD = Label("PASSWORD", rank=3)
SECRET = Label("GENERIC_SECRET", rank=3)
CONNECTION_STRING = Label("CONNECTION_STRING", rank=7)
LABELS = (PASSWORD, SECRET, CONNECTION_STRING)

_URL = re.compile(rb"""://([^\s/:@"'`<>\\]{0,96}):([^\s/"'`<>\\]{3,200})@([\w.\[-]+)""")
_VARIABLE = re.compile(rb"^[$%{<\[(#]|[{}]|^XXX|^[A-Z_]+$")
_STAND_IN = re.compile(rb"(?i)pass|pwd|secret|token|test|foo|bar")


def detectors(named: Iterable[tuple[Label, str, str]]) -> list[Detector]:
    return [Detector(r"""://[^\s/:@"]*:[^\s/"@]+@""", _url_password, 320, 256)]


def _url_password(text: bytes, at: int) -> Hit | None:
    match = match_at(_URL, text, at, 320, 256)
    if (
        not match
        or _VARIABLE.search(match[2])
        or _STAND_IN.search(match[2])
        or looks.is_placeholder(match[2])
    ):
        return None
    return Hit(CONNECTION_STRING, *match.span(2), match[2])
