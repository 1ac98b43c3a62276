"""Everything that is sent to the kernel: replies, and orders to drop what it has cached."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from egressguard.overlay.kernel import protocol as p

_ATTRIBUTES_ONLY, _PAGES_TOO = -1, 0


class Channel:
    def __init__(self, device: int) -> None:
        self._device = device
        self._stale: SimpleQueue[tuple[int, int, str] | None] = SimpleQueue()
        self._sender: threading.Thread | None = None

    def reply(self, unique: int, payload: bytes) -> bool:
        """False if nobody waits for it any more. Any thread may reply."""
        try:
            os.writev(self._device, (p.OUT_HEADER.pack(16 + len(payload), 0, unique), payload))
        except OSError:
            return False
        return True

    def fail(self, unique: int, code: int) -> None:
        with suppress(OSError):
            os.write(self._device, p.OUT_HEADER.pack(16, -code, unique))

    def drop_attributes(self, node: int) -> bool:
        """Takes effect at once. False if the kernel does not know the node."""
        return self._notify(p.NOTIFY_INVAL_INODE, p.INVAL_INODE_OUT.pack(node, _ATTRIBUTES_ONLY, 0))

    def store(self, node: int, data: bytes) -> bool:
        """Fill the page cache. Only for a file that nobody has open: a pending read holds page locks."""
        return self._notify(p.NOTIFY_STORE, p.STORE_OUT.pack(node, 0, len(data)), data)

    def invalidate(self, node: int = 0, parent: int = 0, name: str = "") -> None:
        """Drop all that is cached of a node; failing that, or with no node, the name in its parent.

        These wait for locks that a request to us may hold, so another thread sends them.
        """
        if self._sender is None:
            self._sender = threading.Thread(target=self._send_invalidations, name="invalidate", daemon=True)
            self._sender.start()
        self._stale.put((node, parent, name))

    def close(self, serve: Callable[[], object]) -> None:
        """Requests are served meanwhile: a sender that waits for one could never be stopped, nor killed."""
        self._stale.put(None)
        while self._sender and self._sender.is_alive():
            serve()
            self._sender.join(0.001)

    def _send_invalidations(self) -> None:
        while stale := self._stale.get():
            node, parent, name = stale
            if node and self._notify(p.NOTIFY_INVAL_INODE, p.INVAL_INODE_OUT.pack(node, _PAGES_TOO, 0)):
                continue
            # The kernel does not know the node while it is still taking in our answer to the lookup.
            if parent:
                encoded = os.fsencode(name)
                self._notify(
                    p.NOTIFY_INVAL_ENTRY, p.INVAL_ENTRY_OUT.pack(parent, len(encoded)), encoded + b"\0"
                )

    def _notify(self, code: int, fields: bytes, tail: bytes = b"") -> bool:
        try:
            os.writev(self._device, (p.OUT_HEADER.pack(16 + len(fields) + len(tail), code, 0), fields, tail))
        except OSError:
            return False
        return True
