"""`egressguard init`"""

import os
from pathlib import Path

import click

from egressguard.cli.options import workspace_option
from egressguard.model import GuardError
from egressguard.policy import load_policy, trust
from egressguard.policy.sources import FILE_NAME
from egressguard.policy.starter import starting_policy
from egressguard.wording import printable


@click.command()
@workspace_option
@click.option("--force", is_flag=True, help="Replace an existing egressguard.yaml.")
def init(workspace: Path, force: bool) -> None:
    """Write egressguard.yaml for this project, and accept it."""
    file = workspace / FILE_NAME
    if os.path.lexists(file) and not force:
        raise GuardError(
            f"{file} already exists; accept it with `egressguard trust`, or replace it with --force"
        )
    try:
        # Never through a link, which the repository may have put there.
        file.unlink(missing_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(starting_policy(workspace))
    except OSError as error:
        raise GuardError(f"cannot write {file}: {error.strerror}") from None
    trust.accept(workspace, load_policy(None, workspace, require_trust=False).inputs.main)
    click.echo(printable(f"Wrote {file}."))
    click.echo(
        "Start an agent with `egressguard run -- AGENT`. After you edit the file, run `egressguard trust`."
    )
