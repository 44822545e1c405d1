"""Pins a commit as a release: `python tests/pin_release.py COMMIT`.

It runs that commit's code, never the working tree's, and writes only what is not stored yet.
"""

import sys
import tempfile
from pathlib import Path

from released import history, interface

PARTS = {interface.FILE: interface.write}


def pin(revision):
    commit = history.git("rev-parse", "--verify", f"{revision}^{{commit}}").decode()[:7]
    folder = history.stored(commit)
    folder.mkdir(exist_ok=True)
    for name, write in PARTS.items():
        if not (folder / name).exists():
            with tempfile.TemporaryDirectory() as scratch:
                history.run_in_release(commit, Path(scratch), write, folder)
            print(f"Wrote {folder / name}")


if __name__ == "__main__":
    pin(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
