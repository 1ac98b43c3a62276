"""Finds many byte strings at once, and replaces each by another of the same length."""

from collections import defaultdict
from collections.abc import Iterable

_WORD = 8
# Wherever a string this long lies, one of the eight words that start in it is aligned.
_INDEXED_LENGTH = 2 * _WORD - 1
_FEW = 16  # Up to this many strings, a search for each beats the index.


class Swap:
    def __init__(self) -> None:
        self._replacements: dict[bytes, bytes] = {}
        self._by_word: defaultdict[int, set[bytes]] = defaultdict(set)
        self._short: set[bytes] = set()
        #: How far beyond a range one must look to see every string that touches it.
        self.reach = 0

    def __bool__(self) -> bool:
        return bool(self._replacements)

    def __contains__(self, old: bytes) -> bool:
        return old in self._replacements

    def add(self, old: bytes, new: bytes) -> None:
        if old in self._replacements:
            return
        self._replacements[old] = new
        self.reach = max(self.reach, len(old))
        if len(old) < _INDEXED_LENGTH:
            self._short.add(old)
            return
        middle = (len(old) - _INDEXED_LENGTH) // 2  # Keys of one kind share their start and end.
        for start in range(middle, middle + _WORD):
            self._by_word[memoryview(old[start : start + _WORD]).cast("Q")[0]].add(old)

    def discard(self, old: bytes) -> None:
        self._replacements.pop(old, None)

    def found_in(self, data: bytes) -> list[bytes]:
        return [old for old in self._candidates(data) if old in data]

    def apply(self, data: bytes) -> bytes:
        """Where one string lies inside another, the longer one is replaced."""
        result = None
        for old in sorted(self._candidates(data), key=len):
            end = 0
            while (start := data.find(old, end)) >= 0:
                end = start + len(old)
                result = result or bytearray(data)
                result[start:end] = self._replacements[old]
        return data if result is None else bytes(result)

    def apply_apart(self, data: bytes) -> bytes:
        """As `apply`, but every replacement stays whole: a string that overlaps a longer one is left."""
        result, taken = bytearray(data), bytearray(len(data))
        for old in sorted(self._candidates(data), key=len, reverse=True):
            end = 0
            while (start := data.find(old, end)) >= 0:
                end = start + len(old)
                if taken.find(1, start, end) < 0:
                    result[start:end], taken[start:end] = self._replacements[old], b"\1" * len(old)
        return bytes(result)

    def _candidates(self, data: bytes) -> Iterable[bytes]:
        if len(self._replacements) <= _FEW:
            return self._replacements
        words = memoryview(data)[: len(data) - len(data) % _WORD].cast("Q")
        hits = (self._by_word[word] for word in self._by_word.keys() & words)
        return self._short.union(*hits) & self._replacements.keys()
