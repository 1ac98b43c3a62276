from pathlib import Path

import pytest

from egressguard.model import Category, Inspection
from tests.support.policy import Rules, finding

POLICY = """
file_policy:
  deny: ["*.p12", {path: "keys/**"}]
  read_only: ["migrations/**"]
  append_only: ["logs/**"]
"""
OPERATIONS = ("read", "append", "create", "write", "delete")


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("src/a.py", OPERATIONS),
        ("a/b.p12", ()),
        ("keys/a", ()),
        ("migrations/1.sql", ("read",)),
        ("logs/a.log", ("read", "append", "create")),
        ("../outside", ()),
        (".git/hooks/pre-commit", ("read",)),
        ("sub/.git/modules/m/hooks/post-checkout", ("read",)),
        (".git/hooks/pre-commit.sample", OPERATIONS),
        (".git/refs/heads/hooks/fix", OPERATIONS),
        ("src/hooks/use_thing.js", OPERATIONS),
    ],
)
def test_what_each_list_allows(tmp_path, path, allowed):
    rules = Rules(tmp_path, POLICY)
    path = str((rules.root / path).resolve())
    assert tuple(operation for operation in OPERATIONS if rules.allows(operation, path)) == allowed


def test_the_hooks_folder_can_be_made_but_not_as_a_link(tmp_path):
    rules = Rules(tmp_path, "")
    assert rules.allows("create", ".git/hooks", is_dir=True)
    assert not rules.allows("create", ".git/hooks")


@pytest.mark.parametrize(
    ("operation", "source", "target", "expected"),
    [
        ("rename", "a", "b", True),
        ("rename", "a.p12", "a.txt", False),
        ("rename", "logs/a", "logs/b", False),
        ("rename", "a", "migrations/a", False),
        ("link", "logs/a", "a", False),
        ("link", "a", "logs/a", False),
        ("link", "migrations/a", "a", False),
        ("carry", "old/a.p12", "new/a.p12", True),
        ("carry", "keys/a", "new/a", False),
        ("carry", "copy/hooks/pre-push", ".git/hooks/pre-push", False),
        ("carry", "old/.git/hooks/pre-push", "new/.git/hooks/pre-push", True),
    ],
)
def test_no_new_name_sheds_a_rule(tmp_path, operation, source, target, expected):
    assert Rules(tmp_path, POLICY).allows(operation, source, target) is expected


@pytest.mark.parametrize("name", ["a[1]*.p12", "sub/a.p12", "keys/a b"])
def test_the_hint_is_a_change_that_works(tmp_path, name):
    entry = Rules(tmp_path, POLICY).file_access("read", name).hint.split('"')[1]
    mended = Rules(tmp_path, f'file_policy: {{deny: ["*.p12", "keys/**", "{entry}"]}}')
    assert mended.allows("read", name)
    assert not mended.allows("read", "other.p12")


def test_allow_replaces_the_open_workspace(tmp_path):
    rules = Rules(tmp_path, 'file_policy: {allow: ["src/**", "~/data/**"], read_only: ["~/other/**"]}')
    assert rules.allows("write", "src/a")
    assert rules.allows("read", str(Path.home() / "data/a"))
    assert not rules.allows("read", "a")
    assert not rules.allows("read", str(Path.home() / "other/a"))


def test_a_link_extends_a_denial_but_never_an_opening(tmp_path):
    (tmp_path / "project/real").mkdir(parents=True)
    (tmp_path / "project/keys").symlink_to("real")
    (tmp_path / "project/data").symlink_to(tmp_path)
    rules = Rules(tmp_path, 'file_policy: {allow: ["**", "data/**"], deny: ["keys/**"]}')
    assert not rules.allows("read", "real/a")
    assert not rules.allows("read", str(tmp_path / "a"))


def test_a_bare_name_is_followed_through_a_link_at_the_root(tmp_path):
    (tmp_path / "project/vault").mkdir(parents=True)
    (tmp_path / "project/secrets").symlink_to("vault")
    (tmp_path / "project/.env").symlink_to("config/prod.txt")
    rules = Rules(tmp_path, 'file_policy: {deny: [".env", "secrets/"]}')
    assert [rules.allows("read", name) for name in ("vault/a", "config/prod.txt", "config/other")] == [
        False,
        False,
        True,
    ]


def test_a_lone_tilde_is_the_home_folder(tmp_path):
    assert not Rules(tmp_path, 'file_policy: {allow: ["/**"], deny: [~]}').allows(
        "read", str(Path.home() / "a")
    )


def test_a_rule_with_priority_is_an_exception(tmp_path):
    rule = "{name: husky, match: {kind: file, path: .git/hooks/pre-commit}, action: allow, priority: 1}"
    rules = Rules(
        tmp_path, f"policies: [{rule}, {{name: b, match: {{operation: write, path: b}}, action: deny}}]"
    )
    assert rules.allows("write", ".git/hooks/pre-commit")
    assert not rules.allows("write", ".git/hooks/pre-push")
    assert (rules.allows("read", "b"), rules.allows("write", "b")) == (True, False)


@pytest.mark.parametrize(
    ("settings", "read", "write"),
    [
        ("", "redact", "allow"),
        ("on_read: deny, on_write: deny", "deny", "deny"),
        ("on_read: allow", "allow", "allow"),
        ("enabled: no", "allow", "allow"),
    ],
)
def test_secrets_in_files(tmp_path, settings, read, write):
    rules = Rules(tmp_path, f"file_policy: {{sensitive_detection: {{{settings}}}}}")
    content = Inspection((finding("KEY", category=Category.CREDENTIAL, place="file"),))
    assert [
        rules.file_access(operation, ".env", content=content).verdict for operation in ("read", "write")
    ] == [read, write]


def test_the_guards_own_files_are_beyond_every_policy(tmp_path, monkeypatch):
    monkeypatch.setenv("EGRESSGUARD_HOME", str(tmp_path / "project/var/state"))
    rule = '{name: all, match: {kind: file, path: "/**"}, action: allow, priority: 99}'
    rules = Rules(tmp_path, f"mode: audit\npolicies: [{rule}]", seen_as=Path("/app"))
    assert rules.file_access("read", "var/state/keys/ca.key").blocks
    assert rules.file_access("rename", "var", "elsewhere", is_dir=True).blocks
    assert rules.file_access("write", str(rules.file)).blocks
    assert rules.file_access("create", str(Path.home() / ".config/egressguard/egressguard.yaml")).blocks
    assert rules.file_access("write", pytest.__file__).blocks
    assert rules.allows("read", str(rules.file))
    assert rules.allows("write", "var/state.txt")
