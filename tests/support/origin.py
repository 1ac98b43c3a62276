"""Servers on loopback that record what reaches them, and the test CA behind their certificates.

with Origin(tls=True) as origin:
    ...  # allow `origin.authority`, pass `ca_file()` to --upstream-ca, fetch `origin.url("/path")`
    assert secret.encode() not in origin.received
"""

import atexit
import contextlib
import functools
import http.server
import shutil
import socket
import ssl
import tempfile
import threading
from dataclasses import dataclass, field
from email.message import Message
from pathlib import Path

import trustme

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


@functools.cache
def authority():
    return trustme.CA()


@functools.cache
def ca_file():
    folder = tempfile.mkdtemp(prefix="test-ca-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder, "origin-ca.pem")
    authority().cert_pem.write_to_path(path)
    return path


def server_context(names=LOOPBACK_NAMES, *, client_certificates=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority().issue_cert(*names).configure_cert(context)
    if client_certificates:
        authority().configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


@dataclass
class Received:
    method: str
    #: With the query, as it arrived.
    path: str
    headers: Message
    body: bytes = b""
    trailers: list[bytes] = field(default_factory=list)


class Handler(http.server.SimpleHTTPRequestHandler):
    """What a route is called with. `received` is the request; `reply` or `start` and `chunk` answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, body=b"ok", status=200, headers=()):
        self.start(status, {**dict(headers), "Content-Length": len(body)})
        if self.command != "HEAD":
            self.wfile.write(body)

    def start(self, status=200, headers=()):
        """Send a head; without a Content-Length the body is chunked."""
        headers = dict(headers)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        if "Content-Length" not in headers:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def chunk(self, data):
        """An empty chunk ends the body."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def _serve(self):
        origin = self.server.origin
        self.received = Received(self.command, self.requestline.split()[1], self.headers)
        origin.requests.append(self.received)
        self._read_body()
        if route := origin.routes.get(self.path.partition("?")[0]):
            route(self)
        elif origin.folder and self.command in ("GET", "HEAD"):
            self.directory = str(origin.folder)
            getattr(super(), f"do_{self.command}")()
        else:
            self.reply()

    do_GET = do_HEAD = _serve

    def _read_body(self):
        if "Transfer-Encoding" not in self.headers:
            self.received.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        body = self.received.body = bytearray()  # What came of a body that was cut off is on record too.
        while size := int(self.rfile.readline().strip() or b"0", 16):
            body += self.rfile.read(size + 2)[:size]
        while line := self.rfile.readline().strip():
            self.received.trailers.append(line)
        self.received.body = bytes(body)

    def log_message(self, *_):
        pass


class TcpServer:
    """Calls `serve(sock)` in a thread for each connection."""

    def __init__(self, serve, context=None):
        self.connections = 0
        self._serve, self._context = serve, context
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        #: The entry that allows this server.
        self.authority = f"localhost:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._run, args=(sock,), daemon=True).start()

    def _run(self, sock):
        with (
            contextlib.suppress(OSError),
            sock,
            self._context.wrap_socket(sock, server_side=True) if self._context else sock as peer,
        ):
            self._serve(peer)


class Origin(TcpServer):
    """HTTP/1.1. Answers by `routes[path](handler)`, else from `folder`, else with "ok"."""

    def __init__(self, *, tls=False, folder=None, routes=(), context=None):
        self.origin = self
        self.requests = []
        self.routes = dict(routes)
        self.folder = folder
        self.scheme = "https" if tls or context else "http"
        context = context or (server_context() if tls else None)
        super().__init__(lambda sock: Handler(sock, sock.getpeername(), self), context)

    def url(self, path="/"):
        return f"{self.scheme}://{self.authority}{path}"

    @property
    def received(self):
        """Everything that has arrived, as one string of bytes to search."""
        return b"\n".join(
            b"\n".join([f"{r.method} {r.path}\n{r.headers}".encode(), bytes(r.body), *r.trailers])
            for r in self.requests
        )
