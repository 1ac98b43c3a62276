"""The company proxy that the environment names, and which destinations go through it."""

import base64
import contextlib
from collections.abc import Collection, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from egressguard.model import GuardError
from egressguard.net.destination import Destination, is_loopback, parse_destination
from egressguard.policy.hosts import HostPattern


class Parent(NamedTuple):
    destination: Destination
    tls: bool
    #: Proxy-Authorization, if its URL holds credentials.
    headers: tuple[tuple[bytes, bytes], ...]


class Parents:
    def __init__(self, environment: Mapping[str, str], own_ports: Collection[int] = ()) -> None:
        def setting(name: str) -> str:
            return (environment.get(name.lower()) or environment.get(name) or "").strip()

        def parent(*names: str) -> Parent | None:
            found = next((_parse(name, setting(name)) for name in names if setting(name)), None)
            # After `eval $(egressguard env)` the variables name this very proxy.
            own = found and is_loopback(found.destination.host) and found.destination.port in own_ports
            return None if own else found

        self._secure = parent("HTTPS_PROXY", "HTTP_PROXY")
        self._plain = parent("HTTP_PROXY", "HTTPS_PROXY")
        entries = setting("NO_PROXY").replace(",", " ").split()
        self._all_direct = "*" in entries
        self._direct = [pattern for entry in entries for pattern in _patterns(entry)]

    def choose(self, destination: Destination, *, plain_http: bool) -> Parent | None:
        parent = self._plain if plain_http else self._secure
        if not parent or self._all_direct:
            return None
        host, port = destination.host, destination.port
        if is_loopback(host) and not is_loopback(parent.destination.host):
            return None  # To a parent elsewhere, localhost is another machine.
        exempt = any(pattern.matches(host, port, any_port_by_default=True) for pattern in self._direct)
        return None if exempt else parent


def _parse(variable: str, url: str) -> Parent:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        default_port = {"http": 80, "https": 443}[parts.scheme]
        destination = parse_destination(parts.netloc.rpartition("@")[2], default_port)
    except (KeyError, ValueError):
        # The value is not shown, since it may hold a password.
        raise GuardError(
            f"{variable} must look like http://[USER:PASSWORD@]HOST:PORT, or https://…"
        ) from None
    login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
    headers = ((b"Proxy-Authorization", b"Basic " + base64.b64encode(login)),) if parts.username else ()
    return Parent(destination, parts.scheme == "https", headers)


def _patterns(entry: str) -> list[HostPattern]:
    """As curl reads NO_PROXY: a name covers its subdomains, and what is no host is passed over."""
    name = entry.removeprefix("*.").removeprefix(".")
    patterns = []
    for text in (name, f"*.{name}"):
        with contextlib.suppress(ValueError):
            patterns.append(HostPattern.parse(text))
    return patterns
