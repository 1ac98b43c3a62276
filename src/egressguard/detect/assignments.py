"""Credentials that are known by what stands before them: a name, or a URL's user."""

import re
from collections.abc import Sequence
from functools import cached_property

from egressguard.detect import looks
from egressguard.detect.detector import Detector, Hit, Label, chinese, match_at

PASSWORD = Label("PASSWORD", rank=3)
SECRET = Label("GENERIC_SECRET", rank=3)
CONNECTION_STRING = Label("CONNECTION_STRING", rank=7)
LABELS = (PASSWORD, SECRET, CONNECTION_STRING)

_WORD = rf"password|passwd|passphrase|pass|pwd|secret|token|key|credentials?|auth|{chinese('密码', '口令', '密钥', '令牌')}"
_SUFFIX = r"(?:[_.-]?(?:base|value|string|prod|production|dev|staging|live|test|old|new|b64|id|\d\d?))?"
_GAP = r"(?: |\t|\\+t)"
_CHINESE_IS = chinese("是", "为", "：")
_TRIGGERS = (
    rf"(?i)(?:{_WORD}){_SUFFIX}[\\\"'\]]*{_GAP}*(?:: ?[a-z]+ =|:=|=>|[=:>]|{_CHINESE_IS}| is:? ){_GAP}*[bur]?[\\\"'`]*"
    # Most values in code are short words. A secret soon has a digit or a sign, or is long.
    r"(?:[a-z_.-]{0,15}(?:[0-9!@#$%^&*+?~/][^\s\"'`]|[a-z][0-9!@#$%^&*+?~])|[a-z_.-]{16})",
    r"(?i)(?:password|passwd|passphrase|pass|pwd)\w*=[\\\"']*[^\s\"'`\\]{6}",
    # `--password VALUE`, `Bearer VALUE`, `setenv("KEY", "VALUE")`, and a name and a value as two fields.
    rf"(?i)(?:{_WORD}|bearer|basic)(?: +|[\\\"']+, ?[\\\"']|[\\\"',]*(?:\s|\\+[nr])+[\\\"']*value[\\\"']*[:=] ?)[\\\"'`]*"
    r"[\w+/.!@#$%^&*~-]{12}",
)
_ASSIGNMENT = (
    rf"(?i)(?P<word>{_WORD}|bearer|basic)(?P<suffix>{_SUFFIX})"
    r"(?P<joint>[\"'\]]*[ \t]*(?:: ?[a-z]+ =|:=|=>|[=:>]|(?:是|为)?(?::|：|是|为)| is:? )[ \t]*"
    r"|[\"',]*\s+[\"']?value[\"']?[:=] ?|[\"'], ?(?=[\"'])| +)"
    r"(?:[bur]?(?P<quote>[\"'`])(?P<quoted>[!#-&(-_a-~]{6,512}+)(?P=quote)"
    r"|(?P<bare>(?:[!#-%(-+\--:=?-_a-~]|[&;,](?![\w.-]+=|[ -\"]|[^ -~]|$)){6,512}+))"
)
_WORDS = re.compile(rf"{_WORD}|bearer|basic".encode())
_NAME_REVERSED = re.compile(rb"[\w.-]*")
_CAMEL_HUMP = re.compile(rb"(?<=[a-z0-9])(?=[A-Z])")
_PASSWORD_NAME = re.compile(r"(?:pass(?:word|wd|phrase)|(?:^|_)(?:pg|db|ssh)?pass|_pwd|密码|口令)$".encode())
_SECRET_NAME = re.compile(
    r"(?:secret|token|credentials?|(?:api|access|secret|private|auth|signing|encryption|master|license|subscription|admin"
    r"|service|client|app|account|hmac|jwt)_?key|(?:^|_)auth|bearer|basic|密钥|令牌)$".encode()
)
# Tokens that name a page or a request, and keys that are meant to be seen.
_HARMLESS_NAME = re.compile(
    rb"(?:^|_)(?:page|pagination|next|prev|continuation|sync|resume|cursor|marker|idempotency|lock|task|[cx]srf|public"
    rb"|publishable|anon|site|example|sample|dummy|fake|mock|invalid|expected|hashed|encrypted)_"
    rb"|(?:client|request|change|action|update|verification|skip|zone)_?token"
)
_VARIABLE = re.compile(
    rb"^(?:[%{<\[(#&*~/]|\$[{(]|\$[A-Za-z_]+\d?$|\.\.?/|@[a-z]|@[A-Z0-9_]+@?$|!(?:ref|sub|vault)|ENC[\[(]|XXX|[a-z][a-z0-9+]*://|arn:|[A-Za-z]:\\)"
    rb"|\$\{|\{\w*\}|%[sd(]|^\$(?:2[aby]|argon2|[156y]|pbkdf2|scrypt|apr1)|^(?:pbkdf2|sha\d+|md5)[_$:-]"
)
_IDENTIFIER = re.compile(rb"[A-Za-z_$][\w$]*(?:(?:\??\.|->|::)[A-Za-z_$][\w$]*)*[:!?]?")
# An attribute, or a variable that is named for what it holds.
_REFERENCE = re.compile(rb"^[\w$]{1,24}(?:\??\.|->|::)|(?i:token|key|secret|password|auth)s?\d{0,2}$")
_CALL = re.compile(rb"^=|^[\w$.]+[(\[](?:.*[)\],])?$")
_EXPRESSION = re.compile(rb"^[=!]|[()\[\]{},;]|&&|\|\||\?[?.]")
_SETTING_START = re.compile(rb"(?:=[^;=&(){}]*[;&]|--[a-z-]*|(?:^|\n)[a-z_.-]+\.)\Z")
# What people write where a password would go.
_STAND_IN = re.compile(
    rb"(?i)(?:p(?:[a@4]|%40)[s$5]{2}(?:w[o0]?r?d|phrase)?|pwd?|s[e3]cr[e3]t|token|key|test(?:ing)?|admin|root|user(?:name)?|guest|my|your|the"
    rb"|some|new|old|foo|bar|baz|abc|xyz|here|change|me|it|this|dummy|fake|sample|demo|default|wrong|bad|invalid|db|dev|local"
    rb"|postgres(?:ql)?|mysql|redis|mongo|tiger|required|optional|string|none|null|true|false|unset|hidden|value|proxy"
    rb"|1(?:2(?:3(?:45?6?7?8?9?0?)?)?)?|2|[\W_])++"
)
_URL = re.compile(rb"""://([^\s/:@"'`<>\\]{0,96}):([^\s/"'`<>\\]{4,200})@[\w\[]""")
_SEQUENCES = re.compile(rb"(?i)abcdef|123456|qwerty|a1b2c3|1a2b3c|deadbeef")
_LETTER_BY_DIGIT = re.compile(rb"[A-Za-z]\d|\d[A-Za-z]")
_BEHIND, _AHEAD = 160, 544


