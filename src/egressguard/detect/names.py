"""Names and places in prose, found by spaCy in a worker process and remembered by passage."""

import importlib.util
import re
import select
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import msgspec

from egressguard.detect import escapes, workers
from egressguard.detect.detector import Hit, Label
from egressguard.detect.job import Job
from egressguard.detect.limits import MB, Unreadable
from egressguard.detect.patterns import byte_spans
from egressguard.detect.recall import Recall
from egressguard.model import Category, GuardError

DEFAULT_MODELS = {"en": "en_core_web_sm", "zh": "zh_core_web_sm"}

type _Span = tuple[str, int, int]

# The model reads about 100 KB a second.
_MAX_PROSE = 2 * MB
_BATCH = 64 * 1024
_REPLY_SECONDS = 60
_REMEMBERED_PASSAGES = 50_000
_LONGEST_PASSAGE = 4096

_JSON_STRING = re.compile(rb'"((?:[^"\\]++|\\.)*+)"(\s*:)?')
_PARAGRAPH = re.compile(rf"\S(?:[^\n]|\n(?!\s*\n)){{0,{_LONGEST_PASSAGE}}}")
_LINE = re.compile(r"\S[^\n]*")
_CODE_SIGN = re.compile(r"[=_{}<\[\]|$`]|(?<=[^\s>])>|\w\(|[a-z]\.[a-z]|\w/\w|;$")
_WORD = re.compile(r"[^\W\d_]{2,}")
_CHINESE = re.compile("[\u4e00-\u9fff]")
_NOT_A_NAME = re.compile(r"[\d_@/=<>{}()\[\]\\]|MASKED")
# The model takes many a street, and the town after a flat's number, for a person.
_STREET = re.compile(
    r"(?i)^(?:rua|rue|avenida|calle) |(?: str?| street| road| avenue|strasse|straße|gasse)\b"
)
_UNIT = re.compile(r"(?i)\b(?:apt\.?|suite) \d+[\s>,]*\Z")
_NAME = re.compile(r"[^\n\r\"]*?(?=(?:['’]s)?[\s,.:;]*(?:[\n\r\"]|\Z))")


