"""`egressguard trust`"""

import os
import sys
from pathlib import Path

import click

from egressguard.cli.options import workspace_option
from egressguard.cli.output import print_notes
from egressguard.guard import verify
from egressguard.model import GuardError
from egressguard.policy import load_policy
from egressguard.policy import trust as records
from egressguard.policy.document import as_text
from egressguard.policy.held_remotes import accept_remotes, sort_remotes
from egressguard.policy.review import surprises
from egressguard.policy.sources import FILE_NAME
from egressguard.wording import printable


@click.command()
@workspace_option
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Without a terminal, it never does.")
def trust(workspace: Path, yes: bool) -> None:
    """Show the workspace's egressguard.yaml, and any git remote that an agent added, and accept them.

    A repository must not set its own limits, so the file, with those it extends, counts only in the content
    that you accepted.
    """

    def confirm(question: str) -> None:
        if not yes and sys.stdin and sys.stdin.isatty():
            click.confirm(printable(question), abort=True)

    file = workspace / FILE_NAME
    _, held = sort_remotes(str(workspace))
    if os.path.lexists(file):
        policy = load_policy(None, workspace, require_trust=False)
        verify(policy)
        _show(policy.inputs.main.own_contents)
        print_notes(f"warning: {text}" for text in surprises(policy))
        confirm("Accept this as the policy for this workspace?")
        records.accept(workspace, policy.inputs.main)
        click.echo(printable(f"Accepted {file}."))
    elif records.was_accepted(workspace):
        confirm(f"{file} is gone. Go back to your own or the default policy?")
        records.forget(workspace)
        click.echo("This workspace no longer has a policy of its own.")
    elif not held:
        raise GuardError(f"there is no {file}; `egressguard init` writes one")
    if held:
        names = ", ".join(map(str, held))
        confirm(f"Allow pushes to {names}, added while an agent ran?")
        accept_remotes(str(workspace))
        click.echo(printable(f"Accepted the remotes {names}."))


def _show(contents: dict[Path, bytes]) -> None:
    for path, content in contents.items():
        click.secho(printable(f"--- {path}"), bold=True)
        for line in as_text(content).expandtabs().splitlines():
            click.echo(printable(line))
