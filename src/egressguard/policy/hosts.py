"""Host names, addresses, and the one matcher for both."""

import ipaddress
import re
import socket
from dataclasses import dataclass
from functools import lru_cache
from typing import Self
from urllib.parse import urlsplit

from egressguard.wording import bracketed

type Address = ipaddress.IPv4Address | ipaddress.IPv6Address
type Network = ipaddress.IPv4Network | ipaddress.IPv6Network

LOCALHOST = "localhost"
WEB_PORTS = (80, 443)
_ANY_PORT = 0
_MAX_NAME = 253  # RFC 1035
_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_NUMERIC = re.compile(r"(?:0x[0-9a-f]+|\d+)(?:\.(?:0x[0-9a-f]+|\d+)){0,3}")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
# Instance metadata and credential services: most clouds, ECS, EKS, Tencent, Alibaba, Azure, Oracle.
_METADATA = frozenset(
    {
        "169.254.169.254",
        "fd00:ec2::254",
        "fd20:ce::254",
        "169.254.170.2",
        "169.254.170.23",
        "fd00:ec2::23",
        "169.254.0.23",
        "100.100.100.200",
        "168.63.129.16",
        "192.0.0.192",
    }
)


@lru_cache(maxsize=4096)
def normalise_host(text: str) -> str:
    """The one spelling of a host that rules compare. Raises ValueError for what is no host."""
    name = text.removeprefix("[").removesuffix("]")
    if ":" in name:
        return _spell_address(name)
    name = _to_ascii(name).removesuffix(".")
    if _NUMERIC.fullmatch(name):
        return _spell_address(name)
    if len(name) > _MAX_NAME or not _NAME.fullmatch(name):
        raise ValueError("it is not a valid host name")
    return name


def _to_ascii(name: str) -> str:
    if name.isascii():
        return name.lower()
    import idna

    try:
        return idna.encode(name, uts46=True).decode()
    except idna.IDNAError:
        raise ValueError("it is not a valid international host name") from None


def _spell_address(text: str) -> str:
    address: Address
    try:
        if ":" in text:
            address = ipaddress.IPv6Address(text.partition("%")[0])
            address = address.ipv4_mapped or address
        else:
            # inet_aton reads 0x7f.1 and 2130706433 as every resolver does.
            address = ipaddress.IPv4Address(socket.inet_aton(text))
    except (OSError, ValueError):
        raise ValueError("it is not a valid IP address") from None
    return LOCALHOST if str(address) in ("127.0.0.1", "::1") else str(address)


@lru_cache(maxsize=4096)
def as_address(host: str) -> Address | None:
    """The address that a normalised host spells, or None for a name."""
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == LOCALHOST else host)
    except ValueError:
        return None
    return ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else address


def is_metadata(host: str) -> bool:
    return str(as_address(host)) in _METADATA


def is_private(host: str) -> bool:
    """Whether a normalised host is known, without a lookup, not to be on the public internet."""
    address = as_address(host)
    return address is not None and (not address.is_global or address.is_multicast or is_metadata(host))


def authority(host: str, port: int) -> str:
    """The entry that names this host and port."""
    return bracketed(host) if port in WEB_PORTS else f"{bracketed(host)}:{port}"


@dataclass(frozen=True, slots=True)
class HostPattern:
    """One entry of a host list: a name, a name with `*`, an address or a range, and maybe a port."""

    host: str
    port: int | None = None
    _wildcard: re.Pattern[str] | None = None
    _network: Network | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError with the cause and, where it can, the entry to write."""
        text = text.strip()
        if re.search(r"[\s,;]", text):
            names = ", ".join(f'"{name}"' for name in re.split(r"[\s,;]+", text) if name)
            raise ValueError(f"it holds several hosts; write each as its own entry: {names}")
        if "://" in text or re.search(r"/(?!\d+(?::|$))", text):
            raise ValueError(f'it is a URL, and entries name hosts; write "{_entry_for_url(text)}"')
        host, port = _split_port(text)
        if "/" in host:
            try:
                return cls(host, port, _network=ipaddress.ip_network(host, strict=False))
            except ValueError:
                raise ValueError('it is not a valid range; write one like "10.0.0.0/8"') from None
        if host.startswith("."):
            raise ValueError(f'it starts with a dot; for every subdomain write "*{host}"')
        if "*" not in host:
            return cls(normalise_host(host), port)
        host = ".".join(_to_ascii(label) for label in host.removesuffix(".").split("."))
        return cls(host, port, _wildcard=_compile_wildcard(host))

    @property
    def is_everything(self) -> bool:
        return self.host == "*"

    @property
    def has_any_port(self) -> bool:
        return self.port == _ANY_PORT

    @property
    def is_literal(self) -> bool:
        return self._wildcard is None and self._network is None

    @property
    def specificity(self) -> tuple[bool, int]:
        """Larger for a pattern that covers fewer hosts."""
        return self.is_literal, self._network.prefixlen if self._network else len(self.host.replace("*", ""))

    def matches(self, host: str, port: int, *, any_port_by_default: bool = False) -> bool:
        """With no port written, an entry means 80 and 443, or every port if it is one that denies."""
        if self.port is None:
            return (any_port_by_default or port in WEB_PORTS) and self.matches_host(host)
        return self.port in (port, _ANY_PORT) and self.matches_host(host)

    def matches_host(self, host: str) -> bool:
        if self.is_literal:
            return host == self.host
        if self.is_everything:
            return not is_private(host)
        address = as_address(host)
        if self._network is not None:
            return address is not None and address in self._network
        return address is None and self._wildcard is not None and bool(self._wildcard.fullmatch(host))

    def __str__(self) -> str:
        return self.host if self.port is None else f"{bracketed(self.host)}:{self.port or '*'}"


def _split_port(text: str) -> tuple[str, int | None]:
    if text.startswith("["):
        host, _, rest = text[1:].partition("]")
        port = rest.removeprefix(":") or None
    elif text.count(":") == 1:
        host, port = text.split(":")
    else:
        host, port = text, None
    if port is None:
        return host, None
    if port == "*":
        return host, _ANY_PORT
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError("its port is not a number from 1 to 65535, or * for any")
    return host, int(port)


def _compile_wildcard(host: str) -> re.Pattern[str]:
    if "**" in host:
        raise ValueError(f'one * covers any depth; write "{re.sub(r"[*]+", "*", host)}"')
    if "*" in host and _NUMERIC.fullmatch(host.replace("*", "0")) and host != "*":
        raise ValueError('addresses take no *; write a range like "10.0.0.0/8"')
    if not _NAME.fullmatch(host.replace("*", "x")):
        raise ValueError("it is not a valid host name")
    any_depth = host.startswith("*.")
    rest = re.escape(host.removeprefix("*.")).replace(r"\*", "[^.]*")
    return re.compile(rf".+\.{rest}" if any_depth else rest)


def _entry_for_url(text: str) -> str:
    location = urlsplit(text if "://" in text else f"//{text}").netloc.rpartition("@")[2]
    return re.sub(r":(80|443)$", "", location.lower())
