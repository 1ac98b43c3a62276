"""Writing to the user's terminal."""

import json
import sys
from collections.abc import Iterable

import click
import msgspec

from egressguard.wording import printable


def print_json(value: object) -> None:
    # The standard encoder, since it can escape the surrogates of a file name that is not UTF-8.
    sys.stdout.write(json.dumps(msgspec.to_builtins(value)) + "\n")
    sys.stdout.flush()


def print_notes(notes: Iterable[str]) -> None:
    """Remarks for the person, kept off stdout."""
    for note in notes:
        click.echo(f"egressguard: {printable(note)}", err=True)
