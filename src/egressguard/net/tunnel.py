"""Bytes that are not HTTP: passed unread if the policy says so, and recorded as such."""

import asyncio

from egressguard.model import HttpAction
from egressguard.net.checkpoint import Checkpoint, Denied, with_content
from egressguard.net.destination import Destination
from egressguard.net.replies import last_words
from egressguard.net.upstream import Unreachable, Upstreams
from egressguard.net.wire import Wire
from egressguard.policy import denial_text

_UNNAMED_HOST = "unnamed.invalid"


def connect_action(checkpoint: Checkpoint, destination: Destination, scheme: str) -> HttpAction:
    action = HttpAction(method="CONNECT", scheme=scheme, host=destination.host, port=destination.port)
    return with_content(
        action, checkpoint.guard.scanner.scan_fields([("host", destination.spelling.encode())])
    )


async def tunnel(
    client: Wire, destination: Destination, checkpoint: Checkpoint, upstreams: Upstreams, *, tls: bool = False
) -> None:
    """With `tls`, the client's TLS has been ended here, and the server gets a session of ours."""
    route = upstreams.route(destination, tls=tls, opaque=True)
    try:
        if not destination.host:
            raise checkpoint.refusal(
                HttpAction(method="CONNECT", scheme="tcp", host=_UNNAMED_HOST, port=destination.port),
                "proxy.unnamed_host",
                "this connection is not HTTP and does not say which host it is for",
                "To pass it unread, add its host and port to network_policy.tunnels.",
            )
        _, addresses = await upstreams.clear(
            route, connect_action(checkpoint, destination, "tcp"), checkpoint
        )
        server = await upstreams.wire(route, addresses)
    except Denied as denied:
        client.write(last_words(denial_text(denied.decision), client.take()))
        return
    except Unreachable as error:
        client.write(last_words(f"egressguard: {error}", client.take()))
        return
    copies = [asyncio.create_task(_copy(client, server)), asyncio.create_task(_copy(server, client))]
    try:
        await asyncio.gather(*copies)
    finally:
        for copy in copies:
            copy.cancel()
        server.close()


async def _copy(source: Wire, sink: Wire) -> None:
    while data := await source.read():
        sink.write(data)
        await sink.drain()
    sink.finish_sending()
