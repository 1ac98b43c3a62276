import base64
import os
import time
from urllib.parse import unquote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from egressguard.guard import Guard
from egressguard.net.credentials import Credentials, Login
from egressguard.net.listener import Service
from egressguard.net.sessions import REPLICA_IDLE_SECONDS, Sessions, replica_session
from tests.support.proxy import write_policy

one_state_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def basic(userinfo):
    return "Basic " + base64.b64encode(unquote(userinfo).encode()).decode()


@one_state_folder
@given(st.builds(Login, st.text(), st.booleans()), st.text())
def test_credentials_name_exactly_their_login(login, other):
    credentials = Credentials()
    userinfo = credentials.userinfo(login)
    assert credentials.verify(basic(userinfo)) == login
    assert credentials.verify(basic("x" + userinfo)) is None
    assert credentials.verify(other) is credentials.verify(f"Basic {other}") is None


@pytest.mark.parametrize(
    ("service", "peer", "admitted"),
    [
        (Service(), "127.0.0.1", True),
        (Service(), "::ffff:127.0.0.1", True),
        (Service(), "10.0.0.7", False),
        (Service(always_authenticate=True), "127.0.0.1", False),
    ],
)
def test_who_may_come_without_credentials(tmp_path, service, peer, admitted):
    with Guard(write_policy(tmp_path)) as guard:
        assert bool(Sessions(guard, service).admit("", peer)) == admitted


def test_a_private_port_has_one_session_whatever_is_presented(tmp_path):
    credentials = Credentials()
    credentials.require_from_now_on()
    with Guard(write_policy(tmp_path), session="mine") as guard:
        for presented in ("", basic(credentials.userinfo(Login("other")))):
            assert Sessions(guard, None).admit(presented, "127.0.0.1") == Login("mine")


def test_a_replicas_session_ends_when_it_is_idle(state_home, monkeypatch):
    first = replica_session("web", "10.0.0.7")
    assert replica_session("web", "10.0.0.7") == first != replica_session("web", "fd00::8")
    later = time.time() + REPLICA_IDLE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert replica_session("web", "10.0.0.7") != first
    assert len(os.listdir(state_home / "proxy" / "replicas")) == 1
