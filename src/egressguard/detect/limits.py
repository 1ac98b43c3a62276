"""The bounds on one scan."""

MB = 1 << 20
CHUNK = 256 * 1024
#: Text is read a window at a time. Windows overlap by more than the longest value, a 16,384-bit key.
WINDOW = MB
OVERLAP = 32 * 1024

#: A wheel in a zip in a gzipped tar, sent as base64 in a gzipped body, is six layers.
MAX_DEPTH = 10
#: Logs and tables shrink up to about 50 times; a run of one byte shrinks 1,000 times and more.
MAX_RATIO = 100
#: Bytes that one scan may unpack beyond that ratio, for the odd sparse file.
SPARE_BYTES = 128 * MB
MAX_UNPACKED = 16 * 1024 * MB
MAX_MEMBERS = 500_000
#: Of one type.
MAX_FINDINGS = 100_000


class Unreadable(Exception):
    """One part cannot be inspected. The text says why, and never quotes content."""


class Damaged(Unreadable):
    """Cut short or malformed, as an excerpt of base64 that was pasted into a chat also is."""


class Sealed(Unreadable):
    """Encrypted."""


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

    @property
    def is_strained(self) -> bool:
        """Whether content is expanding in a way that may well end at a limit."""
        return max(SPARE_BYTES - self._spare, self._unpacked - 2 * MAX_RATIO * self.received) > 4 * MB

    def spend(self, packed: int, unpacked: int) -> None:
        """Account for one step of decompression."""
        self._spare = min(SPARE_BYTES, self._spare + packed * MAX_RATIO - unpacked)
        if self._spare < 0:
            raise PastLimit(f"it expands more than {MAX_RATIO} times")
        self.spend_shared(unpacked)

    def spend_shared(self, unpacked: int) -> None:
        """Account for bytes against the whole input: layers that each keep to the ratio still multiply."""
        self._unpacked += unpacked
        if self._unpacked > SPARE_BYTES + 2 * MAX_RATIO * self.received:
            raise PastLimit(f"it expands more than {2 * MAX_RATIO} times in all")
        if self._unpacked > MAX_UNPACKED:
            raise PastLimit(f"it expands past {MAX_UNPACKED // (1024 * MB)} GB")

    def count_member(self, weight: int = 1) -> None:
        self._members += weight
        # No format stores a member in under ten bytes, unless it is compressed again.
        if self._members > min(MAX_MEMBERS, 10_000 + self.received // 10):
            raise PastLimit("it has too many members")
