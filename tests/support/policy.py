"""Policies written in a test, and questions to put to them."""

import os
import subprocess
import textwrap
from urllib.parse import urlsplit

from egressguard.model import Category, FileAction, Finding, HttpAction, Inspection, Operation
from egressguard.policy import decide, load_policy
from egressguard.policy.hosts import normalise_host


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def finding(kind="CREDIT_CARD", digest="0", category=Category.FINANCIAL, place="body", **fields):
    return Finding(kind, category, 0, 1, digest, place, **fields)


class Rules:
    def __init__(self, folder, text, **options):
        self.root = folder / "project"
        self.root.mkdir(exist_ok=True)
        self.file = write(folder / "policy.yaml", text)
        self.policy = load_policy(self.file, self.root, **options)

    def http(self, method, url, *findings, unread=(), **fields):
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        fields.setdefault("has_body", method in ("POST", "PUT"))
        if findings or unread:
            fields["content"] = Inspection(findings, unread)
        action = HttpAction(
            method, parts.scheme, normalise_host(parts.hostname), port, parts.path or "/", **fields
        )
        return decide(self.policy, action)

    def file_access(self, operation, path, to="", **fields):
        root = self.policy.workspace.seen
        action = FileAction(
            Operation(operation), os.path.join(root, path), to and os.path.join(root, to), **fields
        )
        return decide(self.policy, action)

    def allows(self, *question, **fields):
        ask = self.http if question[0].isupper() else self.file_access
        return ask(*question, **fields).verdict == "allow"
