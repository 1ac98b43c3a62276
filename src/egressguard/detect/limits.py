"""The bounds on one scan."""

MB = 1 << 20
CHUNK = 256 * 1024

#: A wheel in a zip in a gzipped tar, sent as base64 in a gzipped body, is six layers.
MAX_DEPTH = 10
#: Logs and tables shrink up to about 50 times; a run of one byte shrinks 1,000 times and more.
MAX_RATIO = 100
#: Bytes that one scan may unpack beyond that ratio, for the odd sparse file.
SPARE_BYTES = 128 * MB
MAX_UNPACKED = 16 * 1024 * MB
MAX_MEMBERS = 1_000_000
MAX_FINDINGS = 200_000


class Unreadable(ValueError):
    """One part cannot be inspected. The text says why, and never quotes content."""


class PastLimit(Exception):
    """The whole scan stops here."""


class Budget:
    """What is left for one scan to unpack."""

    def __init__(self) -> None:
        #: Bytes of input, which the caller keeps up to date.
        self.received = 0
        self._unpacked = 0
        self._spare = SPARE_BYTES
        self._members = 0

    def spend(self, packed: int, unpacked: int) -> None:
        """Account for one step of unpacking."""
        self._unpacked += unpacked
        self._spare = min(SPARE_BYTES, self._spare + packed * MAX_RATIO - unpacked)
        # The second test is for layers that each keep to the ratio, and multiply.
        if self._spare < 0 or self._unpacked > SPARE_BYTES + 2 * MAX_RATIO * self.received:
            raise PastLimit(f"it expands more than {MAX_RATIO} times")
        if self._unpacked > MAX_UNPACKED:
            raise PastLimit(f"it expands past {MAX_UNPACKED // (1024 * MB)} GB")

    def count_member(self) -> None:
        self._members += 1
        # No format stores a member in under ten bytes, unless it is compressed again.
        if self._members > min(MAX_MEMBERS, 10_000 + self.received // 10):
            raise PastLimit("it has too many members")
