"""Runs many expressions in one Hyperscan pass, and keeps the compiled form on disk."""

import contextlib
import hashlib
import platform
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import hyperscan

from egressguard import state

#: Report only that the expression occurs, not each place.
ONCE: int = hyperscan.HS_FLAG_SINGLEMATCH


class Matcher:
    def __init__(self, expressions: Sequence[tuple[str, int]], cache: Path | None) -> None:
        """Each expression comes with its Hyperscan flags."""
        source = repr((hyperscan.__version__, platform.machine(), expressions)).encode()
        stored = cached(cache, "matcher", source, lambda: hyperscan.dumpb(compile_expressions(expressions)))
        try:
            self._database = hyperscan.loadb(stored, hyperscan.HS_MODE_BLOCK)
        except hyperscan.error:  # The state folder came from another kind of processor.
            self._database = compile_expressions(expressions)
        self._local = threading.local()

    def matches(self, text: bytes) -> list[tuple[int, int]]:
        """(index of the expression, offset at which it ended) for each match."""
        try:
            scratch = self._local.scratch
        except AttributeError:
            scratch = self._local.scratch = hyperscan.Scratch(self._database)
        found: list[tuple[int, int]] = []
        self._database.scan(text, _collect, 0, found, scratch)
        return found


def compile_expressions(expressions: Sequence[tuple[str, int]]) -> hyperscan.Database:
    database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
    database.compile(
        expressions=[expression.encode() for expression, _ in expressions],
        ids=list(range(len(expressions))),
        flags=[flags for _, flags in expressions],
    )
    return database


def cached(folder: Path | None, kind: str, source: bytes, build: Callable[[], bytes]) -> bytes:
    """What `build` makes of `source`. A missing or damaged file is built again."""
    if folder is None:
        return build()
    path = folder / f"{kind}-v1-{hashlib.sha256(source).hexdigest()[:32]}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    built = build()
    with contextlib.suppress(OSError):  # A full disk only makes the next start slower.
        state.write_private(path, hashlib.sha256(built).digest() + built)
    return built


def _collect(index: int, _start: int, end: int, _flags: int, found: object) -> None:
    found.append((index, end))  # type: ignore[attr-defined]
