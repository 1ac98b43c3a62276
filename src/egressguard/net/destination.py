"""Where a client wants to go, parsed once."""

import ipaddress
import re
from functools import lru_cache
from typing import NamedTuple

from egressguard.policy.hosts import normalise_host
from egressguard.wording import bracketed

_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>[^\s:@/\[\]]+))(?::(?P<port>[0-9]{0,5}))?")


class Destination(NamedTuple):
    #: As rules see it.
    host: str
    port: int
    #: What is resolved and verified: `host`, except that a loopback address stays an address.
    name: str
    #: As the client wrote it, which is what gets scanned.
    spelling: str

    @classmethod
    def unnamed(cls, port: int) -> "Destination":
        """A host that the client has yet to name."""
        return cls("", port, "", "")

    @property
    def authority(self) -> str:
        return join_address(self.name, self.port)

    def agrees_with(self, other: "Destination") -> bool:
        return self.host == other.host and self.port == other.port


@lru_cache(1024)
def parse_destination(authority: str, default_port: int) -> Destination:
    """Raises ValueError, without quoting `authority`."""
    match = _AUTHORITY.fullmatch(authority)
    try:
        if not match or not 0 < (port := int(match["port"] or default_port)) < 65536:
            raise ValueError
        spelling = match["ipv6"] or match["host"]
        host = normalise_host(spelling)
    except ValueError:
        raise ValueError("the host or port is not valid") from None
    name = spelling if host == "localhost" and is_address(spelling) else host
    return Destination(host, port, name, spelling)


def join_address(host: str, port: int) -> str:
    return f"{bracketed(host)}:{port}"


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    if not is_address(host):
        return host == "localhost"
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
