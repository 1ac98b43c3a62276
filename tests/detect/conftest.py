import pytest

from egressguard.detect import Scanner
from egressguard.model import ScanOptions


@pytest.fixture(scope="session")
def make_scanner(tmp_path_factory):
    cache = tmp_path_factory.mktemp("scanner-cache")
    return lambda **options: Scanner(ScanOptions(**options), key=b"k" * 32, cache=cache)


@pytest.fixture(scope="session")
def scanner(make_scanner):
    return make_scanner()


@pytest.fixture(scope="session")
def found(scanner):
    """The (type, raw text) of each finding in content that could be inspected."""

    def found(content, using=scanner, **keywords):
        data = content.encode() if isinstance(content, str) else content
        inspection = using.scan(data, **keywords)
        assert not inspection.uninspectable
        return [
            (each.type, data[each.start : each.end].decode(errors="replace")) for each in inspection.findings
        ]

    return found
