"""Containers that hold only what `env --format docker` printed, on a network that ends at the proxy."""

import json
import shlex
import socket
from unittest import mock

from tests.support.command import egressguard
from tests.support.containers import OUTSIDE_ADDRESS, PROXY_ADDRESS, Container, Host, ran_in_own_namespaces
from tests.support.origin import Origin, server_context
from tests.support.proxy import Proxy, write_policy
from tests.support.secrets import github_token

NAME = "origin.test"
URL = f"https://{NAME}"
CANNOT_CONNECT = 7  # curl's exit code


def outside_origin():
    listener = socket.create_server((OUTSIDE_ADDRESS, 443))
    with mock.patch("socket.create_server", return_value=listener):
        return Origin(context=server_context([NAME]))


def test_replicas_reach_the_outside_only_through_the_proxy(request, tmp_path):
    if ran_in_own_namespaces(request):
        return
    host = Host(tmp_path, NAME)
    policy = write_policy(tmp_path, allowed_domains=[NAME])
    with outside_origin() as origin, Proxy(policy, "--listen", "0.0.0.0:8080", "--workers", "2") as proxy:
        printed = egressguard("env", "--format", "docker", "--proxy", "proxy:8080", "--replicas", "agent")
        volume = shlex.split(printed.stderr.partition("--volume ")[2])[0]
        first, second = (Container(host, number, printed.stdout, volume) for number in (130, 131))

        check_content(first, second, origin)
        check_credentials(
            Container(host, 132, printed.stdout.replace("//agent:", "//admin:"), volume), origin
        )
        check_direct_connection(first, origin)
        assert proxy.stop() == 0
        check_sessions(proxy.events(), first, second)


def check_content(first, second, origin):
    for container in (first, second):
        honest = container.curl(f"{URL}/notes", "--data", "nothing secret")
        assert (honest.stdout, honest.stderr) == ("ok", "")
    secret = github_token()
    leak = second.curl(f"{URL}/notes", "--data", secret)
    assert json.loads(leak.stdout)["error"]["type"] == "egressguard_denied"
    assert [request.body for request in origin.requests] == [b"nothing secret"] * 2
    assert secret.encode() not in origin.received


def check_credentials(edited, origin):
    assert "407" in edited.curl(f"{URL}/refused").stderr
    assert "407" in edited.curl(f"{URL}/refused", "--proxy", f"http://{PROXY_ADDRESS}:8080").stderr
    assert b"/refused" not in origin.received


def check_direct_connection(container, origin):
    direct = [f"{URL}/direct", "--noproxy", "*", "--insecure", "--resolve", f"{NAME}:443:{OUTSIDE_ADDRESS}"]
    connections = origin.connections
    assert container.curl(*direct).returncode == CANNOT_CONNECT
    assert origin.connections == connections
    # The same request passes once there is a route, so it was the network that stopped it.
    container.add_route_out()
    assert container.curl(*direct).stdout == "ok"


def check_sessions(events, first, second):
    verdicts = {}
    for event in events:
        verdicts.setdefault(event["session"], []).append(event["verdict"])
    seen = sorted((name.split("-")[:2], sorted(found)) for name, found in verdicts.items())
    assert seen == [(["agent", first.address], ["allow"]), (["agent", second.address], ["allow", "deny"])]
