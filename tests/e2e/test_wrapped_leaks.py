"""Clients that pack what they send: a key is stopped and its file named, and the clean twin arrives."""

import base64
import io
import json
import os
import random
import subprocess
import tarfile

from tests.detect.samples import commit, git, zipped
from tests.e2e.test_proxy_git import backend
from tests.support import secrets
from tests.support.origin import Origin
from tests.support.proxy import Proxy, denial, write_policy


def denied_reasons(proxy):
    return [event["reason"] for event in proxy.events() if event["verdict"] == "deny"]


def test_git_push(tmp_path, monkeypatch):
    remote, work = tmp_path / "r.git", tmp_path / "work"
    git(tmp_path, "init", "--bare", "-b", "main", remote)
    git(tmp_path, "init", "-b", "main", work)
    source = b"".join(b"option_%d = %d\n" % (number, number) for number in range(300))
    with (
        Origin(tls=True, routes=backend(tmp_path)) as origin,
        Proxy(write_policy(tmp_path, allowed_domains=[origin.authority])) as proxy,
    ):
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("GIT_SSL_CAINFO", str(proxy.ca))

        def push(files):
            commit(work, files)
            return subprocess.run(
                ["git", "push", origin.url("/r.git"), "main"], cwd=work, capture_output=True
            )

        assert push({"app/settings.py": source}).returncode == 0
        assert push({"app/settings.py": source + b"debug = 1\n"}).returncode == 0
        assert push({"app/settings.py": source + f'key = "{secrets.anthropic_key()}"\n'.encode()}).returncode
        # Taking the key out in a later commit does not take it out of the push.
        assert push({"app/settings.py": source}).returncode
        reasons = denied_reasons(proxy)
    assert len(reasons) == 2
    assert all("ANTHROPIC_API_KEY in body (app/settings.py)" in reason for reason in reasons)
    assert git(remote, "rev-list", "--all", "--count") == b"2\n"


def test_npm_publish(tmp_path):
    package = tmp_path / "package"
    (package / "lib").mkdir(parents=True)
    (package / "package.json").write_text(json.dumps({"name": "demo", "version": "1.0.0"}))
    (package / "assets.bin").write_bytes(random.Random(0).randbytes(3_000_000))
    with (
        Origin(tls=True, routes={"/demo": lambda handler: handler.reply(b"{}")}) as origin,
        Proxy(write_policy(tmp_path, allowed_domains=[origin.authority])) as proxy,
    ):
        settings = [f"registry={origin.url('/')}", f"https-proxy={proxy.url}", f"cafile={proxy.ca}"]
        settings += [f"//{origin.authority}/:_authToken={secrets.chars(32)}", "update-notifier=false"]
        (tmp_path / "npmrc").write_text("\n".join(settings))
        inherited = {name: value for name, value in os.environ.items() if not name.lower().startswith("npm_")}

        def publish(key):
            (package / "lib" / "client.js").write_text(f"export const token = '{key}';\n")
            command = ["npm", "publish", "--userconfig", tmp_path / "npmrc"]
            return subprocess.run(command, cwd=package, env=inherited, capture_output=True, text=True)

        def uploads():
            return [json.loads(each.body) for each in origin.requests if each.method == "PUT"]

        assert publish(secrets.github_token()).returncode != 0
        assert uploads() == []
        clean = publish("none")
        assert clean.returncode == 0, clean.stderr
        (reason,) = denied_reasons(proxy)
    assert "GITHUB_TOKEN in body (package/lib/client.js)" in reason
    (attachment,) = uploads()[0]["_attachments"].values()
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(attachment["data"]))) as archive:
        assert b"'none'" in archive.extractfile("package/lib/client.js").read()


def test_a_form_upload_of_a_spreadsheet_and_of_an_encrypted_archive(tmp_path):
    def sheet(value):
        return {
            "file": ("q3.xlsx", zipped({"xl/worksheets/sheet1.xml": f"<row><c><v>{value}</v></c></row>"}))
        }

    sealed = bytearray(zipped({"pay.csv": "x" * 50}))
    sealed[6] |= 1
    with Origin() as origin, Proxy(write_policy(tmp_path, allowed_domains=[origin.authority])) as proxy:
        stopped = proxy.request("POST", origin.url("/up"), files=sheet(secrets.card()))
        assert "q3.xlsx/xl/worksheets/sheet1.xml" in denial(stopped)["message"]
        unread = denial(proxy.request("POST", origin.url("/up"), files={"file": ("a.zip", bytes(sealed))}))
        assert unread["rule"].endswith("uninspectable")
        assert "a.zip: pay.csv: it is encrypted" in unread["message"]
        assert origin.requests == []
        assert proxy.request("POST", origin.url("/up"), files=sheet(42)).ok
        assert len(origin.requests) == 1
