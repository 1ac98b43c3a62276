"""Finds the secrets that the session writes itself: they are recorded, and never masked from it."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from egressguard.guard import Guard
from egressguard.model import FileAction, Finding, Inspection
from egressguard.overlay import search
from egressguard.overlay.gate import Gate, process
from egressguard.store.vault import Vault

_BATCH_BYTES = 1024 * 1024


class _Run(Struct):
    """Consecutive writes through one handle, after as much of what precedes them as a scan needs."""

    action: FileAction
    pid: int
    offset: int
    data: bytearray
    scanned: int


class Authorship:
    """Only the agent's own bytes are scanned, never the disk: it must not claim a value it has not seen."""

    def __init__(self, guard: Guard, vault: Vault, gate: Gate) -> None:
        self._guard = guard
        self._vault = vault
        self._gate = gate
        self._runs: dict[object, _Run] = {}

    def add(
        self,
        handle: object,
        action: FileAction,
        pid: int,
        offset: int,
        data: memoryview,
        view: Callable[[int, int], bytes],
    ) -> None:
        """Note a write, to be scanned later. `view` gives a range of the file as the agent sees it."""
        run = self._runs.get(handle)
        if run is None or run.offset + len(run.data) != offset:
            self.finish(handle)
            before = view(max(0, offset - search.MARGIN), offset) if offset else b""
            run = _Run(action, pid, offset - len(before), bytearray(before), len(before))
            self._runs[handle] = run
        run.data += data
        if len(run.data) >= _BATCH_BYTES:
            self._scan(run)

    def finish(self, handle: object) -> None:
        if run := self._runs.pop(handle, None):
            self._scan(run)

    def claim(self, findings: tuple[Finding, ...]) -> None:
        self._vault.note_written(self._guard.session.name, {finding.digest for finding in findings})

    def was_written(self, digest: str) -> bool:
        for run in self._runs.values():
            self._scan(run)
        return self._vault.was_written(self._guard.session.name, digest)

    def _scan(self, run: _Run) -> None:
        scanner = self._guard.file_scanner
        if run.scanned == len(run.data) or scanner is None:
            return
        findings = tuple(
            replace(finding, start=run.offset + finding.start, end=run.offset + finding.end)
            for finding in search.scan(scanner, bytes(run.data)).findings
            if finding.end > run.scanned
        )
        run.offset += max(0, len(run.data) - search.MARGIN)
        del run.data[: -search.MARGIN]
        run.scanned = len(run.data)
        if findings:
            self.claim(findings)
            self._gate.record(replace(run.action, content=Inspection(findings)), process(run.pid))
