"""Kinds of file that are known by their path."""

import re

# No name that starts with a dot: tools keep caches and settings there, which can hold the user's own keys.
_PACKAGED = re.compile(r"(?:^|/)(?:node_modules|site-packages|dist-packages)(?:/[^./][^/]*){2,}\Z")
_BYTECODE = re.compile(r"((?:.*/)?)__pycache__/([^./]+)\.[^/]+\.pyc")


def is_packaged(path: str) -> bool:
    """Part of an installed package. The keys that it ships are public, and its own tests need them."""
    return _PACKAGED.search(path) is not None


def python_source(path: str) -> str | None:
    """The file that this one is the bytecode of.

    A mask changes neither size nor time, so Python trusts the same bytecode inside and on the host.
    """
    match = path.endswith(".pyc") and _BYTECODE.fullmatch(path)
    return f"{match[1]}{match[2]}.py" if match else None
