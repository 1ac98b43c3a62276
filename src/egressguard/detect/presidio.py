"""Presidio's pattern recognizers, without the rest of Presidio.

`import presidio_analyzer` loads spaCy: 1.7 s and 85 MB that no pattern recognizer uses. So their
modules are run here under a private name, where the package's own `__init__` files are left out. A
program that imports the real package beside us is not affected.
"""

import builtins
import importlib.util
import re
import threading
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from egressguard import state

_PACKAGE = "presidio_analyzer"
_EXPORTS = {
    "AnalysisExplanation": "analysis_explanation",
    "EntityRecognizer": "entity_recognizer",
    "LocalRecognizer": "local_recognizer",
    "Pattern": "pattern",
    "PatternRecognizer": "pattern_recognizer",
    "RecognizerResult": "recognizer_result",
}

_INDEX = state.RULES / "detectors" / "presidio.txt"
#: For each entity, its module under `predefined_recognizers` and its class.
RECOGNIZERS = dict(line.split() for line in _INDEX.read_text().splitlines() if not line.startswith("#"))

_lock = threading.RLock()


@cache
def recognizer(entity: str) -> Any:
    module, _, name = RECOGNIZERS[entity].rpartition(".")
    return getattr(load(f"predefined_recognizers.{module}"), name)()


def is_iban_shaped(code: str) -> bool:
    """Whether it has its country's layout, and nothing after it, which Presidio's check lets pass."""
    layout = load("predefined_recognizers.generic.iban_patterns").regex_per_country.get(code[:2])
    return layout is not None and re.fullmatch(layout, code) is not None


def load(name: str) -> ModuleType:
    with _lock:
        return _run_module(name)


@cache
def _run_module(name: str) -> ModuleType:
    package = importlib.util.find_spec(_PACKAGE)
    assert package is not None
    assert package.origin is not None
    path = Path(package.origin).parent.joinpath(*name.split(".")).with_suffix(".py")
    spec = importlib.util.spec_from_file_location(f"{_PACKAGE}.{name}", path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
    spec.loader.exec_module(module)
    return module


def _import(name: str, scope: Any = None, local: Any = None, wanted: Any = (), level: int = 0) -> ModuleType:
    package, _, module = name.partition(".")
    if package != _PACKAGE:
        return builtins.__import__(name, scope, local, wanted, level)
    if module not in ("", "nlp_engine"):
        return load(module)
    # Recognizers name the NLP engine's classes only in annotations.
    exports = ModuleType(name)
    vars(exports).update({item: object if module else getattr(load(_EXPORTS[item]), item) for item in wanted})
    return exports
