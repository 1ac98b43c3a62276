"""Tells which names have changed in the real folders that the kernel has cached."""

import errno
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from egressguard import logs
from egressguard.overlay import syscalls
from egressguard.overlay.folder import proc_path

_MODIFY, _ATTRIB, _CLOSE_WRITE = 0x2, 0x4, 0x8
_MOVED_FROM, MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
OVERFLOW, ENDED, IS_FOLDER = 0x4000, 0x8000, 0x4000_0000
_ONLY_FOLDERS, _NOT_UNLINKED = 0x0100_0000, 0x0400_0000
NAMES_CHANGED = _MOVED_FROM | MOVED_TO | _CREATE | _DELETE
# Closing is the only sign of a change that was made through a memory map.
_MASK = _MODIFY | _ATTRIB | _CLOSE_WRITE | NAMES_CHANGED | _ONLY_FOLDERS | _NOT_UNLINKED

_EVENT = struct.Struct("=iI4xI")  # watch, mask, name length
_READ_BYTES = 256 * 1024
# These change without telling inotify: NFS, SMB (three kinds), FUSE and virtiofs, 9p, Ceph, AFS, Lustre,
# GFS2, OCFS2, VirtualBox shares, proc and sysfs.
_SILENT = frozenset(
    (
        *(0x6969, 0x517B, 0xFF534D42, 0xFE534D42, 0x65735546, 0x01021997, 0x00C36400, 0x6B414653),
        *(0x0BD00BD0, 0x01161970, 0x7461636F, 0x786F4256, 0x9FA0, 0x62656572),
    )
)


class Inotify:
    def __init__(self) -> None:
        self._watches: set[int] = set()
        self._has_warned = False
        self.descriptor: int | None = None
        try:
            # The limit is per user, and their editor needs watches too.
            self._limit = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2
            self.descriptor = syscalls.inotify_init()
        except OSError:
            self._warn()

    def watch(self, folder: int) -> int | None:
        """The same number for as long as it is the same folder; None if it cannot be watched."""
        if self.descriptor is None or syscalls.filesystem_magic(folder) in _SILENT:
            return None
        try:
            watch = syscalls.inotify_add_watch(self.descriptor, proc_path(folder), _MASK)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                self._warn()
            return None
        if watch not in self._watches and len(self._watches) >= self._limit:
            self.unwatch(watch)
            self._warn()
            return None
        self._watches.add(watch)
        return watch

    def unwatch(self, watch: int) -> None:
        assert self.descriptor is not None
        self._watches.discard(watch)
        with suppress(OSError):  # It ends by itself when the folder is deleted.
            syscalls.inotify_rm_watch(self.descriptor, watch)

    def changes(self) -> Iterator[tuple[int, str, int]]:
        """(watch, name, mask), with all that happened to one name joined."""
        assert self.descriptor is not None
        try:
            data = os.read(self.descriptor, _READ_BYTES)
        except BlockingIOError:
            return
        masks: dict[tuple[int, bytes], int] = {}
        end = 0
        while end < len(data):
            watch, mask, length = _EVENT.unpack_from(data, end)
            end += _EVENT.size + length
            key = (watch, data[end - length : end])
            masks[key] = masks.get(key, 0) | mask
        for (watch, name), mask in masks.items():
            yield watch, os.fsdecode(name.rstrip(b"\0")), mask

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logs.warning(
                "out_of_watches",
                message="Some folders are served with little caching, which is slower. "
                "Raise fs.inotify.max_user_watches and fs.inotify.max_user_instances.",
            )
