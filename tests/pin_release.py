"""Pins a commit as a release: `python tests/pin_release.py COMMIT`.

It runs that commit's code, never the working tree's, and writes only what is not stored yet.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from released import documented, folders, history, interface, outputs, snapshots


def pin(revision):
    commit = history.git("rev-parse", "--verify", f"{revision}^{{commit}}").decode()[:7]
    folder = history.stored(commit)
    parts = {
        interface.FILE: (interface.write,),
        folders.SMALL: (folders.write_small,),
        outputs.FILE: (outputs.write, folder / folders.SMALL),
    }
    for name, (write, *inputs) in parts.items():
        if (folder / name).exists():
            continue
        # Moved into place when whole, as half a part would never be completed.
        with tempfile.TemporaryDirectory() as scratch:
            history.run_in_release(commit, Path(scratch), write, Path(scratch), *inputs)
            if name != folders.SMALL:
                whole = snapshots.read(Path(scratch, name))
                shown = documented.only_shown(whole, documented.words_of(commit))
                snapshots.write(Path(scratch, name), shown)
            folder.mkdir(exist_ok=True)
            shutil.move(Path(scratch, name), folder / name)
        print(f"Wrote {folder / name}")


if __name__ == "__main__":
    pin(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
