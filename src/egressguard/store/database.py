"""Reads and writes the trace's database. Several processes share it."""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import peewee

from egressguard import state
from egressguard.model import GuardError, Session, Verdict
from egressguard.store.events import Event
from egressguard.store.schema import TABLES, VERSION, EventRow, Fact, Meta, PolicyRow, SessionRow

FILE_NAME = "trace.db"
_BUSY_SECONDS = 10
_PAGE = 500  # Rows a query reads, names or deletes at once, so that no other writer waits long.
_DAY = 86_400
_EVENT_COLUMNS = (EventRow.id, EventRow.time, EventRow.session, EventRow.verdict, EventRow.body)
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Event).decode


class Store:
    """Each thread gets its own connection. Queries are bound one by one, so that stores can coexist."""

    def __init__(self, database: peewee.Database) -> None:
        self._database = database
        one_row = EventRow.insert_many([("", 0, "", "", "")], _EVENT_COLUMNS)
        # Built once: making the SQL costs ten times as much as running it.
        self._insert_event: str = one_row.bind(database).sql()[0]

    @classmethod
    def open(cls) -> Self:
        if os.environ.get("EGRESSGUARD_STORE"):
            raise GuardError(
                "EGRESSGUARD_STORE is set, but this version stores the trace only in SQLite; unset it"
            )
        path = state.folder() / FILE_NAME
        pragmas = {"auto_vacuum": "incremental", "journal_mode": "wal", "synchronous": "normal"}
        store = cls(peewee.SqliteDatabase(str(path), pragmas=pragmas, timeout=_BUSY_SECONDS))
        try:
            with open(path.with_suffix(".lock"), "wb", opener=_open_private) as lock:
                # SQLite does not wait for the lock that turning on WAL needs.
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not path.exists():
                    path.touch(mode=0o600)
                store._prepare(path)
        except (OSError, peewee.PeeweeException) as error:
            raise GuardError(
                f"cannot open the trace {path}: {error}. Mend it, or move it away to start a new one."
            ) from None
        return store

    def _prepare(self, path: Path) -> None:
        if not self._database.table_exists("meta"):
            with self._database.bind_ctx(TABLES), self._database.atomic():
                self._database.create_tables(TABLES)
                Meta.insert(key="schema_version", value=str(VERSION)).execute()
        found = int(Meta.select(Meta.value).where(Meta.key == "schema_version").scalar(self._database))
        if found > VERSION:
            raise GuardError(
                f"{path} has format {found}, and this release reads up to {VERSION}; upgrade egressguard"
            )

    def close(self) -> None:
        """Close this thread's connection; the next query opens a new one."""
        self._database.close()

    def join_session(self, name: str) -> Session:
        """The session of that name, which the first process to ask creates."""
        now = time.time()
        new = SessionRow.insert(name=name, trace_id=os.urandom(16).hex(), joined=now)
        self._run(new.on_conflict(conflict_target=[SessionRow.name], update={SessionRow.joined: now}))
        query = SessionRow.select(SessionRow.trace_id, SessionRow.parent_task_id).where(
            SessionRow.name == name
        )
        return Session(name, *self._rows(query)[0])

    def session_names(self) -> list[str]:
        """The latest first."""
        return [
            name
            for (name,) in self._rows(SessionRow.select(SessionRow.name).order_by(SessionRow.joined.desc()))
        ]

    def remember_policy(self, version: str, texts: Mapping[str, bytes]) -> None:
        files = json.dumps({path: hashlib.sha256(content).hexdigest() for path, content in texts.items()})
        self._run(PolicyRow.insert(version=version, loaded=time.time(), files=files).on_conflict_ignore())

    def add_events(self, events: Iterable[Event]) -> None:
        rows = [
            (event.id, event.time.timestamp(), event.session, event.verdict.value, _encode(event).decode())
            for event in events
        ]
        with self._database.atomic():
            self._database.cursor().executemany(self._insert_event, rows)

    def event(self, event_id: str) -> Event | None:
        return self._first(EventRow.select(EventRow.body).where(EventRow.id == event_id))

    def last_event(self, verdict: Verdict, session: str | None = None) -> Event | None:
        query = EventRow.select(EventRow.body).where(*_conditions(session, [verdict]))
        return self._first(query.order_by(EventRow.sequence.desc()))

    def events(
        self, *, after: int = 0, session: str | None = None, verdicts: Sequence[Verdict] = ()
    ) -> Iterator[tuple[int, Event]]:
        """Events with their sequence numbers, in the order of arrival."""
        selection = EventRow.select(EventRow.sequence, EventRow.body).where(*_conditions(session, verdicts))
        while rows := self._rows(
            selection.where(EventRow.sequence > after).order_by(EventRow.sequence).limit(_PAGE)
        ):
            after = rows[-1][0]
            yield from ((sequence, _decode(body)) for sequence, body in rows)

    def last_sequence(self) -> int:
        return int(self._rows(EventRow.select(peewee.fn.MAX(EventRow.sequence)))[0][0] or 0)

    def add_facts(self, session: str, kind: str, subject: str, digests: Iterable[str]) -> None:
        now = time.time()
        fields = (Fact.session, Fact.digest, Fact.kind, Fact.subject, Fact.time)
        for page in peewee.chunked(digests, _PAGE):
            rows = [(session, digest, kind, subject, now) for digest in page]
            self._run(Fact.insert_many(rows, fields).on_conflict_ignore())

    def facts(self, session: str, digests: Collection[str]) -> list[tuple[str, str, str]]:
        """(digest, kind, subject) for these values, the oldest first."""
        # Written out, since this runs for every request that carries a key.
        slot = self._database.param
        found: list[tuple[str, str, str]] = []
        for page in peewee.chunked(digests, _PAGE):
            sql = (
                f"SELECT digest, kind, subject FROM facts WHERE session = {slot} "
                f"AND digest IN ({', '.join([slot] * len(page))}) ORDER BY time"
            )
            found += self._database.execute_sql(sql, [session, *page])
        return found

    def prune(self, retain_days: int) -> None:
        """Delete what is older than the retention, a page at a time."""
        limit = time.time() - retain_days * _DAY
        old = EventRow.select(EventRow.sequence).where(EventRow.time < limit).limit(_PAGE)
        while self._run(EventRow.delete().where(EventRow.sequence.in_(old))):
            self._database.execute_sql("PRAGMA incremental_vacuum").fetchall()
        self._run(Fact.delete().where(Fact.time < limit))
        has_events = peewee.fn.EXISTS(EventRow.select().where(EventRow.session == SessionRow.name))
        self._run(SessionRow.delete().where(SessionRow.joined < limit, ~has_events))

    def _run(self, query: Any) -> int:
        return int(self._database.execute(query).rowcount)

    def _rows(self, query: Any) -> list[Any]:
        return list(self._database.execute(query))

    def _first(self, query: Any) -> Event | None:
        return next((_decode(body) for (body,) in self._rows(query.limit(1))), None)


def _conditions(session: str | None, verdicts: Sequence[Verdict]) -> list[Any]:
    of_session = [EventRow.session == session] if session else []
    return [EventRow.verdict.in_([verdict.value for verdict in verdicts or Verdict]), *of_session]


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
