"""Remembers what was found in content, so that a chat's history costs only its new part."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Iterator

#: Between two objects of a JSON array, such as two messages. No value lies across it.
OBJECT_BORDER = b'},{"'
_SPACED_BORDER = b'}, {"'
# Smaller pieces cost more in calls than they save in scanning.
_SMALLEST_PIECE = 8192


class Recall[T]:
    """A bounded map from content, which it knows only by hash, that forgets the least recently used."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._weight = 0
        self._entries: OrderedDict[bytes, tuple[T, ...]] = OrderedDict()
        self._lock = threading.Lock()

    @staticmethod
    def key(content: bytes) -> bytes:
        return hashlib.sha256(content).digest()

    def get(self, key: bytes) -> tuple[T, ...] | None:
        with self._lock:
            if (found := self._entries.get(key)) is not None:
                self._entries.move_to_end(key)
            return found

    def put(self, key: bytes, found: tuple[T, ...]) -> None:
        with self._lock:
            if key not in self._entries:
                self._entries[key] = found
                self._weight += 1 + len(found)
            while self._weight > self._capacity:
                self._weight -= 1 + len(self._entries.popitem(last=False)[1])


def pieces(text: bytes) -> Iterator[tuple[int, bytes]]:
    """The text in pieces, with their offsets, cut where a longer version of it will be cut too."""
    border = OBJECT_BORDER
    if text.find(b'": ', 0, 64) >= 0 or (text.find(b'":', 0, 64) < 0 and border not in text):
        border = _SPACED_BORDER
    start = 0
    while (found := text.find(border, start + _SMALLEST_PIECE)) >= 0:
        end = found + len(border) - 2
        yield start, text[start:end]
        start = end
    yield start, text[start:]
