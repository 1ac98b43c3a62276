"""Keeps the guard's own files from the agent. No policy, priority or audit mode waives this."""

import os
from collections.abc import Iterable
from pathlib import Path

from egressguard.model import Decision, FileAction, Operation, Verdict
from egressguard.policy.paths import Workspace, links_on_the_way

_RULE = "builtin.guard_files"


class ProtectedFiles:
    def __init__(self, workspace: Workspace, *, hidden: Iterable[Path], read_only: Iterable[Path]) -> None:
        hidden, read_only = list(hidden), list(read_only)
        links = [link for path in hidden + read_only for link in links_on_the_way(path)]

        def seen(paths: Iterable[Path]) -> list[str]:
            return [workspace.as_seen(os.path.realpath(path)) for path in paths]

        self._hidden = tuple(f"{path}/" for path in seen(hidden))
        fixed = seen(hidden + read_only) + [workspace.as_seen(link) for link in links]
        self._fixed = tuple(f"{path}/" for path in fixed)
        # Swapping a folder above a file would replace the file as surely as writing to it.
        self._above = frozenset(str(parent) for path in fixed for parent in Path(path).parents)

    def decide(self, action: FileAction) -> Decision | None:
        path = action.path
        if action.operation is Operation.READ:
            return (
                _refusal(path, "is part of the guard's own state")
                if f"{path}/".startswith(self._hidden)
                else None
            )
        makes_folder = action.operation is Operation.CREATE and action.is_dir
        moves = action.operation not in (Operation.WRITE, Operation.APPEND) and not makes_folder
        for name in (path, action.to):
            if f"{name}/".startswith(self._fixed):
                return _refusal(name, "is part of the guard's own state, policy or code")
            if moves and name in self._above:
                return _refusal(name, "holds the guard's own state, policy or code")
        return None


def _refusal(path: str, predicate: str) -> Decision:
    return Decision(
        Verdict.DENY,
        _RULE,
        f"{path} {predicate}",
        "Change it from outside, or keep egressguard and its files out of the workspace.",
        matched=(_RULE,),
    )
