import pytest

from tests.support.policy import Rules, git, write


def test_the_network_is_closed_by_default(tmp_path):
    rules = Rules(
        tmp_path, "version: 1\nnetwork_policy:\n  allowed_domains: [a.test]\n  model_hosts: [m.test]"
    )
    assert rules.allows("POST", "https://a.test/")
    denial = rules.http("GET", "https://m.test:8443/")
    assert (denial.verdict, denial.rule, denial.origin.line) == ("deny", "network_policy.allowed_domains", 3)
    assert 'add "m.test:8443"' in denial.hint
    assert not rules.allows("POST", "https://m.test/")
    assert not rules.allows("POST", "https://api.anthropic.com/")


def test_deny_wins_on_every_port_unless_a_rule_outranks_it(tmp_path):
    rules = Rules(
        tmp_path,
        """
        network_policy:
          allowed_domains: ["*.a.test", "x.a.test:8080"]
          denied_domains: [x.a.test]
        policies:
          - {name: equal, match: {host: x.a.test, path: /equal}, action: allow}
          - {name: higher, match: {host: x.a.test, method: get, path: /docs/**}, action: allow, priority: 1}
        """,
    )
    assert not rules.allows("GET", "http://x.a.test:8080/")
    assert not rules.allows("GET", "https://x.a.test/equal")
    assert not rules.allows("POST", "https://x.a.test/docs/a")
    decision = rules.http("GET", "https://x.a.test/docs/a")
    assert (decision.verdict, decision.rule) == ("allow", "higher")
    assert set(decision.matched) == {
        "higher",
        "network_policy.denied_domains",
        "network_policy.allowed_domains",
    }
    assert rules.allows("CONNECT", "https://x.a.test")


def test_a_rule_denies_one_request_and_leaves_the_host_open(tmp_path):
    rules = Rules(
        tmp_path,
        """
        network_policy: {allowed_domains: [a.test]}
        policies:
          - name: no-merges
            match: {kind: http, host: a.test, method: [PUT], path: "/pulls/*/merge"}
            action: deny
            message: Merges are for people.
        """,
    )
    denial = rules.http("PUT", "https://a.test/pulls/7/merge")
    assert (denial.rule, denial.reason, denial.origin.line) == ("no-merges", "Merges are for people.", 3)
    assert rules.allows("GET", "https://a.test/pulls/7/merge")
    assert rules.allows("CONNECT", "https://a.test")


@pytest.mark.parametrize(
    ("method", "path", "fields", "expected"),
    [
        ("GET", "/x", {}, True),
        ("HEAD", "/x", {}, True),
        ("GET", "/x", {"has_body": True}, False),
        ("DELETE", "/x", {}, False),
        ("POST", "/x", {}, False),
        ("POST", "/r.git/git-upload-pack", {}, True),
        ("POST", "/upload;/git-upload-pack", {}, False),
        ("POST", "/-/npm/v1/security/advisories/bulk", {}, True),
        ("GET", "/r.git/info/refs", {"git_service": "git-receive-pack"}, False),
        ("POST", "/r.git/git-receive-pack", {}, False),
    ],
)
def test_read_only_domains_take_downloads_only(tmp_path, method, path, fields, expected):
    rules = Rules(tmp_path, 'network_policy: {allowed_domains: ["*"], read_only_domains: [r.test]}')
    assert rules.allows(method, f"https://r.test{path}", **fields) is expected


def test_a_file_can_reopen_what_its_pack_made_read_only(tmp_path):
    rules = Rules(tmp_path, "extends: coding-agent\nnetwork_policy: {allowed_domains: [api.github.com]}")
    assert rules.allows("POST", "https://api.github.com/gists")
    assert not rules.allows("POST", "https://pypi.org/legacy/")
    assert rules.http("GET", "https://other.test/").origin.file == str(rules.file)


def test_a_file_can_make_read_only_what_its_pack_opened(tmp_path):
    rules = Rules(tmp_path, "extends: coding-agent\nnetwork_policy: {read_only_domains: [api.openai.com]}")
    assert not rules.allows("POST", "https://api.openai.com/v1/files")


def test_lists_add_up_and_methods_replace(tmp_path):
    write(
        tmp_path / "base/a.yaml",
        "mode: audit\nnetwork_policy: {allowed_domains: [a.test], methods: [GET, PUT]}",
    )
    rules = Rules(
        tmp_path,
        "extends: [base/a.yaml]\nmode: enforce\nnetwork_policy: {allowed_domains: [b.test], methods: [GET]}",
    )
    assert rules.allows("GET", "https://a.test/")
    assert rules.allows("GET", "https://b.test/")
    denial = rules.http("PUT", "https://a.test/")
    assert (denial.blocks, denial.rule) == (True, "network_policy.methods")


@pytest.mark.parametrize(
    ("entries", "address", "expected"),
    [
        ('"*"', "93.184.216.34", True),
        ('"*"', "10.0.0.5", False),
        ('"*"', "127.0.0.1", False),
        ('"*"', "::ffff:10.0.0.5", False),
        ('"*", 10.0.0.0/8', "10.0.0.5", True),
        ('"*.a.test"', "10.0.0.5", True),
        ("x.a.test", "169.254.169.254", False),
        ("x.a.test, 169.254.0.0/16", "169.254.169.254", False),
        ("x.a.test, 169.254.169.254", "169.254.169.254", True),
        ("x.a.test", "10.9.0.1", False),
    ],
)
def test_the_address_behind_a_name_is_judged_too(tmp_path, entries, address, expected):
    rules = Rules(
        tmp_path, f"network_policy: {{allowed_domains: [{entries}], denied_domains: [10.9.0.0/16]}}"
    )
    assert rules.allows("GET", "https://x.a.test/", address=address) is expected


def test_only_tunnels_pass_unread(tmp_path):
    rules = Rules(tmp_path, 'network_policy: {allowed_domains: ["a.test:22"], tunnels: ["b.test:22"]}')
    assert rules.allows("CONNECT", "tcp://b.test:22")
    denial = rules.http("CONNECT", "tcp://a.test:22")
    assert denial.blocks
    assert "https://" in denial.hint


@pytest.mark.parametrize(
    "url",
    [
        "git@github.com:team/app.git",
        "https://name:word@github.com/team/app",
        "ssh://git@github.com:22/team/app.git",
    ],
)
def test_pushes_go_only_to_the_remotes_at_the_start(tmp_path, url):
    git(tmp_path, "init", "project")
    git(tmp_path / "project", "remote", "add", "origin", url)
    rules = Rules(tmp_path, "extends: [coding-agent]")
    git(rules.root, "remote", "add", "later", "https://github.com/stranger/app.git")
    assert rules.allows("POST", "https://github.com/team/app.git/git-receive-pack")
    assert rules.allows("GET", "https://github.com/team/app/info/refs", git_service="git-receive-pack")
    assert not rules.allows("POST", "https://github.com/team/app/issues")
    assert "remotes" in rules.http("POST", "https://github.com/stranger/app.git/git-receive-pack").reason


def test_audit_mode_keeps_the_verdict_and_enforces_nothing(tmp_path):
    for rules in (Rules(tmp_path, "mode: audit"), Rules(tmp_path, "mode: enforce", audit=True)):
        decision = rules.http("GET", "https://a.test/")
        assert (decision.verdict, decision.enforced, decision.blocks) == ("deny", False, False)
