"""`egressguard scan` on a large tree, beside Kingfisher: scripts/bench detect_tree [FOLDER]

The default folder is this environment's site-packages.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from detect_peers import EGRESSGUARD, kingfisher
from harness import interleave, report


def main():
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else sysconfig.get_path("purelib")).resolve()
    sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {
            "EGRESSGUARD_HOME": f"{scratch}/state",
            "XDG_CACHE_HOME": f"{scratch}/cache",
        }

        def run(command, expected, processor):
            before = os.times()
            result = subprocess.run(command, cwd=scratch, env=environment, capture_output=True)
            after = os.times()
            processor.append(sum(after[2:4]) - sum(before[2:4]))
            assert result.returncode in expected, result.stderr

        times = interleave(
            {
                "ours": lambda: run([EGRESSGUARD, "scan", "--json", "--no-ignore", folder], (0, 1), ours),
                "kingfisher": lambda: run(kingfisher(folder), (0, 200), theirs),
            },
            rounds=3,
        )
    detail = f"{times['ours']:.2f} s against {times['kingfisher']:.2f} s"
    detail += f"; processor time {min(ours):.1f} s against {min(theirs):.1f} s"
    case = f"scan of {sum(sizes) / 1e6:,.0f} MB in {len(sizes):,} files"
    report(case, times["kingfisher"] / times["ours"], "x Kingfisher", detail, at_least=1)


if __name__ == "__main__":
    main()
