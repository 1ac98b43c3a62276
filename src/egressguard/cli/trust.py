"""`egressguard trust`"""

import os
import sys
from pathlib import Path

import click

from egressguard.cli.options import workspace_option
from egressguard.cli.output import printable
from egressguard.guard import verify
from egressguard.model import GuardError
from egressguard.policy import load_policy
from egressguard.policy import trust as records
from egressguard.policy.sources import FILE_NAME


@click.command()
@workspace_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Without a terminal, it never does.")
def trust(workspace: Path, yes: bool) -> None:
    """Show the workspace's egressguard.yaml and accept it as the policy.

    A repository must not set its own limits, so the file, with those it extends, counts only in the content
    that you accepted.
    """

    def confirm(question: str) -> None:
        if not yes and sys.stdin.isatty():
            click.confirm(question, abort=True)

    file = workspace / FILE_NAME
    if not os.path.lexists(file):
        if not records.was_accepted(workspace):
            raise GuardError(f"there is no {file}; `egressguard init` writes one")
        confirm(f"{printable(str(file))} is gone. Go back to your own or the default policy?")
        records.forget(workspace)
        click.echo("This workspace no longer has a policy of its own.")
        return
    policy = load_policy(None, workspace, require_trust=False)
    verify(policy)
    source = policy.inputs.main
    for path, content in source.own_contents.items():
        click.secho(printable(f"--- {path}"), bold=True)
        for line in content.decode(errors="replace").expandtabs().splitlines():
            click.echo(printable(line))
    confirm("Accept this as the policy for this workspace?")
    records.accept(workspace, source)
    click.echo(printable(f"Accepted {file}."))
