"""Which addresses are cleared. The resolver is replaced, and nothing is dialled."""

import asyncio

import pytest

from egressguard.guard import Guard
from egressguard.model import HttpAction
from egressguard.net import upstream
from egressguard.net.checkpoint import Checkpoint, Denied
from egressguard.net.destination import parse_destination
from egressguard.net.parent import Parents
from tests.support.proxy import write_policy

PUBLIC = "93.184.215.14"


@pytest.fixture
def clear(tmp_path, monkeypatch):
    def clear(host, answers, **network_policy):
        async def resolve(destination):
            clear.lookups.append(destination.name)
            return answers

        monkeypatch.setattr(upstream, "resolve", resolve)
        destination = parse_destination(host, 443)
        upstreams = upstream.Upstreams(None, None, Parents({}))
        action = HttpAction("GET", "https", destination.host, 443)
        with Guard(write_policy(tmp_path, **network_policy)) as guard:
            route = upstreams.route(destination, tls=True)
            return asyncio.run(upstreams.clear(route, action, Checkpoint(guard, log_denials=False)))[1]

    clear.lookups = []
    return clear


def test_a_denied_name_is_not_looked_up(clear):
    with pytest.raises(Denied):
        clear("closed.test", [PUBLIC], allowed_domains=["open.test"])
    assert clear.lookups == []


def test_only_cleared_addresses_are_left_to_dial(clear):
    answers = ["10.0.0.5", PUBLIC, "::ffff:127.0.0.1", "169.254.169.254"]
    assert clear("a.test", answers, allowed_domains=["*"]) == [PUBLIC]
    assert clear.lookups == ["a.test"]


@pytest.mark.parametrize(
    ("answer", "policy"),
    [
        ("10.0.0.5", {"allowed_domains": ["*"]}),
        ("169.254.169.254", {"allowed_domains": ["a.test"]}),
        ("10.0.0.5", {"allowed_domains": ["a.test"], "denied_domains": ["10.0.0.0/8"]}),
    ],
)
def test_an_allowed_name_cannot_lead_to_a_closed_address(clear, answer, policy):
    with pytest.raises(Denied):
        clear("a.test", [answer], **policy)


def test_a_named_host_may_be_private(clear):
    assert clear("a.test", ["10.0.0.5"], allowed_domains=["a.test"]) == ["10.0.0.5"]


def test_an_address_is_dialled_in_the_spelling_that_was_checked(clear):
    assert clear("0xa.0.0.5", [], allowed_domains=["10.0.0.5"]) == ["10.0.0.5"]
    assert clear.lookups == []
