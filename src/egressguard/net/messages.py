"""What streams of messages have in common: a size limit, and two directions that end together."""

import asyncio
from collections.abc import Coroutine

from egressguard.model import HttpAction
from egressguard.net.checkpoint import Checkpoint, Denied

#: A message is held whole until it is cleared. gRPC's own default limit is 4 MB.
MESSAGE_LIMIT = 64 * 1024 * 1024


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
