import json
import subprocess
import sys

from tests.support import secrets

SCRIPT = """
import sys, threading, warnings
from egressguard import logs

value = sys.argv[1]
logs.configure(sys.stderr, lambda text: text.replace(value, "<KEY>"))

def fail(*_):
    raise ValueError(value)

warnings.warn(value)
thread = threading.Thread(target=fail)
thread.start()
thread.join()
type("Doomed", (), {"__del__": fail})()
fail()
"""


def test_what_nothing_catches_is_logged_without_its_text():
    key = secrets.github_token()
    result = subprocess.run([sys.executable, "-c", SCRIPT, key], capture_output=True, text=True)
    events = [json.loads(line)["event"] for line in result.stderr.splitlines()]
    assert (result.returncode, events) == (1, ["library_warning", *["uncaught_error"] * 3])
    assert key not in result.stderr
