"""Personal and financial data that is looked for by default."""

import re

from egressguard.detect import presidio
from egressguard.detect.detector import WORD_START, Detector, Hit, Label, match_at
from egressguard.model import Category

CARD = Label("CREDIT_CARD", Category.FINANCIAL)
IBAN = Label("IBAN_CODE", Category.FINANCIAL, rank=6)
SSN = Label("US_SSN", Category.PII)
EMAIL = Label("EMAIL_ADDRESS", Category.PII, rank=4)
PHONE = Label("PHONE_NUMBER", Category.PII, rank=2)
RESIDENT_ID = Label("CN_RESIDENT_ID", Category.PII, rank=6)
LABELS = (CARD, IBAN, SSN, EMAIL, PHONE, RESIDENT_ID)

_CARD = re.compile(rb"(?<![\w])(?<!\d[.])(?:\d{13,19}|\d{4}([ -])\d{4,6}\1\d{4,5}(?:\1\d{4})?)(?![\w])")
_IBAN = re.compile(rb"(?<![A-Za-z0-9])[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b")
_SSN = re.compile(rb"(?<![\w-])\d{3}-\d\d-\d{4}(?![\w-])")
_EMAIL = re.compile(rb"[A-Za-z0-9][\w.+-]{0,63}@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,24}\b")
_PHONE = re.compile(rb"\+\d[\d ().-]{7,18}\d")


def detectors() -> list[tuple[Label, Detector]]:
    return [
        (CARD, Detector(WORD_START + r"[2-6]\d{3}[ -]?\d{4}[\d -]{6,15}\b", _card, 48, 24)),
        (IBAN, Detector(r"[A-Z]{2}\d\d ?[A-Z0-9]{4} ?\d{4}", _iban, 32, 48)),
        (SSN, Detector(r"\d{3}-\d\d-\d{4}", _ssn, 32, 8)),
        (EMAIL, Detector(r"\w@[A-Za-z0-9][A-Za-z0-9.-]*\.[A-Za-z]{2}", _email, 160, 96)),
        (PHONE, Detector(r"\+[1-9][\d ().-]{8}", _phone, 32, 24)),
    ]


def warm_up() -> None:
    for entity in ("CREDIT_CARD", "IBAN_CODE", "US_SSN"):
        presidio.recognizer(entity)


def _card(text: bytes, at: int) -> Hit | None:
    if match := match_at(_CARD, text, at, 48, 24):
        digits = match[0].translate(None, b" -")
        if presidio.recognizer("CREDIT_CARD").validate_result(digits.decode()):
            return Hit(CARD, *match.span(), digits)
    return None


def _iban(text: bytes, at: int) -> Hit | None:
    match = match_at(_IBAN, text, at, 32, 48)
    if match and presidio.recognizer("IBAN_CODE").validate_result(match[0].decode()):
        return Hit(IBAN, *match.span(), match[0].replace(b" ", b""))
    return None


def _ssn(text: bytes, at: int) -> Hit | None:
    match = match_at(_SSN, text, at, 32, 8)
    if match and not presidio.recognizer("US_SSN").invalidate_result(match[0].decode()):
        return Hit(SSN, *match.span(), match[0].replace(b"-", b""))
    return None


def _email(text: bytes, at: int) -> Hit | None:
    match = match_at(_EMAIL, text, at, 160, 96)
    return Hit(EMAIL, *match.span(), match[0].lower()) if match and not match[0].startswith(b"git@") else None


def _phone(text: bytes, at: int) -> Hit | None:
    import phonenumbers

    if match := match_at(_PHONE, text, at, 32, 24):
        for _ in phonenumbers.PhoneNumberMatcher(match[0].decode(), "US"):
            return Hit(PHONE, *match.span(), match[0].translate(None, b" ().-"))
    return None
