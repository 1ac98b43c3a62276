"""Which of the user's files come along with the tools on PATH."""

import os
from pathlib import Path

import pytest

from egressguard.policy.paths import is_within
from egressguard.sandbox.toolchains import find_toolchains
from tests.support.policy import write


def lent(files, folder_on_path, links=()):
    home = Path.home()
    for name in files:
        write(home / name, "")
    for name, target in dict(links).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).symlink_to(home / target)
    found = list(find_toolchains({"PATH": str(home / folder_on_path)}, str(home), str(home / "project")))
    folders = [os.path.realpath(path) for path in found if path]
    return [name for name in files if any(is_within(str(home / name), folder) for folder in folders)]


@pytest.mark.parametrize("marks", [["release/notes"], ["conda-meta/history", ".git/HEAD"], ["pyvenv.cfg"]])
def test_another_project_with_a_bin_folder_lends_only_its_programs(marks):
    files = ["other/bin/tool", "other/lib/part", "other/.env", *(f"other/{mark}" for mark in marks)]
    assert set(lent(files, "other/bin")) - {"other/pyvenv.cfg"} == {"other/bin/tool", "other/lib/part"}


@pytest.mark.parametrize("mark", ["lib/jvm.cfg", "conda-meta/history", "include/node/v8.h"])
def test_an_installation_is_lent_whole(mark):
    files = ["kit/bin/tool", "kit/conf/settings", f"kit/{mark}"]
    assert lent(files, "kit/bin") == files


@pytest.mark.parametrize("prefix", ["python", ".local"])
def test_a_venv_brings_its_interpreter(prefix):
    needed = ["venv/pyvenv.cfg", "venv/share/data", f"{prefix}/bin/python3", f"{prefix}/lib/python3.13/os.py"]
    links = {"venv/bin/python": f"{prefix}/bin/python3"}
    assert lent([*needed, ".local/share/keyrings/login"], "venv/bin", links) == needed


@pytest.mark.parametrize(
    ("needed", "private"),
    [
        ([".local/share/x/versions/tool", ".local/share/x/versions/data"], ".local/share/x/login"),
        ([".local/opt/x/bin/tool", ".local/opt/x/share/data"], ".local/opt/x/credentials.toml"),
        ([".local/share/tool"], ".local/share/keyrings/login"),
        (["other/tool"], "other/.env"),
    ],
)
def test_a_linked_tool_brings_the_files_beside_it_only_from_a_folder_of_its_own(needed, private):
    assert lent([*needed, private], ".local/bin", {".local/bin/tool": needed[0]}) == needed