class NameFinder:
    def __init__(self, entities: Collection[str], models: Mapping[str, str]) -> None:
        """With no `models`, English is required, and Chinese is read too if its model is installed."""
        self._labels = {entity: Label(entity, Category.PII, rank=1) for entity in entities}
        self._models = {
            language: _locate(language, name) for language, name in (models or _defaults()).items()
        }
        self._known: Recall[_Span] = Recall(_REMEMBERED_PASSAGES)
        self._lock = threading.Lock()
        self._worker: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._lock:
            self._running()

    def find(self, text: bytes, job: Job) -> Iterator[Hit]:
        if b"\0" in text:
            return
        # Most of a chat was seen before, so each string is looked up before it is even decoded.
        sources = [(start, raw, self._known.key(raw)) for start, raw in _sources(text)]
        spans = {key: self._known.get(key) for _, _, key in sources}
        spans |= self._learn({key: raw for _, raw, key in sources if spans[key] is None}, job)
        for start, raw, key in sources:
            for entity, first, last in spans[key] or ():
                if entity in self._labels:
                    yield Hit(
                        self._labels[entity],
                        start + first,
                        start + last,
                        escapes.unescape(raw[first:last]).text,
                    )

    def _learn(self, sources: dict[bytes, bytes], job: Job) -> dict[bytes, tuple[_Span, ...]]:
        views = {key: escapes.unescape(raw) for key, raw in sources.items()}
        texts = {key: view.text.decode(errors="surrogateescape") for key, view in views.items()}
        passages = {key: list(_passages(text)) for key, text in texts.items()}
        names = self._names_in({passage for found in passages.values() for _, passage in found}, job)
        learnt = {}
        for key, found in passages.items():
            spans = [
                (entity, at + start, at + end)
                for at, passage in found
                for entity, start, end in names[passage]
            ]
            offsets = byte_spans(texts[key], (span[1:] for span in spans))
            learnt[key] = tuple(
                (span[0], *views[key].raw_span(*offset)) for span, offset in zip(spans, offsets, strict=True)
            )
            self._known.put(key, learnt[key])
        return learnt

    def _names_in(self, passages: set[str], job: Job) -> dict[str, tuple[_Span, ...]]:
        keys = {
            passage: self._known.key(b"\0" + passage.encode(errors="surrogateescape")) for passage in passages
        }
        names = {
            passage: known for passage, key in keys.items() if (known := self._known.get(key)) is not None
        }
        new = [passage for passage in passages if passage not in names]
        job.prose += sum(map(len, new))
        if job.prose > _MAX_PROSE:
            raise Unreadable(f"it holds over {_MAX_PROSE // MB} MB of new prose to search for names")
        for batch in _batches(new):
            for passage, found in zip(batch, self._ask(batch), strict=True):
                names[passage] = tuple(sorted(_tidy(passage, found), key=lambda span: span[1]))
                self._known.put(keys[passage], names[passage])
        return names

    def _ask(self, passages: list[str]) -> list[list[_Span]]:
        request = [passage.encode(errors="replace").decode() for passage in passages]
        with self._lock:
            worker = self._running()
            assert worker.stdin is not None
            assert worker.stdout is not None
            try:
                worker.stdin.write(msgspec.json.encode(request) + b"\n")
                worker.stdin.flush()
                ready = select.select([worker.stdout], [], [], _REPLY_SECONDS)[0]
                return msgspec.json.decode(worker.stdout.readline() if ready else b"", type=list[list[_Span]])
            except (OSError, msgspec.DecodeError):
                worker.kill()
                worker.wait()
                raise Unreadable(
                    "the name model did not answer; `python -m spacy validate` checks it"
                ) from None

    def _running(self) -> subprocess.Popen[bytes]:
        if not self._worker or self._worker.poll() is not None:
            # It ends when its input does. A session of its own keeps the terminal's Ctrl-C from it.
            self._worker = subprocess.Popen(
                workers.command("names_worker.py", msgspec.json.encode(self._models).decode()),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return self._worker


def _defaults() -> dict[str, str]:
    return {
        language: name
        for language, name in DEFAULT_MODELS.items()
        if language == "en" or importlib.util.find_spec(name)
    }


def _locate(language: str, name: str) -> str:
    """The folder of a model, found without importing spaCy, which would download one that is missing."""
    package = importlib.util.find_spec(name) if name.isidentifier() else None
    folder = Path(package.origin).parent if package and package.origin else Path(name)
    settings = [*folder.glob("config.cfg"), *folder.glob("*/config.cfg")]
    if not settings:
        wanted = name if name.isidentifier() else DEFAULT_MODELS.get(language, name)
        raise GuardError(
            f"the policy asks for names, and the spaCy model {name} is missing. "
            f"Install it with `{sys.executable} -m spacy download {wanted}`, "
            f"or give its folder as `name_models: {{{language}: FOLDER}}` under data_classification."
        )
    if language == "zh" and not importlib.util.find_spec("spacy_pkuseg"):
        raise GuardError(
            "the Chinese name model needs a word splitter. "
            f"Install it with `{sys.executable} -m pip install spacy-pkuseg`."
        )
    return str(settings[0].parent)


def _sources(text: bytes) -> Iterator[tuple[int, bytes]]:
    """The values of JSON, or else the whole text."""
    if not re.match(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"|\s*\[\s*"', text):
        yield 0, text
        return
    for string in _JSON_STRING.finditer(text):
        if not string[2] and (b" " in string[1] or b"\\" in string[1] or not string[1].isascii()):
            yield string.start(1), string[1]


def _passages(text: str) -> Iterator[tuple[int, str]]:
    """Paragraphs of prose, and the lines of prose within code."""
    for paragraph in _PARAGRAPH.finditer(text):
        whole = _is_prose(paragraph[0])
        for part in [paragraph] if whole else _LINE.finditer(text, *paragraph.span()):
            if whole or _is_prose(part[0]):
                yield part.start(), part[0]


def _is_prose(text: str) -> bool:
    words = len(_WORD.findall(text)) + len(_CHINESE.findall(text)) // 2
    return words > 1 and len(_CODE_SIGN.findall(text)) * 4 <= words


def _batches(passages: list[str]) -> Iterator[list[str]]:
    """Small enough that another request's turn comes soon."""
    batch: list[str] = []
    size = 0
    for passage in passages:
        batch.append(passage)
        if (size := size + len(passage)) > _BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _tidy(passage: str, spans: list[_Span]) -> Iterator[_Span]:
    """A name ends with its line, has no digits, and does not own the `'s` after it."""
    for entity, start, end in spans:
        name = _NAME.match(passage[start:end])[0]  # type: ignore[index]
        if len(name) > 1 and not _NOT_A_NAME.search(name) and passage[start - 1 : start] not in ("<", "_"):
            in_address = _STREET.search(name) or _UNIT.search(passage, max(0, start - 16), start)
            yield "LOCATION" if in_address else entity, start, start + len(name)
