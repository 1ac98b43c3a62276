import json
from concurrent.futures import ThreadPoolExecutor

from egressguard.detect.recall import Recall
from egressguard.detect.triggers import Triggers
from tests.support import secrets


def chat(turns):
    return json.dumps({"messages": [{"role": "user", "content": turn} for turn in turns]}).encode()


def test_a_history_costs_only_its_new_part_and_keeps_its_findings(make_scanner, monkeypatch):
    scanner = make_scanner()
    turns = [f"Turn {turn} is for {secrets.email()}. " + "Some more words. " * 200 for turn in range(100)]
    scanner.scan(chat(turns[:-1]), place="body")
    sizes, matches = [], Triggers.matches
    monkeypatch.setattr(
        Triggers, "matches", lambda self, text: sizes.append(len(text)) or matches(self, text)
    )
    inspection = scanner.scan(chat(turns), place="body")
    assert sum(sizes) < len(chat(turns)) / 10
    assert len(inspection.findings) == 100
    assert inspection == make_scanner().scan(chat(turns), place="body")


def test_the_least_recently_used_is_forgotten():
    recall = Recall(capacity=2)
    for key in (b"a", b"b", b"c"):
        recall.get(b"a")
        recall.put(key, ())
    assert [recall.get(key) for key in (b"a", b"b", b"c")] == [(), None, ()]


def test_threads_share_a_scanner(scanner):
    bodies = [chat([f"{secrets.card()} " + "word " * 3000] * 8) for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert [len(each.findings) for each in pool.map(scanner.scan, bodies * 4)] == [8] * 64
