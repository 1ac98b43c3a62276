"""What streams of messages have in common: a size limit, seams, and two directions that end together."""

import asyncio
from collections.abc import Coroutine

from egressguard.detect import Scanner
from egressguard.model import CLEAN, Category, HttpAction, Inspection
from egressguard.net.checkpoint import Checkpoint, Denied, irreplaceable

#: A message is held whole until it is cleared. gRPC's own default limit is 4 MB.
MESSAGE_LIMIT = 64 * 1024 * 1024
# How far back a credential that is cut across messages is looked for.
_SEAM = 256


class Seam:
    """Finds a credential that began in the earlier messages of a stream."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._tail = b""

    def scan(self, piece: bytes) -> Inspection:
        """Credentials only: numbers side by side would often pass for a card."""
        if not (border := len(self._tail)):
            return CLEAN
        found = self._scanner.scan(self._tail + piece[:_SEAM], place="message").findings
        across = (each for each in found if each.start < border < each.end)
        return irreplaceable(
            Inspection(tuple(each for each in across if each.category is Category.CREDENTIAL))
        )

    def passed(self, piece: bytes) -> None:
        self._tail = (self._tail + piece[-_SEAM:])[-_SEAM:]


def oversized(checkpoint: Checkpoint, action: HttpAction) -> Denied:
    return checkpoint.refusal(
        action,
        "proxy.message_size",
        f"a message is larger than {MESSAGE_LIMIT >> 20} MB, so it cannot be held for scanning",
        "Send it in smaller messages, or as the body of a plain request.",
    )


async def duplex(sending: Coroutine[None, None, None], receiving: Coroutine[None, None, None]) -> None:
    """Run both until `receiving` has finished or either fails."""
    sender, receiver = asyncio.create_task(sending), asyncio.create_task(receiving)
    try:
        await asyncio.wait([sender, receiver], return_when=asyncio.FIRST_COMPLETED)
        if sender.done():
            sender.result()
        await receiver
    finally:
        for task in (sender, receiver):
            if not task.cancel() and not task.cancelled():
                task.exception()  # Only the first failure is raised; this marks the other as seen.
