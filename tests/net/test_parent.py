"""The parent proxies here send every name to loopback, so no name is ever looked up."""

import base64
import selectors
import socket

import pytest

from egressguard.model import GuardError
from egressguard.net.destination import parse_destination
from egressguard.net.parent import Parents
from tests.support import secrets
from tests.support.origin import Origin, TcpServer, server_context
from tests.support.proxy import Proxy, denial, write_policy

LOGIN = "me:p%40ss"
AUTHORIZATION = b"Proxy-Authorization: Basic " + base64.b64encode(b"me:p@ss")


class ParentProxy(TcpServer):
    def __init__(self, *, tls=False):
        self.lines = []
        self._scheme = "https" if tls else "http"
        super().__init__(self._converse, server_context() if tls else None)

    def url(self, login=LOGIN):
        return f"{self._scheme}://{login}@{self.authority}"

    def _converse(self, client):
        head = client.recv(65536)
        method, target, _ = head.decode().split(maxsplit=2)
        self.lines.append(f"{method} {target}")
        if AUTHORIZATION not in head:
            client.sendall(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
        elif method != "CONNECT":
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nrelayed")
        else:
            with socket.create_connection(("127.0.0.1", int(target.rpartition(":")[2]))) as server:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                _splice(client, server)


def _splice(client, server):
    with selectors.DefaultSelector() as selector:
        selector.register(client, selectors.EVENT_READ, server)
        selector.register(server, selectors.EVENT_READ, client)
        while True:
            for key, _ in selector.select():
                if not (data := key.fileobj.recv(65536)):
                    return
                key.data.sendall(data)


@pytest.mark.parametrize("tls", [False, True])
def test_our_rules_come_first_and_then_the_parent(tmp_path, tls):
    policy = write_policy(tmp_path, allowed_domains=["*-api.example.test:*", "bücher.test:*", "localhost:*"])
    names = ["eu-api.example.test", "xn--bcher-kva.test"]
    with ParentProxy(tls=tls) as parent, Origin(context=server_context(names)) as origin, Origin() as exempt:
        environment = {"HTTPS_PROXY": parent.url(), "NO_PROXY": f"other.test, {exempt.authority}"}
        with Proxy(policy, environment=environment) as proxy:
            denial(proxy.request("GET", "https://closed.example.test/"))
            denial(proxy.request("POST", f"https://{names[0]}/", data=secrets.card()))
            assert proxy.request("GET", exempt.url()).text == "ok"
            assert parent.connections == 0

            for name in (names[0].upper(), names[1] + "."):
                assert proxy.curl(f"https://{name}:{origin.port}/").stdout == b"ok"
            assert proxy.request("GET", f"https://{names[0]}.:{origin.port}/").text == "ok"
            assert proxy.request("GET", f"http://{names[0]}/a?b").text == "relayed"
    tunnels = [f"CONNECT {name}:{origin.port}" for name in (*names, names[0])]
    assert parent.lines == [*tunnels, f"GET http://{names[0]}/a?b"]
    assert b"proxy-auth" not in origin.received.lower()


def test_a_secret_in_a_host_name_reaches_neither_the_parent_nor_the_trace(tmp_path):
    key = secrets.aws_access_key()
    policy = write_policy(tmp_path, allowed_domains=["*.example.test"])
    with ParentProxy() as parent, Proxy(policy, environment={"HTTPS_PROXY": parent.url()}) as proxy:
        for scheme in ("http", "https"):
            assert b"AWS_ACCESS_KEY in host" in proxy.curl(f"{scheme}://{key}.example.test/").stdout
        assert parent.connections == 0
        assert key.lower() not in f"{proxy.events()}{proxy.log}".lower()


def test_a_parents_refusal_is_explained_without_the_password(tmp_path, origin, plain_origin):
    policy = write_policy(tmp_path, allowed_domains=["localhost:*"])
    with ParentProxy() as parent, Proxy(policy, environment={"https_proxy": parent.url("me:wrong")}) as proxy:
        for server in (origin, plain_origin):
            response = proxy.request("GET", server.url())
            assert (response.status_code, "check the credentials" in response.text) == (502, True)
            assert "wrong" not in response.text + proxy.log
            assert server.connections == 0


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "a.test", False),
        ("*", "a.test", True),
        ("a.test", "deep.A.test", True),
        ("a.test", "nota.test", False),
        (" b.test, .a.test,<local>", "a.test", True),
        ("*.a.test", "x.a.test", True),
        ("a.test:8443", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("", "127.0.0.1", True),
    ],
)
def test_no_proxy(no_proxy, host, direct):
    parents = Parents({"HTTPS_PROXY": "parent.test:3128", "no_proxy": no_proxy})
    assert (parents.choose(parse_destination(host, 443), plain_http=False) is None) == direct


def test_the_proxy_is_not_its_own_parent():
    parents = Parents({"https_proxy": "http://127.0.0.1:8080"}, own_ports={8080})
    assert parents.choose(parse_destination("a.test", 443), plain_http=False) is None


def test_an_unusable_parent_stops_the_start():
    with pytest.raises(GuardError, match="HTTPS_PROXY must look like") as error:
        Parents({"HTTPS_PROXY": "socks5://me:hunter2@parent.test:1080"})
    assert "hunter2" not in str(error.value)
