"""`egressguard allow`"""

import time

import click

from egressguard.model import GuardError, check_session_name
from egressguard.policy.document import suggest
from egressguard.policy.grants import all_grants, set_grant
from egressguard.policy.hosts import LOCALHOST, HostPattern
from egressguard.sandbox.porter import GRANT_POLL_SECONDS
from egressguard.store import Store


@click.command()
@click.argument("host", required=False)
@click.option("--read-only", is_flag=True, help="For downloads only.")
@click.option("--session", help="For this session only [default: every session, until removed].")
@click.option("--remove", is_flag=True, help="Take back an earlier `allow` of HOST.")
def allow(host: str | None, read_only: bool, session: str | None, remove: bool) -> None:
    """Open HOST at once, for agents that are running too. With no HOST, list what is open this way.

    The entry is kept outside the repository and added to the policy in force. A rule that denies still wins.
    """
    if host is None:
        if read_only or remove:
            raise click.UsageError("Name a HOST.")
        for grant in all_grants():
            if session in (None, grant.session):
                click.echo(_describe(grant.host, grant.read_only, grant.session))
        return
    try:
        pattern = HostPattern.parse(host)
    except ValueError as error:
        raise GuardError(f"that host cannot be used: {error}") from None
    if session:
        check_session_name(session)
    if remove:
        if not set_grant(pattern, session, read_only=None):
            raise GuardError(
                f"{_describe(pattern, False, session)} was not opened this way; `egressguard allow` lists"
            )
        click.echo(f"Closed {_describe(pattern, False, session)}.")
        return
    if session and session not in (names := Store.open().session_names()):
        raise GuardError(
            f"there is no session `{session}`; {suggest(session, names) if names else 'none has run'}"
        )
    set_grant(pattern, session, read_only=read_only)
    if pattern.host == LOCALHOST:
        time.sleep(3 * GRANT_POLL_SECONDS)  # Each sandbox has to start listening on the port.
    click.echo(f"Opened {_describe(pattern, read_only, session)}.")


def _describe(host: HostPattern, read_only: bool, session: str | None) -> str:
    return f"{host}{' (read-only)' * read_only} for {f'session {session}' if session else 'every session'}"
