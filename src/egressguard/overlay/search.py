"""Looks for secrets in a real file, whole or in part. Keeps no state, so any thread may call it."""

import codecs
import os

from msgspec.structs import replace

from egressguard.detect import Scanner
from egressguard.model import Finding, Inspection
from egressguard.overlay.content import NOTHING, Found, Masks

#: A NUL in this much of a file's start makes it binary, as it does for git and grep.
HEAD_BYTES = 8192
#: Scanned on each side of a range: more than the longest credential, an 8,192-bit key in PEM, twice over.
MARGIN = 16 * 1024
PIECE_BYTES = 64 * 1024 * 1024
MAX_VALUES = 20_000


def is_text(start: bytes) -> bool:
    """Judged by the file's first bytes."""
    return start.find(0, 0, HEAD_BYTES) < 0 or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def is_searched(descriptor: int, masks: Masks | None) -> bool:
    """A file that has held a secret stays text, whatever is written to it."""
    return masks is not None or is_text(os.pread(descriptor, HEAD_BYTES, 0))


def scan(scanner: Scanner, data: bytes) -> Inspection:
    return scanner.scan(data, place="file", unpack=False)


def shifted(finding: Finding, offset: int) -> Finding:
    return replace(finding, start=offset + finding.start, end=offset + finding.end)


def search(scanner: Scanner, masks: Masks | None, data: bytes, offset: int, start: int, end: int) -> Found:
    """The values at or near start:end of a file, given its bytes from `offset` on.

    The outer half of each margin is only context, since a value may be cut off there.
    """
    inspection = scan(scanner, data)
    if masks is None and not inspection.findings and not inspection.uninspectable:
        return NOTHING
    values = masks.find(data, offset) if masks else {}
    for finding in inspection.findings:
        if offset + finding.end > start - MARGIN // 2 and offset + finding.start < end + MARGIN // 2:
            values.setdefault(data[finding.start : finding.end], shifted(finding, offset))
    return _bounded(values, inspection.uninspectable)


def read_around(descriptor: int, masks: Masks | None, start: int, end: int) -> tuple[bytes, int]:
    """A range with its margins, and the offset of the result."""
    margin = max(MARGIN, masks.known.reach if masks else 0)
    offset = max(0, start - margin)
    return os.pread(descriptor, end + margin - offset, offset), offset


def search_file(scanner: Scanner, masks: Masks | None, descriptor: int, size: int) -> Found:
    if not is_searched(descriptor, masks):
        return NOTHING
    found = NOTHING
    for start in range(0, size, PIECE_BYTES):
        end = min(size, start + PIECE_BYTES)
        piece = search(scanner, masks, *read_around(descriptor, masks, start, end), start, end)
        found = _bounded(piece.values | found.values, piece.uninspectable)
        if found.uninspectable:
            break
    return found


def _bounded(values: dict[bytes, Finding], uninspectable: tuple[str, ...]) -> Found:
    if len(values) > MAX_VALUES:
        return Found({}, (f"it holds more than {MAX_VALUES:,} different secrets",))
    return Found(values, uninspectable)
