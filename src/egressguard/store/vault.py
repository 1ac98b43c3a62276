"""The real values behind placeholders: encrypted, apart from the trace, and committed before use.

This is always a local SQLite file, whatever holds the trace.
"""

import hmac
import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from egressguard import state
from egressguard.model import Finding, GuardError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

VERSION = 1
_BUSY_SECONDS = 10
_NONCE_BYTES = 12
_WRITTEN_SECONDS = 365 * 86_400
_SCHEMA = f"""
    PRAGMA journal_mode = wal;
    BEGIN;
    CREATE TABLE secrets (
        place BLOB, tag BLOB, workspace BLOB NOT NULL, sealed BLOB NOT NULL, PRIMARY KEY (place, tag)
    );
    CREATE INDEX secrets_by_workspace ON secrets (workspace);
    CREATE TABLE written (session TEXT, digest TEXT, expires REAL NOT NULL, PRIMARY KEY (session, digest));
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


class Secret(msgspec.Struct, frozen=True):
    """A value as it stands in a file, and the bytes that are shown in its place."""

    value: bytes
    placeholder: bytes
    finding: Finding

    def __repr__(self) -> str:
        return f"Secret({self.finding.type})"


class Vault:
    """A place is the real path of a file. Several processes share the vault; one thread uses each object."""

    def __init__(self) -> None:
        path = state.folder("vault") / "vault.db"
        self._places: set[str] = set()
        self._changes_seen = -1
        try:
            # It grows by a byte with each change to the secrets, which is far cheaper to ask than SQLite.
            self._changes = os.open(
                path.with_suffix(".changes"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600
            )
            with state.opening_database(path):
                self._database = sqlite3.connect(path, timeout=_BUSY_SECONDS)
                (version,) = self._database.execute("PRAGMA user_version").fetchone()
                if version == 0:
                    self._database.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise GuardError(f"cannot open the vault {path}: {error}") from None
        if version > VERSION:
            raise GuardError(
                f"{path} has format {version}, and this release reads up to {VERSION}; upgrade egressguard"
            )

    def keep(self, workspace: str, places: Sequence[str], secrets: Iterable[Secret]) -> None:
        """Commit that these placeholders, when saved to one of `places`, stand for these values."""
        rows = [
            (os.fsencode(place), self._tag(secret), os.fsencode(workspace), self._seal(secret))
            for secret in secrets
            for place in places
        ]
        with self._database:
            added = self._database.executemany("INSERT OR IGNORE INTO secrets VALUES (?, ?, ?, ?)", rows)
        if added.rowcount:
            os.write(self._changes, b".")

    def kept(self, places: Sequence[str]) -> list[Secret]:
        if self._known_places().isdisjoint(places):
            return []
        query = f"SELECT sealed FROM secrets WHERE place IN ({','.join('?' * len(places))})"
        rows = self._database.execute(query, [os.fsencode(place) for place in places])
        return [self._unseal(sealed) for (sealed,) in rows.fetchall()]

    def places_from(self, place: str) -> list[str]:
        """That place and all below it, as far as they have secrets."""
        name = os.fsencode(place)
        rows = self._database.execute(
            "SELECT DISTINCT place FROM secrets WHERE place = ? OR place > ? AND place < ?",
            (name, name + b"/", name + b"0"),  # "0" follows "/".
        )
        return [os.fsdecode(found) for (found,) in rows.fetchall()]

    def note_written(self, session: str, digests: Iterable[str]) -> None:
        """Commit that the session itself supplied these values."""
        rows = [(session, digest, time.time() + _WRITTEN_SECONDS) for digest in digests]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO written VALUES (?, ?, ?)", rows)

    def was_written(self, session: str, digest: str) -> bool:
        query = "SELECT 1 FROM written WHERE session = ? AND digest = ?"
        return bool(self._database.execute(query, (session, digest)).fetchall())

    def prune(self) -> None:
        """Forget the workspaces that no longer exist, and who wrote a value long ago."""
        workspaces = self._database.execute("SELECT DISTINCT workspace FROM secrets").fetchall()
        with self._database:
            gone = [row for row in workspaces if _is_gone(row[0])]
            self._database.executemany("DELETE FROM secrets WHERE workspace = ?", gone)
            self._database.execute("DELETE FROM written WHERE expires < ?", (time.time(),))
        if gone:
            os.write(self._changes, b".")

    def close(self) -> None:
        self._database.close()
        os.close(self._changes)

    def _known_places(self) -> set[str]:
        if (changes := os.fstat(self._changes).st_size) != self._changes_seen:
            rows = self._database.execute("SELECT DISTINCT place FROM secrets").fetchall()
            self._places, self._changes_seen = {os.fsdecode(place) for (place,) in rows}, changes
        return self._places

    @cached_property
    def _key(self) -> bytes:
        return state.secret_key()

    @cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # Most runs mask nothing.

        return AESGCM(hmac.digest(self._key, b"vault cipher", "sha256"))

    def _tag(self, secret: Secret) -> bytes:
        return hmac.digest(self._key, b"vault tag " + secret.placeholder, "sha256")

    def _seal(self, secret: Secret) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, msgspec.msgpack.encode(secret), None)

    def _unseal(self, sealed: bytes) -> Secret:
        plain = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        return msgspec.msgpack.decode(plain, type=Secret)


def _is_gone(folder: bytes) -> bool:
    try:
        os.lstat(folder)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
