"""Answers each line of passages from `names.py` with a line of (entity, start, end) lists."""

import json
import os
import re
import sys
from typing import Any

_CHINESE = re.compile("[\u4e00-\u9fff]")
_LATIN_WORDS = re.compile(r"[A-Z][a-z]+ [A-Za-z]")
# The entity recogniser of spaCy's models has its own embedding, and needs none of these.
_UNUSED = ["tok2vec", "tagger", "parser", "senter", "attribute_ruler", "lemmatizer", "morphologizer"]


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    replies, sys.stdout = sys.stdout, sys.stderr
    import spacy
    from presidio_analyzer.nlp_engine import SpacyNlpEngine

    folders = json.loads(sys.argv[1])
    # Loaded here, since Presidio's own loader runs every component and downloads what it misses.
    engine: Any = SpacyNlpEngine(
        models=[{"lang_code": code, "model_name": path} for code, path in folders.items()]
    )
    engine.nlp = {language: spacy.load(folder, exclude=_UNUSED) for language, folder in folders.items()}
    for line in sys.stdin.buffer:
        passages = json.loads(line)
        found: list[list[tuple[str, int, int]]] = [[] for _ in passages]
        for language in folders:
            chosen = [index for index, passage in enumerate(passages) if _is_for(language, passage)]
            results = engine.process_batch(
                [_reading(language, passages[index]) for index in chosen], language, batch_size=32
            )
            for index, (_, artifacts) in zip(chosen, results, strict=True):
                found[index] += [
                    (span.label_, span.start_char, span.end_char)
                    for span in artifacts.entities
                    if span.label_ in ("PERSON", "LOCATION")
                    and (language == "zh") == bool(_CHINESE.search(span.text))
                ]
        print(json.dumps(found), file=replies, flush=True)


def _is_for(language: str, passage: str) -> bool:
    if language == "zh":
        return _CHINESE.search(passage) is not None
    return not _CHINESE.search(passage) or _LATIN_WORDS.search(passage) is not None


def _reading(language: str, passage: str) -> str:
    return passage if language == "zh" else _CHINESE.sub(" ", passage)


if __name__ == "__main__":
    main()
