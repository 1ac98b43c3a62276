"""Notes the tokens that a server hands out, so that they may return to it."""

import re
from functools import partial
from urllib.parse import urlsplit

from mitmproxy.http import Response

from egressguard.guard import Guard
from egressguard.model import Category, Inspection
from egressguard.net.checkpoint import scanning
from egressguard.net.destination import parse_destination
from egressguard.net.request import index, target_fields

#: Replies to a login are a few KB; anything much larger is data.
BODY_LIMIT = 64 * 1024
_TOKEN_HEADER = re.compile(rb"cookie|token|auth|session|secret|key|jwt|csrf|xsrf")
_TOKEN_BODY = re.compile(rb"[/+]json\s*(?:;|$)|x-amz-json|x-www-form-urlencoded", re.IGNORECASE)


class IssuedTokens:
    """Watches one response. Each token is noted before the bytes that complete it reach the client."""

    def __init__(self, guard: Guard, host: str, response: Response) -> None:
        self._guard = guard
        self._host = host
        self._headers = headers = index(response.headers)
        if names := set(filter(_TOKEN_HEADER.search, headers)):
            fields = [
                (f"header:{name.decode().lower()}", value)
                for name, value in response.headers.fields
                if name.lower() in names
            ]
            self._note(host, guard.scanner.scan_fields(fields))
        if location := headers.get(b"location"):
            self._note_redirect(location)
        self._body = bytearray() if _TOKEN_BODY.search(headers.get(b"content-type", b"")) else None

    async def watch(self, data: bytes, *, last: bool) -> None:
        if self._body is None:
            return
        if len(self._body) + len(data) > BODY_LIMIT:
            self._body = None
            return
        self._body += data
        if last and (body := bytes(self._body)):
            scan = partial(
                self._guard.scanner.scan,
                body,
                place="body",
                media_type=self._headers[b"content-type"].decode("latin-1"),
                content_encoding=self._headers.get(b"content-encoding", b"").decode("latin-1"),
            )
            self._note(self._host, await scanning(body, scan))

    def _note_redirect(self, location: bytes) -> None:
        """A signed URL is for the host that it names."""
        try:
            url = urlsplit(location.decode("latin-1"))
            host = parse_destination(url.netloc, 443).host if url.netloc else self._host
        except ValueError:
            return
        target = f"{url.path}?{url.query}".encode("latin-1")
        self._note(host, self._guard.scanner.scan_fields(target_fields(target)))

    def _note(self, host: str, content: Inspection) -> None:
        if digests := {each.digest for each in content.findings if each.category is Category.CREDENTIAL}:
            self._guard.note_issued(host, digests)
