"""F1 by entity, beside stock Presidio: scripts/bench detect_pii FILE

Each line of FILE is a JSON object with `text`, and `spans` of `type`, `start` and `end` in characters.
"""

import json
import sys
from collections import Counter
from pathlib import Path

from detect_peers import MODELS, stock_presidio
from harness import report

from egressguard.detect import Scanner
from egressguard.model import ScanOptions

ENTITIES = ("CREDIT_CARD", "IBAN_CODE", "US_SSN", "EMAIL_ADDRESS", "PHONE_NUMBER", "PERSON")


def score(rows, predict, exact):
    """A prediction is right if it has a label's type and overlaps it, or with `exact` has its span."""
    counts = {entity: Counter() for entity in ENTITIES}
    for row, predictions in zip(rows, predict, strict=True):
        for entity, count in counts.items():
            labels = [(span["start"], span["end"]) for span in row["spans"] if span["type"] == entity]
            count["labels"] += len(labels)
            for _, start, end in (each for each in predictions if each[0] == entity):
                met = [
                    span
                    for span in labels
                    if (span == (start, end) if exact else span[0] < end and start < span[1])
                ]
                count["predicted"] += 1
                if met:
                    count["right"] += 1
                    labels.remove(met[0])
    return counts


def f1(count):
    return 2 * count["right"] / max(1, count["labels"] + count["predicted"])


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    rows = [json.loads(line) for line in Path(sys.argv[1]).read_text().split("\n") if line]
    presidio = stock_presidio()
    scanner = Scanner(ScanOptions(entities=frozenset({"PERSON"}), name_models=MODELS[:1]), key=b"benchmark")

    def our_spans(data):
        findings = scanner.scan(data).findings
        return [
            (each.type, len(data[: each.start].decode()), len(data[: each.end].decode())) for each in findings
        ]

    ours = [our_spans(row["text"].encode()) for row in rows]
    theirs = [
        [(each.entity_type, each.start, each.end) for each in presidio.analyze(row["text"], "en")]
        for row in rows
    ]
    for exact in (False, True):
        peer = score(rows, theirs, exact)
        for entity, count in score(rows, ours, exact).items():
            detail = "; ".join(
                f"{name} {each['right']} right of {each['predicted']} found, F1 {f1(each):.3f}"
                for name, each in (("ours", count), ("Presidio", peer[entity]))
            )
            case = f"{entity}, {count['labels']} labels, {'exact span' if exact else 'overlap'}"
            report(case, 100 * f1(count), "% F1", detail, at_least=100 * f1(peer[entity]))


if __name__ == "__main__":
    main()
