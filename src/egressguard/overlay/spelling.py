"""Recognises a placeholder that a tool has laid out anew, and lays its value out in the same way."""

import re
from collections.abc import Iterator
from itertools import compress

from msgspec.structs import replace

from egressguard.overlay.swap import Swap
from egressguard.store.vault import Secret

# What joins string literals, an escaped line end or quote, and the mark before a line of comment.
_PUNCTUATION = re.compile(rb"""["'][\s+,.\\]{1,256}["']|\\{1,8}[nrt"'\r\n]|\n[ \t]*(?:#|//)""")
_SPACING = bytes.maketrans(b" \t\r\n\"'", bytes(6))


class Spellings:
    def __init__(self) -> None:
        #: Both by the placeholder without its layout.
        self._secrets: dict[bytes, Secret] = {}
        self._index = Swap()

    def add(self, secret: Secret) -> None:
        if bare := _blanked(secret.placeholder).replace(b"\0", b""):
            self._secrets.setdefault(bare, secret)
            self._index.add(bare, bare)

    def find(self, data: bytes) -> Iterator[Secret]:
        """A secret for each place where all of a placeholder stands, in whatever layout."""
        blanked = _blanked(data)
        for bare in self._index.found_in(blanked.replace(b"\0", b"")):
            secret = self._secrets[bare]
            pattern = b"\0*".join(re.escape(bytes([byte])) for byte in bare)
            for match in re.finditer(pattern, blanked):
                placeholder = data[match.start() : match.end()]
                letters = compress(secret.value, _blanked(secret.placeholder))
                places = zip(match[0], placeholder, strict=True)
                value = bytes(next(letters) if is_letter else layout for is_letter, layout in places)
                yield replace(secret, value=value, placeholder=placeholder)


def _blanked(data: bytes) -> bytes:
    """With NULs for its layout, which is what UTF-16 has between ASCII letters already."""
    return _PUNCTUATION.sub(lambda match: bytes(len(match[0])), data).translate(_SPACING)
