import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from egressguard.policy.hosts import HostPattern, is_private, normalise_host

names = st.lists(st.from_regex(r"[g-w][a-z0-9]{0,5}", fullmatch=True), min_size=1, max_size=4).map(".".join)


@pytest.mark.parametrize(
    ("entry", "host", "port", "expected"),
    [
        ("API.Example.test.", "api.example.test", 443, True),
        ("api.example.test", "api.example.test", 8443, False),
        ("api.example.test:8443", "api.example.test", 443, False),
        ("api.example.test:*", "api.example.test", 9, True),
        ("*.a.test", "x.y.a.test", 80, True),
        ("*.a.test", "a.test", 80, False),
        ("*.a.test", "xa.test", 80, False),
        ("*-api.example.test", "eu-api.example.test", 443, True),
        ("*-api.example.test", "x.eu-api.example.test", 443, False),
        ("bücher.test", "xn--bcher-kva.test.", 443, True),
        ("*.xn--bcher-kva.test", "www.BÜCHER.test", 443, True),
        ("*.bücher.test", "www.xn--bcher-kva.test", 443, True),
        ("localhost:8000", "127.0.0.1", 8000, True),
        ("[::1]:8000", "LOCALHOST", 8000, True),
        ("127.0.0.1:8000", "::ffff:127.0.0.1", 8000, True),
        ("localhost", "0x7f.1", 80, True),
        ("localhost", "127.0.0.2", 80, False),
        ("10.0.0.0/8", "10.1.2.3", 443, True),
        ("10.0.0.0/8:5432", "10.1.2.3", 5432, True),
        ("10.0.0.0/8", "11.1.2.3", 443, False),
        ("fd00::/8", "fd12::1", 443, True),
        ("*", "anything.test", 443, True),
        ("*", "8.8.8.8", 443, True),
        ("*", "localhost", 80, False),
        ("*", "192.168.0.1", 80, False),
    ],
)
def test_matching(entry, host, port, expected):
    assert HostPattern.parse(entry).matches(normalise_host(host), port) is expected


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ("https://user:word@API.example.test:443/v1", 'write "api.example.test"'),
        ("http://localhost:8000/", 'write "localhost:8000"'),
        ("example.test/path", 'write "example.test"'),
        (".example.test", '"*.example.test"'),
        ("**.example.test", '"*.example.test"'),
        ("a.test, b.test", '"a.test", "b.test"'),
        ("10.*.*.*", "range"),
        ("10.0.0.0/40", "range"),
        ("a.test:http", "port"),
        ("a..test", "not a valid host"),
        ("", "not a valid host"),
    ],
)
def test_mistakes_say_what_to_write(entry, advice):
    with pytest.raises(ValueError, match=r"\w") as error:
        HostPattern.parse(entry)
    assert advice in str(error.value)


@pytest.mark.parametrize(
    "host", ["0.0.0.0", "100.64.0.1", "224.0.0.1", "fe80::1%eth0", "64:ff9b::a00:1", "168.63.129.16"]
)
def test_addresses_that_are_not_public(host):
    assert is_private(normalise_host(host))


@given(names, names)
def test_a_wildcard_covers_exactly_the_names_below_it(domain, host):
    pattern = HostPattern.parse(f"*.{domain.upper()}.")
    assert pattern.matches_host(f"{host}.{domain}")
    assert pattern.matches_host(host) == host.endswith(f".{domain}")


@given(st.ip_addresses(v=4))
def test_every_spelling_of_an_address_is_one_host(address):
    octal = ".".join(f"0{byte:o}" for byte in address.packed)
    mapped = ipaddress.IPv6Address(f"::ffff:{address}").exploded
    assert (
        len(set(map(normalise_host, [str(address), str(int(address)), hex(int(address)), octal, mapped])))
        == 1
    )


@given(st.text(max_size=30) | st.text("ab1.*:/[]-", max_size=12))
def test_any_text_is_refused_or_survives_a_round_trip(text):
    try:
        pattern = HostPattern.parse(text)
    except ValueError:
        return
    assert HostPattern.parse(str(pattern)) == pattern