def detectors(named: Sequence[tuple[Label, str, str]]) -> list[Detector]:
    """`named` holds, for each vendor's kind, what its name and its value must match."""
    return [
        Detector(_TRIGGERS, _Assignments(named).confirm, _BEHIND, _AHEAD),
        Detector((r"""://[^\s/:@"]*:[^\s/"@]+@""",), _url_password, 320, 208),
    ]


class _Assignments:
    def __init__(self, named: Sequence[tuple[Label, str, str]]) -> None:
        self._named = named

    @cached_property
    def _regex(self) -> re.Pattern[bytes]:
        return re.compile(_ASSIGNMENT.encode())

    @cached_property
    def _vendors(self) -> list[tuple[Label, re.Pattern[bytes], bytes]]:
        return [
            (label, re.compile(name.encode(), re.IGNORECASE), value.encode())
            for label, name, value in self._named
        ]

    def confirm(self, text: bytes, at: int) -> Hit | None:
        match = self._assignment(text, at)
        if not match:
            return None
        start, end = match.span("quoted" if match["quote"] else "bare")
        if not match["quote"]:
            end = start + len(match["bare"].rstrip(b".)]}" if b" " in match["joint"] else b")]}"))
        value = text[start:end]
        if len(value) < 6 or _VARIABLE.search(value) and len(value) < 40 or looks.is_placeholder(value):
            return None
        is_setting = _is_setting(text, match)
        stands_apart = is_setting or (len(value) >= 32 and match["joint"].endswith((b": ", b" is ")))
        if not match["quote"] and (_CALL if stands_apart else _EXPRESSION).search(value):
            return None
        label = self._label(text, match, value, is_setting)
        return Hit(label, start, end, value) if label else None

    def _assignment(self, text: bytes, at: int) -> re.Match[bytes] | None:
        """The one whose value holds offset `at`. In `secret key: VALUE` that is not the first."""
        start = max(0, at - 80)
        for word in _WORDS.finditer(text[start:at].lower()):
            match = self._regex.match(text, start + word.start(), at + _AHEAD)
            if match and match.end() >= at - 1 and match.end("joint") < at:
                return match
        return None

    def _label(self, text: bytes, match: re.Match[bytes], value: bytes, is_setting: bool) -> Label | None:
        before = text[max(0, match.start() - 56) : match.start()]
        spelled = _NAME_REVERSED.match(before[::-1])[0][::-1] + match["word"]  # type: ignore[index]
        name = _CAMEL_HUMP.sub(b"_", spelled).lower().replace(b"-", b"_").replace(b".", b"_")
        if _HARMLESS_NAME.search(name):
            return None
        is_code = not match["quote"] and _IDENTIFIER.fullmatch(value) is not None
        if is_code and not is_setting and _REFERENCE.search(value):
            return None
        generated = _is_generated(value)
        if (generated or _is_opaque(value)) and (
            vendor := self._vendor(before.rpartition(b"\n")[2] + match["word"], value)
        ):
            return vendor
        if match["suffix"].lower().endswith(b"id") or _VARIABLE.search(value):
            return None
        if _PASSWORD_NAME.search(name) or (name == b"pwd" and before.endswith(b";")):
            loose = match["joint"].isspace() or match["joint"].endswith((b",", b", "))
            return PASSWORD if generated or (not loose and _is_password(value, is_setting, is_code)) else None
        if generated and (
            _SECRET_NAME.search(name.replace(b"_key", b"key")) or (is_setting and b"_" in name)
        ):
            return SECRET
        if generated and name == b"key" and _SECRET_NAME.search(before[-16:].rstrip().lower() + name):
            return SECRET
        return None

    def _vendor(self, context: bytes, value: bytes) -> Label | None:
        context += b"\n" + _CAMEL_HUMP.sub(b"_", context)
        for label, name, pattern in self._vendors:
            if name.search(context) and re.fullmatch(pattern, value):
                return label
        return None


