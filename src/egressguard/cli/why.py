"""`egressguard why`"""

import os
import sys

import click

from egressguard.cli.options import json_option
from egressguard.report import answer_why
from egressguard.sandbox import inside
from egressguard.store import Store


@click.command()
@click.argument("event", required=False)
@click.option("--session", help="The last denial of this session.")
@json_option
def why(event: str | None, session: str | None, as_json: bool) -> None:
    """Explain EVENT, or the last denial: the rule, its file and line, and what would allow it."""
    if inside.MARK_VARIABLE in os.environ:
        sys.exit(inside.ask(event or "", as_json))
    click.echo(answer_why(Store.open(), event, session, as_json=as_json))
