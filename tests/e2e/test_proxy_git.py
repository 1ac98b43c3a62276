"""git over smart HTTPS, whose uploads are chunked, compressed and large."""

import os
import random
import subprocess

from tests.support import secrets
from tests.support.origin import Origin
from tests.support.proxy import Proxy, write_policy

ENDPOINTS = ("info/refs", "git-upload-pack", "git-receive-pack")


def backend(root):
    def serve(handler):
        path, _, query = handler.path.partition("?")
        cgi = {
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": handler.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": handler.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": handler.headers.get("Content-Encoding", ""),
        }
        command = ["git", "http-backend"]
        output = subprocess.check_output(command, input=handler.received.body, env=os.environ | cgi)
        head, _, body = output.partition(b"\r\n\r\n")
        handler.reply(body, headers=(line.split(": ", 1) for line in head.decode().splitlines()))

    return {f"/r.git/{endpoint}": serve for endpoint in ENDPOINTS}


def test_a_large_push_and_clone_work_and_a_pushed_key_is_stopped(tmp_path):
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", tmp_path / "r.git"], check=True)
    work, content = tmp_path / "work", random.Random(0).randbytes(30_000_000)
    with (
        Origin(tls=True, routes=backend(tmp_path)) as origin,
        Proxy(write_policy(tmp_path, allowed_domains=[origin.authority])) as proxy,
    ):
        settings = ["user.name=A", "user.email=a@example.com", "core.compression=1"]
        environment = os.environ | {"https_proxy": proxy.url, "GIT_SSL_CAINFO": str(proxy.ca)}

        def git(*arguments, folder=work):
            command = ["git", *(word for each in settings for word in ("-c", each)), *arguments]
            return subprocess.run(command, cwd=folder, env=environment, capture_output=True).returncode

        def push(name, data):
            (work / name).write_bytes(data)
            assert git("add", name) == git("commit", "-m", name) == 0
            return git("push", "origin", "HEAD:main")

        assert git("clone", origin.url("/r.git"), "work", folder=tmp_path) == 0
        assert push("random.bin", content) == 0
        # As a change to the earlier version, the key would be sent without its prefix.
        lines = "".join(f"option_{number} = {number}\n" for number in range(200))
        assert push("settings.py", f'{lines}example = "ghp_..."\n'.encode()) == 0
        assert push("settings.py", f'{lines}example = "{secrets.github_token()}"\n'.encode()) != 0
        assert git("clone", origin.url("/r.git"), "again", folder=tmp_path) == 0
    assert (tmp_path / "again" / "settings.py").read_text().endswith('"ghp_..."\n')
    assert (tmp_path / "again" / "random.bin").read_bytes() == content