def _is_setting(text: bytes, match: re.Match[bytes]) -> bool:
    """`NAME=value`, as in a shell, a .env file, a query or a connection string, and not in a program."""
    return (
        match["joint"] == b"="
        and text[match.end() : match.end() + 1] not in (b",", b"(")
        and (
            match["word"].isupper()
            or _SETTING_START.search(text, max(0, match.start() - 48), match.start()) is not None
        )
    )


def _is_opaque(value: bytes) -> bool:
    return (
        len(value) >= 16
        and len(set(value)) >= 8
        and looks.word_share(value) < 0.55
        and not _SEQUENCES.search(value)
    )


def _is_generated(value: bytes) -> bool:
    return _is_opaque(value) and (
        (looks.is_random_mix(value) and (len(value) >= 24 or not value.isalpha()))
        or len(_LETTER_BY_DIGIT.findall(value)) >= 3
    )


def _is_password(value: bytes, is_setting: bool, is_code: bool) -> bool:
    """People choose these, so the test is whether it could be anything else."""
    if _STAND_IN.fullmatch(value):
        return False
    if is_setting:
        return not re.fullmatch(rb"[A-Z]+(?:_[A-Z]+)+|(?i:[a-z_.]*pass(?:word|wd)?[a-z_]*)", value)
    has_digit, has_symbol = re.search(rb"\d", value), re.search(rb"[!@#$%^&*+?~]", value)
    if (
        len(value) < 8
        or not re.search(rb"[A-Za-z]", value)
        or not (has_digit or (has_symbol and not is_code))
    ):
        return False
    if not has_symbol and looks.word_share(value) > 0.85:
        return False
    mixed_case = value != value.lower() and value != value.upper()
    if is_code and not has_symbol:
        return looks.word_share(value) < 0.55 and b"." not in value and b"_" not in value
    return bool(has_digit and (mixed_case or has_symbol)) or looks.word_share(value) < 0.4


def _url_password(text: bytes, at: int) -> Hit | None:
    match = match_at(_URL, text, at, 320, 208)
    if not match:
        return None
    user, password = match.groups()
    if password == user or _VARIABLE.search(password) or looks.is_placeholder(password):
        return None
    if not _is_password(password, True, False) or (
        password.isalpha() and password.islower() and len(password) < 8
    ):
        return None
    return Hit(CONNECTION_STRING, *match.span(2), password)
