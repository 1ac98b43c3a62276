import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from egressguard.net.destination import parse_destination


@pytest.mark.parametrize(
    ("text", "host", "port", "name"),
    [
        ("API.Example.test.", "api.example.test", 443, "api.example.test"),
        ("bücher.test:81", "xn--bcher-kva.test", 81, "xn--bcher-kva.test"),
        ("127.0.0.1:", "localhost", 443, "127.0.0.1"),
        ("[::1]:8", "localhost", 8, "::1"),
        ("2130706433", "localhost", 443, "localhost"),
    ],
)
def test_spellings(text, host, port, name):
    assert parse_destination(text, 443)[:3] == (host, port, name)


@pytest.mark.parametrize("text", ["", "a:0", "a:65536", "me@a", "a/b", "::1", "a, b", "a:1:2", "a\n"])
def test_what_is_no_authority(text):
    with pytest.raises(ValueError, match="not valid"):
        parse_destination(text, 443)


@given(st.text("ab1.:[]-0xü@/", max_size=12))
def test_what_is_dialled_is_what_was_checked(text):
    destination = None
    with contextlib.suppress(ValueError):
        destination = parse_destination(text, 443)
    assert not destination or parse_destination(destination.authority, 1).agrees_with(destination)
