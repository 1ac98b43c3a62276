"""The scanner that every enforcement point calls."""

import hashlib
import re
import threading
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from egressguard.detect import assignments, catalogue, checks, credentials, escapes, patterns, personal
from egressguard.detect.compression import decode_content
from egressguard.detect.detector import Hit
from egressguard.detect.matcher import ONCE, Matcher
from egressguard.detect.rewrite import redact
from egressguard.model import CLEAN, Category, Finding, Inspection, ScanOptions


class Scanner:
    def __init__(self, options: ScanOptions, *, key: bytes, cache: Path | None = None) -> None:
        self._key = key
        self._ignore = [re.compile(pattern) for pattern in options.ignore]
        self._patterns = [re.compile(pattern.encode()) for pattern in options.patterns]
        self._detectors = [d for label, d in personal.detectors() if label.category in options.categories]
        if Category.CREDENTIAL in options.categories:
            self._detectors += credentials.detectors(catalogue.load_kinds(options.catalogues, cache))
            self._detectors += assignments.detectors([])
        self._personal = bool(options.categories - {Category.CREDENTIAL})
        self._matcher = Matcher(
            [*((d.trigger, 0) for d in self._detectors), (escapes.HIDING_PERCENT, ONCE)], cache
        )

    def warm_up(self) -> None:
        if self._personal:
            threading.Thread(target=personal.warm_up, daemon=True).start()

    def scan(
        self,
        data: bytes,
        *,
        place: str = "",
        media_type: str = "",
        content_encoding: str = "",
        unpack: bool = True,
    ) -> Inspection:
        try:
            data = decode_content(data, content_encoding) if content_encoding else data
        except ValueError as error:
            return Inspection((), (str(error),))
        findings: list[Finding] = []
        for hit in sorted(self._hits(data), key=lambda hit: -hit.label.rank):
            if any(hit.start < other.end and other.start < hit.end for other in findings):
                continue
            if any(regex.search(hit.value.decode(errors="replace")) for regex in self._ignore):
                continue
            digest = hashlib.blake2b(hit.value, key=self._key, digest_size=16).hexdigest()
            label = hit.label
            findings.append(
                Finding(
                    label.type,
                    label.category,
                    hit.start,
                    hit.end,
                    digest,
                    place,
                    hosts=label.hosts,
                    places=label.places,
                )
            )
        return Inspection(tuple(sorted(findings, key=lambda finding: finding.start))) if findings else CLEAN

    def _hits(self, data: bytes, quoted: bool = True) -> list[Hit]:
        view = escapes.unescape(data)
        hits = [
            Hit(patterns.POLICY_PATTERN, *match.span(), match[0])
            for regex in self._patterns
            for match in regex.finditer(view.text)
        ]
        for index, end in self._matcher.matches(view.text):
            if index < len(self._detectors):
                hits += filter(None, [self._detectors[index].confirm(view.text, end)])
            elif quoted:
                inner = escapes.unquote(view.text)
                hits[:0] = [
                    Hit(h.label, *inner.raw_span(h.start, h.end), h.value)
                    for h in self._hits(inner.text, False)
                ]
        return [Hit(hit.label, *view.raw_span(hit.start, hit.end), hit.value) for hit in hits]

    def stream(
        self, *, place: str = "", media_type: str = "", content_encoding: str = "", unpack: bool = True
    ) -> "ScanStream":
        return ScanStream(self, place, content_encoding)

    def scan_fields(self, fields: Sequence[tuple[str, bytes]]) -> Inspection:
        findings: list[Finding] = []
        for place, value in fields:
            if basic := re.match(rb"(?i)basic ([A-Za-z0-9+/]+=*)", value):
                inner = self.scan(checks.decode_base64(basic[1]), place=place).findings
                findings += [replace(f, start=basic.start(1), end=basic.end(1), encoded=True) for f in inner]
            findings += self.scan(value, place=place).findings
        return Inspection(tuple(findings)) if findings else CLEAN

    def scrub(self, text: str) -> str:
        data = text.encode(errors="surrogatepass")
        return redact(data, self.scan(data).findings).decode(errors="surrogatepass")


class ScanStream:
    def __init__(self, scanner: Scanner, place: str, content_encoding: str) -> None:
        self._scanner, self._place, self._encoding = scanner, place, content_encoding
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def finish(self) -> Inspection:
        return self._scanner.scan(b"".join(self._chunks), place=self._place, content_encoding=self._encoding)
