"""Tries what egressguard needs on this machine, and says how to mend what fails."""

from egressguard.doctor.examination import examine
from egressguard.doctor.results import Result, Status

__all__ = ["Result", "Status", "examine"]
