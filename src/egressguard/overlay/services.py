"""The parts that serve one mounted folder, wired together."""

from egressguard.guard import Guard
from egressguard.overlay.authorship import Authorship
from egressguard.overlay.backlog import Backlog
from egressguard.overlay.folder import RealFolder, Target
from egressguard.overlay.gate import DenialListener, Gate
from egressguard.overlay.inspector import Inspector
from egressguard.overlay.masker import Masker
from egressguard.overlay.mounting import Mount
from egressguard.store.vault import Vault


class Services:
    def __init__(
        self, guard: Guard, vault: Vault, backlog: Backlog, mount: Mount, on_denial: DenialListener | None
    ) -> None:
        self.guard = guard
        self.folder = RealFolder(mount.root)
        self.gate = Gate(guard, mount.seen_as, on_denial)
        self.authorship = Authorship(guard, vault, backlog)
        spares_packages = guard.policy.on_read != "deny"
        self.masker = Masker(
            self.folder, self.gate, vault, self.authorship.was_written, spares_packages=spares_packages
        )
        self.inspector = Inspector(guard, self.folder, self.masker)

    def masks_apply(self, target: Target) -> bool:
        """Git's own files are never masked."""
        if self.guard.policy.file_scan is None:
            return False
        in_git_folder = self.gate.in_git_folder
        return not in_git_folder(target.path) or not all(map(in_git_folder, target.aliases))
