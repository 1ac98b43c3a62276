"""Keeps the agent's files from becoming the guard's code."""

import os
import sys
from collections.abc import Sequence

from egressguard import state
from egressguard.policy.paths import is_within


def never_import_from(writable: Sequence[str]) -> None:
    """Slow libraries load late, and `PYTHONPATH=.` would let the agent supply them."""
    own = [os.path.realpath(path) for path in state.installation()]

    def is_safe(entry: str) -> bool:
        real = os.path.realpath(entry)
        holders = [folder for folder in writable if is_within(real, folder)]
        # Our own installation is read-only to the agent, where it lies inside such a folder.
        return all(
            any(is_within(real, path) and is_within(path, folder) for path in own) for folder in holders
        )

    sys.path[:] = filter(is_safe, sys.path)
