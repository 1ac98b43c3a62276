"""Formatters, moves between file systems, Python's cache and installed packages."""

import json
import sys
import textwrap

import pytest

from tests.support import secrets
from tests.support.command import events
from tests.support.mount import git, shell
from tests.support.waiting import eventually

LAYOUTS = {
    "crlf": lambda pem: pem.replace("\n", "\r\n").encode(),
    "yaml": lambda pem: f"key: |\n{textwrap.indent(pem, '  ')}".encode(),
    "json": lambda pem: json.dumps({"key": pem}).encode(),
    "utf16": lambda pem: pem.encode("utf-16"),
    "comment": lambda pem: textwrap.indent(pem, "# ").encode(),
    "literals": lambda pem: " +\n".join(map(json.dumps, pem.splitlines(keepends=True))).encode(),
}


@pytest.fixture
def pem():
    return secrets.private_key() + "\n"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_key_that_is_laid_out_anew_stays_real_and_masked(overlay, pem):
    for name in LAYOUTS:
        put(overlay.real / name, pem)
    for number, (name, lay_out) in enumerate(LAYOUTS.items()):
        edited = lay_out((overlay.seen / name).read_text())
        draft = overlay.seen / (name if number % 2 else "draft")
        draft.write_bytes(edited)
        draft.rename(overlay.seen / name)
    for _ in range(2):
        for name, lay_out in LAYOUTS.items():
            assert (overlay.real / name).read_bytes() == lay_out(pem), name
            shown = (overlay.seen / name).read_bytes()
            assert pem.splitlines()[2][:12].encode() not in shown.replace(b"\0", b""), name
            (overlay.seen / name).write_bytes(shown)
        overlay.restart()


def test_a_file_that_is_converted_from_utf16_keeps_its_value(overlay, key):
    (overlay.real / ".env").write_text(f"TOKEN={key}\n", "utf-16")
    shown = shell(overlay.seen, "iconv -f utf-16 -t utf-8 .env > draft; mv draft .env; cat .env").stdout
    assert key[4:12] not in shown
    assert (overlay.real / ".env").read_text() == f"TOKEN={key}\n"


def test_a_committed_key_is_not_masked_in_a_checkout_with_other_line_ends(overlay, pem):
    put(overlay.real / "test.pem", pem)
    put(overlay.real / ".gitattributes", "*.pem eol=crlf\n")
    for command in ("init", "add .", "commit -m Start", "rm test.pem", "checkout HEAD test.pem"):
        git(overlay.real, *command.split())
    assert (overlay.seen / "test.pem").read_bytes() == LAYOUTS["crlf"](pem)
    assert git(overlay.seen, "status", "--short").stdout == ""


def test_a_fixture_that_was_moved_and_edited_can_be_committed(overlay, key):
    put(overlay.real / "old", f"TOKEN={key}\n")
    for command in ("init", "add .", "commit -m Start", "mv old new"):
        git(overlay.real, *command.split())
    shell(overlay.real, "echo more >> new")
    git(overlay.seen, "commit", "-am", "Move it")
    assert git(overlay.real, "show", "HEAD:new").stdout == f"TOKEN={key}\nmore\n"


@pytest.mark.parametrize(
    "move", ["mv old {away}/x; mv {away}/x new", "cp -r old new; rm -r old", "cp -r old new; rm old/.env"]
)
def test_a_move_by_copy_and_deletion_keeps_the_real_value(overlay, key, tmp_path, move):
    put(overlay.real / "old/.env", f"TOKEN={key}\n")
    script = f"cp old/.env example; {move.format(away=tmp_path)}; cat new/.env"
    assert key[4:12] not in shell(overlay.seen, script).stdout
    assert (overlay.real / "new/.env").read_text() == f"TOKEN={key}\n"
    assert key[4:12] not in (overlay.real / "example").read_text()


def test_a_copy_under_the_same_name_is_no_move_while_the_original_stands(overlay, key):
    put(overlay.real / ".env", f"TOKEN={key}\n")
    shell(overlay.seen, "mkdir a; cp .env saved; rm .env; cp saved .env; cp .env a; sed -i s/T/t/ .env")
    assert key in (overlay.real / ".env").read_text()
    assert key[4:12] not in (overlay.real / "a/.env").read_text()


@pytest.mark.parametrize("compiled_on", ["real", "seen"])
def test_bytecode_is_real_on_the_host_and_masked_inside(overlay, compiled_on):
    put(overlay.real / "settings.py", f'KEY = "{(key := secrets.anthropic_key())}"\n')
    show = f"{sys.executable} -E -c 'import settings; print(settings.KEY)'"
    shell(getattr(overlay, compiled_on), show)
    eventually(lambda: list(overlay.seen.glob("__pycache__/*.pyc")))
    assert shell(overlay.real, show).stdout.strip() == key
    shown = shell(overlay.seen, show).stdout.strip()
    assert shown != key
    assert shown in (overlay.seen / "settings.py").read_text()


def test_keys_that_installed_packages_ship_are_not_masked(overlay, pem):
    shipped = [
        "node_modules/tls/test/key.pem",
        "web/node_modules/.pnpm/tls@1.0.0/node_modules/tls/key.pem",
        ".venv/lib/python3.13/site-packages/server/test/test.key",
    ]
    for name in shipped:
        put(overlay.real / name, pem)
    assert [(overlay.seen / name).read_text() for name in shipped] == [pem] * len(shipped)
    assert {event["verdict"] for event in events()} <= {"allow"}
    for name in ("node_modules/.cache/bundle/main.js", "node_modules/tls/.env", "node_modules/key.pem"):
        put(overlay.real / name, pem)
        eventually((overlay.seen / name).exists)
        assert (overlay.seen / name).read_text() != pem


def test_a_secret_that_is_moved_among_packages_stays_masked(overlay, key):
    for name in ("a", "b", "c/key", "d/e/key", "f", "node_modules/p/.env"):
        put(overlay.real / name, f"TOKEN={key}\n")
    moves = """
        mv a node_modules/p; ln b node_modules/p; rm b; mv c node_modules; mv d site-packages
        mv node_modules/p/.env node_modules/p/env; mkdir __pycache__; mv f __pycache__/f.x.pyc
    """
    shell(overlay.seen, moves)
    for _ in range(2):
        shown = shell(overlay.seen, "grep -r TOKEN .").stdout
        assert shown.count("TOKEN=") == 6
        assert key[4:12] not in shown
        overlay.restart()
