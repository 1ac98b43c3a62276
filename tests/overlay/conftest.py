from contextlib import ExitStack

import pytest

from tests.support.mount import Overlay
from tests.support.secrets import github_token


@pytest.fixture
def mount(tmp_path):
    """Call it with a policy's text and options for `egressguard mount`."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(Overlay(tmp_path, *arguments))


@pytest.fixture
def overlay(mount):
    """Under the default pack."""
    return mount()


@pytest.fixture
def key():
    return github_token()


@pytest.fixture(autouse=True)
def compiled_patterns(state_home, tmp_path_factory):
    """One cache for all these tests: compiling the scanner's patterns would take most of their time."""
    (shared := tmp_path_factory.getbasetemp() / "patterns").mkdir(exist_ok=True)
    state_home.mkdir(mode=0o700, exist_ok=True)
    (state_home / "cache").symlink_to(shared)
