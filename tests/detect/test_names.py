"""These need the models that scripts/fetch-name-models installs."""

import json
import sys
from pathlib import Path

import pytest

from egressguard.detect import names, redact
from egressguard.model import GuardError

MODELS = tuple(
    (language, str(Path(sys.prefix, "name-models", name))) for language, name in names.DEFAULT_MODELS.items()
)


@pytest.fixture(scope="module")
def namer(make_scanner):
    return make_scanner(entities=frozenset({"PERSON", "LOCATION"}), name_models=MODELS)


@pytest.fixture
def asked(monkeypatch):
    passages, ask = [], names.NameFinder._ask
    monkeypatch.setattr(
        names.NameFinder, "_ask", lambda self, batch: passages.extend(batch) or ask(self, batch)
    )
    return passages


def test_names_and_places_in_english_and_chinese(namer, found):
    assert found("Yesterday Maria Johnson's sister moved to Chicago.", namer) == [
        ("PERSON", "Maria Johnson"),
        ("LOCATION", "Chicago"),
    ]
    assert found("昨天王小明去了北京开会。", namer) == [("PERSON", "王小明"), ("LOCATION", "北京")]


def test_names_in_json_are_replaced_and_their_tokens_are_no_names(namer):
    data = json.dumps(
        {"content": 'Here is the résumé:\n"Ask David Miller about it."\n\n昨天王小明来了。'}
    ).encode()
    result = redact(data, namer.scan(data).findings)
    assert json.loads(result)["content"].count("<PERSON_") == 2
    assert not namer.scan(result).findings


def test_code_and_numbers_never_reach_the_model(namer, found, asked):
    assert found("\n".join(str(4_100_000 + 37 * order) for order in range(200)), namer) == []
    assert found("class Jackson(Parser):\n    mapper = Jackson.load(args[0])\n", namer) == []
    assert asked == []


def test_only_new_passages_reach_the_model(namer, asked):
    turns = [{"content": f"On day {day} Peter Smith wrote.\n\nThen Anna Brown did."} for day in range(3)]
    namer.scan(json.dumps(turns[:2]).encode())
    asked.clear()
    assert len(namer.scan(json.dumps(turns).encode()).findings) == 6
    assert asked == ["On day 2 Peter Smith wrote."]


def test_too_much_new_prose_is_not_clean(namer):
    text = "".join(f"Sentence number {number} is about nothing much.\n\n" for number in range(5000))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(names, "_MAX_PROSE", 100_000)
        assert "new prose" in namer.scan(text.encode()).uninspectable[0]


def test_a_model_that_cannot_load_is_not_clean(make_scanner, tmp_path):
    (tmp_path / "config.cfg").write_text("broken")
    scanner = make_scanner(entities=frozenset({"PERSON"}), name_models=(("en", str(tmp_path)),))
    assert "name model" in scanner.scan(b"Ask David Miller about it.").uninspectable[0]


def test_a_missing_model_stops_the_start_with_the_command(make_scanner):
    with pytest.raises(GuardError, match="-m spacy download en_core_web_trf"):
        make_scanner(entities=frozenset({"PERSON"}), name_models=(("en", "en_core_web_trf"),))
