"""Real folders on unusual file systems."""

import errno
import os

import pytest

from tests.support.mount import Overlay, as_root, patched_command, shell
from tests.support.waiting import eventually

IGNORING_CASE = """
from egressguard.overlay.filesystem import FileSystem
from egressguard.overlay.folder import RealFolder
exact = RealFolder.open
RealFolder.open = lambda self, path, *rest: exact(self, path.lower(), *rest)
FileSystem.lookup = lambda self, parent, name, **_: self.folder.find(name)
"""


def test_a_source_that_ignores_case_and_raises_no_events(tmp_path):
    """An overlay that is made to ignore case stands in for a share from Windows or macOS."""
    (tmp_path / "share").mkdir()
    share = Overlay(tmp_path / "share", "{}", command=patched_command(IGNORING_CASE))
    (share.real / "cert.p12").write_text("private")
    (tmp_path / "real").symlink_to(share.seen)
    with share, Overlay(tmp_path, "file_policy: {deny: ['*.p12']}") as overlay:
        assert (share.seen / "CERT.P12").read_text() == "private"
        for attempt in ("cat CERT.P12", "echo x > Cert.P12", "echo x > new; mv new CERT.P12"):
            assert shell(overlay.seen, attempt, check=False).returncode, attempt
        assert (share.real / "cert.p12").read_text() == "private"
        assert not (overlay.seen / "later").exists()
        (share.real / "later").touch()
        eventually(lambda: (overlay.seen / "later").exists() and "later" in os.listdir(overlay.seen))


@as_root()
def test_a_full_disk_loses_no_real_value(tmp_path, key):
    overlay = Overlay(tmp_path)
    shell(tmp_path, "mount -t tmpfs -o size=64k none real")
    try:
        (overlay.real / ".env").write_text(f"TOKEN={key}\n")
        with overlay:
            shown = (overlay.seen / ".env").read_text()
            shell(overlay.seen, ": > .env; cat /dev/zero > filler", check=False)
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                (overlay.seen / ".env").write_text(shown)
            (overlay.seen / "filler").unlink()
            (overlay.seen / ".env").write_text(shown)
        assert key in (overlay.real / ".env").read_text()
    finally:
        shell(tmp_path, "umount -l real")
