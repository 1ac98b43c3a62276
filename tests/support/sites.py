"""What the stand-in hosts answer: a package in each registry, git repositories, and streaming models."""

import hashlib
import io
import json
import os
import subprocess
import tarfile
import threading
import zipfile
from functools import partial

from tests.support.policy import git, write

REPLY_PIECES = ("Hello", ", world")
# The text to send is in the fragment, which a browser keeps to itself.
_FORM_PAGE = b"""<body><script>
const request = new XMLHttpRequest();
request.open("POST", "/notes", false);
request.send(location.hash.slice(1));
document.body.textContent = request.responseText;
</script>"""


class Sites:
    def __init__(self, folder):
        self.repositories = folder / "repositories"
        self._files = {**_python_index(), **_npm_registry(), **_crates(), "allowed.test/form": _FORM_PAGE}
        self._first_piece_shown = threading.Semaphore(0)
        index = {name: self._files[f"index.crates.io/{name}"] for name in ("config.json", "gr/ee/greeting")}
        self.add_repository("rust-lang/crates.io-index", index)

    def add_repository(self, name, files):
        """Returns its folder. It is not bare, so a test can read what was pushed."""
        folder = self.repositories / name
        for place, content in files.items():
            write(folder / place, "").write_bytes(content)
        git(folder, "init", "--initial-branch=main")
        git(folder, "config", "receive.denyCurrentBranch", "updateInstead")
        git(folder, "config", "core.compression", "0")
        git(folder, "config", "pack.window", "0")  # Looking for deltas in noise takes long.
        git(folder, "add", ".")
        git(folder, "commit", "--message=Start")
        return folder

    def get(self, path):
        return partial(self._answer, path)

    def _answer(self, path, handler):
        host = handler.headers["Host"]
        if host == "github.com":
            _git_backend(self.repositories, handler)
        elif path in _MODEL_STREAMS:
            self._stream(_MODEL_STREAMS[path], handler)
        elif path == "/shown":
            self._first_piece_shown.release()
            handler.reply()
        elif content := self._files.get(host + path):
            kind = {b"<": "text/html", b"{": "application/json"}.get(content[:1], "application/octet-stream")
            handler.reply(content, headers={"Content-Type": kind, "Cache-Control": "max-age=600"})
        else:
            handler.reply(*((b"noted\n", 200) if path == "/notes" else (b"{}", 404)))

    def _stream(self, make_events, handler):
        """The reply goes on only once the client has shown its first piece, so a buffer would stall it."""
        handler.start(headers={"Content-Type": "text/event-stream"})
        for event in make_events():
            handler.chunk(event.encode())
            if REPLY_PIECES[0] in event and not self._first_piece_shown.acquire(timeout=60):
                raise TimeoutError
        handler.chunk(b"")


def _anthropic_events():
    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    usage = {"input_tokens": 1, "output_tokens": 1}
    yield event("message_start", message={"id": "m", "role": "assistant", "content": [], "usage": usage})
    yield event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for text in REPLY_PIECES:
        yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})
    yield event("content_block_stop", index=0)
    yield event("message_stop")


def _openai_events():
    for text in REPLY_PIECES:
        yield f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': text}}]})}\n\n"
    yield "data: [DONE]\n\n"


_MODEL_STREAMS = {"/v1/messages": _anthropic_events, "/v1/chat/completions": _openai_events}


def _git_backend(root, handler):
    path, _, query = handler.path.partition("?")
    variables = {
        "PATH": os.environ["PATH"],
        "GIT_PROJECT_ROOT": str(root),
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROTOCOL": handler.headers.get("Git-Protocol", ""),
        "REMOTE_USER": "dev",
        "REQUEST_METHOD": handler.command,
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "CONTENT_TYPE": handler.headers.get("Content-Type", ""),
        "HTTP_CONTENT_ENCODING": handler.headers.get("Content-Encoding", ""),
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["git", "http-backend"], env=variables, **pipes) as backend:
        with backend.stdin:
            backend.stdin.write(handler.received.body)
        lines = iter(backend.stdout.readline, b"\r\n")
        handler.start(headers=(line.decode().strip().split(": ", 1) for line in lines))
        while chunk := backend.stdout.read1(1 << 18):
            handler.chunk(chunk)
        handler.chunk(b"")


def _python_index():
    archive, info = io.BytesIO(), "greeting-1.0.dist-info"
    with zipfile.ZipFile(archive, "w") as wheel:
        wheel.writestr("greeting.py", "print('hello')\nmain = lambda: None\n")
        wheel.writestr(f"{info}/entry_points.txt", "[console_scripts]\ngreet = greeting:main\n")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    name = "greeting-1.0-py3-none-any.whl"
    return {
        "pypi.org/simple/greeting/": f'<a href="https://files.pythonhosted.org/{name}">{name}</a>'.encode(),
        f"files.pythonhosted.org/{name}": archive.getvalue(),
    }


def _npm_registry():
    manifest = {"name": "@team/greeting", "version": "1.0.0"}
    tarball = _tarball("package", {"package.json": json.dumps(manifest), "index.js": "console.log('hello')"})
    place = "registry.npmjs.org/@team/greeting/-/greeting-1.0.0.tgz"
    release = manifest | {
        "dist": {"tarball": f"https://{place}", "shasum": hashlib.sha1(tarball).hexdigest()}
    }
    listing = {"name": manifest["name"], "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    return {
        "registry.npmjs.org/@team%2fgreeting": json.dumps(listing).encode(),
        "registry.npmjs.org/-/npm/v1/security/advisories/bulk": b"{}",
        place: tarball,
    }


def _crates():
    sources = {
        "Cargo.toml": '[package]\nname = "greeting"\nversion = "1.0.0"\n',
        "src/lib.rs": 'pub const TEXT: &str = "hello";\n',
    }
    crate = _tarball("greeting-1.0.0", sources)
    digest = hashlib.sha256(crate).hexdigest()
    release = {"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": digest}
    return {
        "index.crates.io/config.json": b'{"dl": "https://static.crates.io/crates"}',
        "index.crates.io/gr/ee/greeting": json.dumps(release).encode(),
        "static.crates.io/crates/greeting/1.0.0/download": crate,
    }


def _tarball(top, files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()
