"""The tables. A change here raises VERSION and adds a migration, since old traces must stay readable."""

import peewee

VERSION = 1


class Meta(peewee.Model):
    key = peewee.TextField(primary_key=True)
    value = peewee.TextField()

    class Meta:
        table_name = "meta"


class SessionRow(peewee.Model):
    name = peewee.TextField(primary_key=True)
    trace_id = peewee.TextField()
    parent_task_id = peewee.TextField(null=True)
    joined = peewee.DoubleField()
    #: Each session keeps its own, so that no policy shortens what another asked to keep.
    retain_days = peewee.IntegerField()

    class Meta:
        table_name = "sessions"


class EventRow(peewee.Model):
    #: The order of arrival, which `log --follow` reads by.
    sequence = peewee.AutoField()
    id = peewee.TextField(unique=True)
    time = peewee.DoubleField()
    session = peewee.TextField()
    verdict = peewee.TextField()
    #: The whole Event, as JSON.
    body = peewee.TextField()

    class Meta:
        table_name = "events"
        indexes = ((("session", "verdict"), False), (("session", "time"), False))


class Fact(peewee.Model):
    """What a session knows about a detected value, by its digest."""

    session = peewee.TextField()
    digest = peewee.TextField()
    #: `issued`, with the host as its subject, or `seen`, with the id of a file event.
    kind = peewee.TextField()
    subject = peewee.TextField()
    time = peewee.DoubleField()

    class Meta:
        table_name = "facts"
        primary_key = peewee.CompositeKey("session", "digest", "kind", "subject")


TABLES = (Meta, SessionRow, EventRow, Fact)
