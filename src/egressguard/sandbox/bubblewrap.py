"""Turns a layout into bubblewrap's options."""

import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from egressguard.model import GuardError
from egressguard.programs import system_program
from egressguard.sandbox.layout import Layout

_GPU_DEVICES = ("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg")


def find_bubblewrap() -> str:
    try:
        return system_program("bwrap")
    except FileNotFoundError:
        raise GuardError("bubblewrap is not installed; try `sudo apt install bubblewrap`") from None


def mount_options(
    layout: Layout,
    private_home: Path | None,
    overlays: Mapping[str, str],
    supplied: Mapping[str, str],
    covered: Sequence[str],
) -> list[str]:
    """`overlays` and `supplied` give, for each path inside, where it is staged."""
    steps: list[tuple[str, ...]] = [("--proc", "/proc"), ("--dev", "/dev")]
    steps += [("--perms", "1777", "--tmpfs", folder) for folder in ("/tmp", "/var/tmp")]
    steps += [("--dev-bind", device, device) for pattern in _GPU_DEVICES for device in glob.glob(pattern)]
    if private_home:
        steps.append(("--bind", str(private_home), layout.home))
    steps += [("--ro-bind", path, path) for path in layout.lent]
    steps += [("--symlink", target, link) for link, target in layout.links.items()]
    steps += [("--bind", staged, path) for path, staged in overlays.items()]
    steps += [("--ro-bind", staged, path) for path, staged in supplied.items()]
    steps += [
        ("--tmpfs", path) if os.path.isdir(path) else ("--ro-bind", "/dev/null", path) for path in covered
    ]
    # A folder must be in place before what lies in it. A write outside all of them fails, and is not lost.
    steps.sort(key=lambda step: len(Path(step[-1]).parts))
    return [word for step in steps for word in step] + ["--remount-ro", "/"]


def isolation_options(seccomp_descriptor: int, folder: str) -> list[str]:
    """The network namespace is already the launcher's."""
    return [
        *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
        *("--cap-drop", "ALL", "--seccomp", str(seccomp_descriptor)),
        *("--die-with-parent", "--as-pid-1", "--chdir", folder),
    ]
