"""Request bodies made of real source code, as an agent's are."""

import json
import sysconfig
from pathlib import Path

MODULES = ("argparse", "ast", "calendar", "configparser", "dataclasses", "enum", "functools", "typing")


def chat(size: int) -> bytes:
    """A conversation of about `size` bytes of JSON."""
    library = Path(sysconfig.get_path("stdlib"))
    text = "".join((library / f"{name}.py").read_text() for name in MODULES)
    messages, total = [], 0
    while total < size:
        start = len(messages) * 7919 % (len(text) - 2000)
        messages.append({"role": "user", "content": text[start : start + 2000]})
        total += len(json.dumps(messages[-1]))
    return json.dumps({"model": "example", "messages": messages}).encode()
