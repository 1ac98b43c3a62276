import random
import re
import subprocess
import sys

import pytest

from egressguard.detect import Scanner, catalogue, checks, known_entities, mask, redact
from egressguard.model import GuardError, ScanOptions
from egressguard.policy.hosts import HostPattern
from tests.detect import samples
from tests.support import secrets

KINDS = catalogue.load_kinds((), None)
TEMPLATES = [template for group in samples.TEMPLATES.values() for template in group]


def test_there_are_at_least_150_kinds_and_each_is_well_formed():
    assert len({kind.type for kind in KINDS}) >= 150
    for kind in KINDS:
        assert kind.type in known_entities()
        assert not kind.check or kind.check in checks.BY_NAME
        assert all(HostPattern.parse(host) for host in kind.hosts if host[0] != "@")
        assert all(re.fullmatch(r"body|path|message|(header|query):[\w-]+", place) for place in kind.places)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.type)
def test_each_kind_is_found_and_neither_its_mask_nor_its_token_is(scanner, kind):
    rng = random.Random(kind.type)
    for template in TEMPLATES:
        text, secret = samples.planted(kind, template, rng)
        data = text.encode()
        findings = scanner.scan(data).findings
        assert (kind.type, secret) in [
            (each.type, data[each.start : each.end].decode()) for each in findings
        ], text
        masked = bytearray(data)
        for each in findings:
            masked[each.start : each.end] = mask(data[each.start : each.end], each)
        assert len(masked) == len(data)
        assert not scanner.scan(bytes(masked)).findings
        assert not scanner.scan(redact(data, findings)).findings


def test_a_true_checksum_finds_a_token_that_is_glued_to_other_text(found):
    token = secrets.github_token()
    mistyped = token[:-1] + ("0" if token[-1] != "0" else "1")
    assert found(f"see{token}then") == [("GITHUB_TOKEN", token)]
    assert found(f"see{mistyped}then") == []
    assert found(f"see {mistyped} then") == [("GITHUB_TOKEN", mistyped)]


def test_a_user_s_catalogue_adds_kinds_with_their_hosts(make_scanner, tmp_path):
    path = tmp_path / "own.yaml"
    path.write_text(
        "credentials:\n"
        "  - {type: ACME_KEY, pattern: 'acme_[a-z0-9]{24}', hosts: [acme.test], places: ['header:x-acme']}\n"
        "  - {type: LEDGER_KEY, named: ledger, pattern: '[0-9a-f]{28}'}\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    rng = random.Random(1)
    text = samples.matching(r"acme_[a-z0-9]{24} ledger_key=[0-9a-f]{28}", rng)
    first, second = make_scanner(catalogues=(str(path),)).scan(text.encode()).findings
    assert (first.type, first.hosts, first.places) == ("ACME_KEY", ("acme.test",), ("header:x-acme",))
    assert second.type == "LEDGER_KEY"
    assert {"ACME_KEY", "LEDGER_KEY"} <= set(known_entities([str(path)]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("credentials: [{type: A, pattern: '(x'}]", "entry 1"),
        ("credentials: [{type: A, patern: x}]", "patern"),
        ("credentials: [{type: A, pattern: 'x*'}]", "empty text"),
        ("credentials: [{type: A, pattern: x, check: luhn}]", "no check is called"),
        ("credentials: [{type: A, pattern: x, hosts: ['https://a.test/']}]", "hosts"),
        (r"credentials: [{type: A, pattern: '(?<=a)b'}]", "simpler `trigger`"),
        ("credentials: [\n  {", r"own.yaml:\d"),
        ("- a list", "holds a list under"),
    ],
)
def test_a_bad_catalogue_is_an_error_that_names_the_cause(make_scanner, tmp_path, text, cause):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(GuardError, match=cause):
        make_scanner(catalogues=(str(tmp_path / "own.yaml"),))


def test_a_damaged_cache_is_built_again(tmp_path):
    Scanner(ScanOptions(), key=b"k", cache=tmp_path)
    stored = list(tmp_path.iterdir())
    assert stored
    for path in stored:
        path.write_bytes(path.read_bytes()[:-100])
    assert Scanner(ScanOptions(), key=b"k", cache=tmp_path).scan(secrets.github_token().encode()).findings


@pytest.mark.parametrize(
    ("categories", "absent"),
    [("{Category.CREDENTIAL}", {"regex", "phonenumbers", "spacy"}), ("Category", {"spacy", "numpy"})],
)
def test_heavy_libraries_stay_unloaded(categories, absent):
    program = f"""
import sys
from egressguard.detect import Scanner
from egressguard.model import Category, ScanOptions
scanner = Scanner(ScanOptions(categories=frozenset({categories})), key=b"k")
assert scanner.scan(sys.stdin.buffer.read()).findings
print(*sys.modules)
"""
    text = " , ".join(make() for make in (secrets.github_token, secrets.card, secrets.iban, secrets.phone))
    loaded = subprocess.run(
        [sys.executable, "-c", program], input=text, capture_output=True, text=True, check=True
    )
    assert not (absent | {"presidio_analyzer"}) & set(loaded.stdout.split())
