"""What a check comes to."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from egressguard.model import GuardError


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    SKIPPED = "skipped"


class Result(Struct, frozen=True):
    check: str
    status: Status
    #: What was found; for a failure, its cause and how to mend it.
    detail: str


def attempt(name: str, check: Callable[[], str]) -> Result:
    """A check returns what it found, or raises the error that the real command would."""
    try:
        return Result(name, Status.OK, check())
    except GuardError as error:
        return Result(name, Status.FAILED, str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        advice = "Check the owner, the permissions and the free space."
        return Result(name, Status.FAILED, f"{place}{error.strerror or error}. {advice}")
