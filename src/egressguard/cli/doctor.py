"""`egressguard doctor`"""

import signal
import sys
import textwrap
from pathlib import Path

import click

from egressguard.cli.options import json_option, policy_option, workspace_option
from egressguard.cli.output import print_json
from egressguard.doctor import Result, Status, examine
from egressguard.wording import printable

_COLOURS = {Status.OK: "green", Status.FAILED: "red", Status.SKIPPED: "yellow"}
_STATUS_WIDTH, _NAME_WIDTH = 9, 14


@click.command()
@policy_option
@workspace_option
@json_option
def doctor(policy_file: Path | None, workspace: Path, as_json: bool) -> None:
    """Try what egressguard needs on this machine, and each installed client under `run`.

    Says how to mend each failure, and exits with 1 if there is one. It talks only to a server of its own on
    loopback, and adds nothing to your trace.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the trial's mount and folders go.
    failed = []
    for result in examine(policy_file, workspace):
        (print_json if as_json else _show)(result)
        if result.status is Status.FAILED:
            failed.append(result.check)
    if not as_json:
        click.echo(f"\nTo mend: {', '.join(failed)}." if failed else "\nNothing to mend.")
    sys.exit(1 if failed else 0)


def _show(result: Result) -> None:
    status = click.style(result.status.ljust(_STATUS_WIDTH), fg=_COLOURS[result.status])
    detail = textwrap.indent(printable(result.detail, keep_lines=True), " " * (_STATUS_WIDTH + _NAME_WIDTH))
    click.echo(f"{status}{result.check.ljust(_NAME_WIDTH)}{detail.lstrip()}")
