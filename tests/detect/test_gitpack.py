import pytest

from tests.detect.samples import commit, git, zipped
from tests.support import secrets

SOURCE = b"".join(
    b"line %d of a file that is long enough to be worth a delta\n" % number for number in range(200)
)


@pytest.fixture
def repository(tmp_path):
    git(tmp_path, "init")
    commit(
        tmp_path,
        {"src/app.py": SOURCE, "README": b"hello"},
        f"Start\n\nSigned-off-by: Dev <{secrets.email()}>",
    )
    return tmp_path


def push(repository, *options, revisions=b"HEAD\n"):
    command = b"%b %b refs/heads/main\0 report-status" % (b"0" * 40, b"1" * 40)
    pack = git(repository, "pack-objects", "--revs", "--stdout", *options, stdin=revisions)
    return b"%04x%b0000%b" % (len(command) + 4, command, pack)


def summary(inspection):
    assert not inspection.uninspectable
    return [(each.type, each.inside) for each in inspection.findings]


def test_authors_are_no_findings(scanner, repository):
    git(repository, "tag", "-a", "v1", "-m", "One")
    assert summary(scanner.scan(push(repository, "--include-tag"))) == []


def test_a_new_file_is_named_by_its_path(scanner, repository):
    commit(repository, {"deploy/prod/keys.zip": zipped({".env": secrets.github_token()})})
    assert summary(scanner.scan(push(repository))) == [("GITHUB_TOKEN", "deploy/prod/keys.zip/.env")]


def test_a_commit_message_is_read(scanner, repository):
    commit(repository, {"README": b"bye"}, f"Use {secrets.github_token()}")
    head = git(repository, "rev-parse", "HEAD").decode()
    assert summary(scanner.scan(push(repository))) == [("GITHUB_TOKEN", f"commit {head[:12]}")]


@pytest.mark.parametrize("options", [(), ("--delta-base-offset",)])
def test_a_delta_is_joined_with_its_base(scanner, repository, options):
    key = secrets.anthropic_key().encode()
    commit(repository, {"src/app.py": SOURCE + b"KEY = '" + key + b"'\n"})
    # The larger version becomes the base, so the key's prefix is copied and only its rest is inserted.
    commit(repository, {"src/app.py": SOURCE + b"KEY = 'sk-ant-api03-...'\n" + b"# more text\n" * 40})
    assert summary(scanner.scan(push(repository, *options))) == [("ANTHROPIC_API_KEY", "src/app.py")]


def test_a_thin_delta_is_read_for_what_it_inserts(scanner, repository):
    base = git(repository, "rev-parse", "HEAD:src/app.py").decode()
    commit(repository, {"src/app.py": SOURCE + secrets.private_key().encode()})
    inspection = scanner.scan(push(repository, "--thin", revisions=b"HEAD\n^HEAD~\n"))
    assert summary(inspection) == [("PRIVATE_KEY", f"a change to git object {base[:12]}")]


def test_a_bundle_is_read(scanner, repository):
    commit(repository, {".env": secrets.github_token().encode()})
    assert summary(scanner.scan(git(repository, "bundle", "create", "-", "HEAD"))) == [
        ("GITHUB_TOKEN", ".env")
    ]


def test_a_pack_that_is_cut_short_or_runs_on_is_not_clean(scanner, repository):
    assert scanner.scan(push(repository)[:-60]).uninspectable
    assert scanner.scan(push(repository) + b"x" * 100).uninspectable
