import itertools
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from egressguard.policy.paths import PathList, PathPattern, UrlPattern, Workspace, links_on_the_way
from tests.support.policy import git

PLACE = Workspace("/srv/real", "/code/app")


def matches(globs, path, is_dir=False):
    patterns = PathList([(PathPattern.parse(glob, PLACE), None) for glob in globs], lambda _: [])
    return patterns.match(path, is_dir) is not None


@pytest.mark.parametrize(
    ("glob", "path", "expected"),
    [
        ("*.p12", "/code/app/a/b/key.p12", True),
        ("*.p12", "/elsewhere/key.p12", False),
        ("*.p12", "/code/app/new\nline.p12", True),
        ("*.p12", "/code/app/key.p12\n", False),
        ("./.env", "/code/app/sub/.env", False),
        ("path:keys/**", "/code/app/keys/a/b", True),
        ("keys/**", "/code/app/sub/keys/a", False),
        ("/workspace/keys/**", "/code/app/keys/a", True),
        ("/srv/real/keys/**", "/code/app/keys/a", True),
        ("/workspaces/keys/**", "/code/app/keys/a", False),
        ("../other/**", "/code/other/a", True),
        ("/etc/**", "/etc/passwd", True),
        ("/**", "/etc/passwd", True),
        ("**", "/code/apple", False),
        (r"what\?", "/code/app/whats", False),
        ("[!a]x", "/code/app/bx", True),
    ],
)
def test_matching(glob, path, expected):
    assert matches([glob], path) is expected


def test_home_is_a_real_path(monkeypatch):
    monkeypatch.setenv("HOME", "/home/a[1]")
    assert matches(["~/data/**"], "/home/a[1]/data/x")


def test_the_last_match_decides():
    globs = ["keys/**", "!keys/*.pub", "keys/root.pub"]
    assert [matches(globs, f"/code/app/keys/{name}") for name in ("a", "a.pub", "root.pub")] == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(
    "glob",
    ["", "keys\\private", "keys\\**", "*.{pem,key}", "$HOME/x", "a[", "[z-a]", "*/../x", "~nobody-here/x"],
)
def test_mistakes_are_errors(glob):
    with pytest.raises(ValueError, match=r"\w"):
        PathPattern.parse(glob, PLACE)


FILES = [
    "/".join([*folders, name])
    for depth in range(3)
    for folders in itertools.product(["a", "ab"], repeat=depth)
    for name in ("b", "a.x")
]
segments = st.sampled_from(["a", "b", "ab", "*", "**", "a*", "*.x", "?", "[ab]", "[!a]*", "a?"])


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(segments, min_size=1, max_size=3), st.booleans())
def test_globs_mean_what_they_mean_to_git(tmp_path, parts, folders_only):
    if not (tmp_path / ".git").exists():
        git(tmp_path, "init")
    # Git wants one more folder for these; as a rule they cover all that is below, which is the safe reading.
    glob = "/".join(parts) + "/" * (folders_only and parts[-1] != "**")
    (tmp_path / ".gitignore").write_text(glob)
    answer = subprocess.run(["git", "check-ignore", *FILES], cwd=tmp_path, capture_output=True, text=True)
    assert [name for name in FILES if matches([glob], f"/code/app/{name}")] == answer.stdout.split()


@pytest.mark.parametrize(
    "path",
    [
        "/admin/x",
        "/ADMIN/x",
        "//admin/x/",
        "/%61dmin/x",
        "/open/../admin/x",
        "/open/%2e%2e/admin/x",
        "/admin%2fx",
        "/admin;v=1/x",
        "/open/..\\admin/x",
    ],
)
def test_no_spelling_of_a_url_gets_past_a_rule(path):
    assert UrlPattern("/admin/**").may_match(path)
    assert not UrlPattern("/open/**").surely_matches(path)


def test_url_globs_cover_the_whole_path():
    pattern = UrlPattern("/repos/*/*/pulls/*/merge")
    assert pattern.surely_matches("/repos/a/b/pulls/1/merge")
    assert not pattern.may_match("/repos/a/b/pulls/1/merge/more")
    assert not pattern.may_match("/repos/a/pulls/1/merge")
    assert UrlPattern("/projects/group%2f*/issues").surely_matches("/projects/group%2Fname/issues")
    assert UrlPattern("/**").surely_matches("/")


def test_links_on_the_way_follows_chains_and_survives_loops(tmp_path):
    (tmp_path / "real").mkdir()
    for name, target in (("first", "second"), ("second", "real"), ("loop", "loop")):
        (tmp_path / name).symlink_to(target)
    assert links_on_the_way(tmp_path / "first" / "file") == [f"{tmp_path}/first", f"{tmp_path}/second"]
    assert links_on_the_way(tmp_path / "loop") == [f"{tmp_path}/loop"]
