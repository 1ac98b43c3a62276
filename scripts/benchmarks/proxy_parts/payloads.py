"""Request bodies made of real source code, as an agent's are."""

import itertools
import json
import sysconfig
from collections.abc import Iterator
from pathlib import Path

MODULES = ("argparse", "ast", "calendar", "configparser", "dataclasses", "enum", "functools", "typing")
MARK = "turn ######"
_numbers = itertools.count()


def variants(body: bytes) -> Iterator[bytes]:
    """Copies in which every message is new, since the scanner remembers the ones that it has read."""
    return (body.replace(MARK.encode(), b"turn %06d" % next(_numbers)) for _ in itertools.count())


def chat(size: int) -> bytes:
    """A conversation of about `size` bytes of JSON."""
    library = Path(sysconfig.get_path("stdlib"))
    text = "".join((library / f"{name}.py").read_text() for name in MODULES)
    messages, total = [], 0
    while total < size:
        start = len(messages) * 7919 % (len(text) - 2000)
        messages.append({"role": "user", "content": f"{MARK}\n{text[start : start + 2000]}"})
        total += len(json.dumps(messages[-1]))
    return json.dumps({"model": "example", "messages": messages}).encode()
