import json

import pytest

from egressguard.net.http1 import HEAD_LIMIT
from tests.support.origin import TcpServer
from tests.support.proxy import read_response, read_to_end


def canned(reply):
    """A server that answers one request with these bytes, and closes."""

    def serve(sock):
        sock.recv(65536)
        sock.sendall(reply)

    return TcpServer(serve)


@pytest.mark.parametrize(
    "rest",
    [
        "\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "\r\nContent-Length: -1\r\n\r\n",
        "\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        "\r\nno colon\r\n\r\n",
        "\r\nBad Name: 1\r\n\r\n",
        "\r\nA: 1\r\n folded\r\n\r\n",
        "\r\nA: 1\rB: 2\r\n\r\n",
        "\r\nHost: a b\r\n\r\n",
        " extra\r\n\r\n",
    ],
)
def test_a_malformed_request_gets_400(proxy, plain_origin, rest):
    with proxy.connect() as sock:
        sock.sendall(f"POST {plain_origin.url()} HTTP/1.1{rest}".encode())
        response = read_response(sock)
    assert (response.status, json.loads(response.content)["error"]["type"]) == (400, "egressguard_error")
    assert plain_origin.connections == 0


@pytest.mark.parametrize(
    "line", ["GET /page", "GET ftp://localhost:21/", "CONNECT localhost", "CONNECT a..b:1"]
)
def test_a_request_with_no_usable_target_gets_400(proxy, line):
    with proxy.connect() as sock:
        sock.sendall(f"{line} HTTP/1.1\r\n\r\n".encode())
        assert read_response(sock).status == 400


def test_a_client_cannot_pick_what_the_next_hop_drops(proxy, plain_origin):
    proxy.request("POST", plain_origin.url(), data="hi", headers={"Connection": "Content-Length, close"})
    assert plain_origin.requests[0].headers.get_all("Connection") == ["close"]


def test_http2_cannot_be_claimed_in_a_request_line(proxy, plain_origin):
    with proxy.connect() as sock:
        sock.sendall(f"GET {plain_origin.url()} HTTP/2.0\r\n\r\n".encode())
        assert read_response(sock).status == 400


def test_connect_is_not_passed_on_inside_a_connection(proxy, plain_origin):
    with proxy.connect(plain_origin.authority) as sock:
        sock.sendall(b"CONNECT /x HTTP/1.1\r\n\r\n")
        assert read_response(sock).status == 400
    assert plain_origin.connections == 0


@pytest.mark.parametrize(
    ("size", "end", "status"),
    [(60_000, "\r\n\r\n", 200), (HEAD_LIMIT, "\r\n\r\n", 431), (3_000_000, "", 431)],
)
def test_the_head_has_a_limit(proxy, plain_origin, size, end, status):
    with proxy.connect() as sock:
        sock.sendall(f"GET {plain_origin.url()} HTTP/1.1\r\nX-Long: {'a ' * (size // 2)}{end}".encode())
        assert read_response(sock).status == status


def test_pipelined_requests_are_answered_in_order(proxy, plain_origin):
    plain_origin.routes["/"] = lambda handler: handler.reply(f"<{handler.path}>".encode())
    requests = [f"GET {plain_origin.url(f'/?{number}')} HTTP/1.1\r\n" for number in range(30)]
    with proxy.connect() as sock:
        sock.sendall(("\r\n".join(requests) + "Connection: close\r\n\r\n").encode())
        replies = read_to_end(sock).decode()
    assert [part.partition(">")[0] for part in replies.split("</?")[1:]] == list(map(str, range(30)))


def test_a_request_may_come_in_single_bytes_or_with_its_connect(proxy, plain_origin):
    sent = f"CONNECT {plain_origin.authority} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n".encode()
    for pieces in ([sent], [bytes([byte]) for byte in sent]):
        with proxy.connect() as sock:
            for piece in pieces:
                sock.sendall(piece)
            assert read_to_end(sock).endswith(b"\r\n\r\nok")


def test_expect_continue_is_answered(proxy, plain_origin):
    with proxy.connect() as sock:
        sock.sendall(
            f"PUT {plain_origin.url()} HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode()
        )
        assert sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(b"hi")
        assert read_response(sock).content == b"ok"
    assert plain_origin.requests[0].body == b"hi"


def test_interim_replies_and_trailers_do_not_break_a_response(proxy):
    reply = (
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
        b"2\r\nhi\r\n0\r\nX-Sum: 7\r\n\r\n"
    )
    with canned(reply) as server, proxy.connect(server.authority) as sock:
        sock.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert read_to_end(sock) == reply.partition(b"\r\n\r\n")[2]


@pytest.mark.parametrize(
    ("method", "reply", "content"),
    [
        ("GET", b"HTTP/1.0 200 OK\r\n\r\nto the end", b"to the end"),
        ("GET", b"HTTP/1.0 200 OK\r\n\r\n", b""),
        ("GET", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", b""),
        ("GET", b"HTTP/1.1 204 No Content\r\n\r\n", b""),
        ("GET", b"HTTP/1.1 304 Not Modified\r\nTransfer-Encoding: chunked\r\n\r\n", b""),
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", b""),
        ("HEAD", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b""),
    ],
)
def test_each_way_of_ending_a_response_leaves_the_connection_usable(
    proxy, plain_origin, method, reply, content
):
    with canned(reply) as server, proxy.connect() as sock:
        sock.sendall(f"{method} http://{server.authority}/ HTTP/1.1\r\n\r\n".encode())
        assert read_response(sock, method).content == content
        sock.sendall(f"GET {plain_origin.url()} HTTP/1.1\r\n\r\n".encode())
        assert read_response(sock).content == b"ok"


@pytest.mark.parametrize("reply", [b"", b"nonsense\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n"])
def test_a_broken_reply_is_a_502(proxy, reply):
    with canned(reply) as server:
        assert proxy.request("GET", f"http://{server.authority}/").status_code == 502
