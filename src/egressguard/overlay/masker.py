"""Drops the values that are exempt, asks the guard about the rest, and keeps what it withholds."""

import os
from collections.abc import Callable, Iterable

from egressguard.model import CLEAN, Inspection, Operation
from egressguard.overlay.content import Content, Found
from egressguard.overlay.folder import RealFolder, Target
from egressguard.overlay.gate import Gate
from egressguard.overlay.kinds import is_packaged, python_source
from egressguard.store.vault import Secret, Vault


class Masker:
    def __init__(
        self,
        folder: RealFolder,
        gate: Gate,
        vault: Vault,
        was_written: Callable[[str], bool],
        *,
        spares_packages: bool,
    ) -> None:
        #: The last part of the path of each file that was shown masked.
        self.masked_names: set[str] = set()
        self._spares_packages = spares_packages
        self._workspace = folder.location
        self._prefix = folder.location.rstrip("/") + "/"
        self._gate = gate
        self._vault = vault
        self._was_written = was_written

    def load(self, content: Content, target: Target) -> None:
        """Bring in the values that were ever masked under one of the file's names."""
        if secrets := self._vault.kept([*self._places(target), _inode_place(content)]):
            content.adopt(secrets)

    def judge(self, content: Content, target: Target, found: Found, links: int) -> Inspection:
        """Withhold what the policy withholds. Returns what a read would reveal, for the guard to check."""
        if not found:
            return CLEAN
        values = found.values
        if self.is_spared(target):
            own = content.masks.secrets if content.masks else {}
            values = {value: finding for value, finding in values.items() if value in own}
        liable = {
            value: finding
            for value, finding in values.items()
            if value not in content.committed and not self._was_written(finding.digest)
        }
        inspection = Inspection(tuple(liable.values()), found.uninspectable)
        decision = self._gate.decide(self._gate.action(Operation.READ, target.path, content=inspection))
        masked = {finding.digest for finding in decision.findings} if decision.rewrites else set()
        withheld = {
            value: finding for value, finding in liable.items() if decision.blocks or finding.digest in masked
        }
        if withheld:
            masks = content.adopt(())
            secrets = [masks.secret_for(value, finding) for value, finding in withheld.items()]
            # A name that we have never seen may lead to the same bytes.
            places = self._places(target) + [_inode_place(content)] * (links > 1)
            self._vault.keep(self._workspace, places, secrets)
            self.masked_names.add(os.path.basename(target.path))
            for secret in secrets:
                masks.hide.add(secret.value, secret.placeholder)
        if content.masks:
            for value in found.values.keys() - withheld.keys():
                content.masks.hide.discard(value)
        return CLEAN if inspection == CLEAN else inspection

    def is_spared(self, target: Target) -> bool:
        """Whether only the values that came here from another file are withheld, not all that are found."""
        names = (target.path, *target.aliases)
        return all(python_source(name) or (self._spares_packages and is_packaged(name)) for name in names)

    def kept(self, path: str) -> list[Secret]:
        return self._vault.kept([self._prefix + path])

    def kept_from(self, path: str) -> dict[str, list[Secret]]:
        """The values of a file, or of the files below a folder, by what follows `path` in their names."""
        place = self._prefix + path
        return {below[len(place) :]: self._vault.kept([below]) for below in self._vault.places_from(place)}

    def keep(self, path: str, secrets: Iterable[Secret]) -> None:
        self._vault.keep(self._workspace, [self._prefix + path], secrets)

    def inherit(self, path: str, origin: str) -> None:
        if secrets := self.kept(origin):
            self.keep(path, secrets)

    def _places(self, target: Target) -> list[str]:
        return [self._prefix + path for path in (target.path, *target.aliases)]


def _inode_place(content: Content) -> str:
    return f"inode:{content.inode:x}"
