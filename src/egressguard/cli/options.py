"""Options that several commands share."""

from pathlib import Path

import click

FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)

policy_option = click.option(
    "--policy",
    "policy_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Rules file [default: the workspace's egressguard.yaml, else yours, else the coding-agent pack].",
)
workspace_option = click.option(
    "--workspace", type=FOLDER, default=".", help="The project's folder [default: the current one]."
)
session_option = click.option(
    "--session", default="default", show_default=True, help="The session that events are recorded in."
)
audit_option = click.option("--audit", is_flag=True, help="Only record what the rules would do.")
upstream_ca_option = click.option(
    "--upstream-ca",
    "upstream_cas",
    type=FILE,
    multiple=True,
    help="Also trust servers signed by this CA (PEM). May be repeated.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
