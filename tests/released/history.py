"""The pinned releases, and a way to run their code as git history has it."""

import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
STORED = TESTS / "stored"
RELEASES = sorted(path.name.removeprefix("release-") for path in STORED.glob("release-*"))

_CALL = """
import pathlib, pkgutil, sys, paddlekit
code, function, *paths = sys.argv[1:]
assert pathlib.Path(code).samefile(pathlib.Path(paddlekit.__file__).parents[1]), paddlekit.__file__
pkgutil.resolve_name(function)(*map(pathlib.Path, paths))
"""


def stored(commit):
    return STORED / f"release-{commit}"


def git(*arguments):
    done = subprocess.run(["git", "-C", TESTS.parent, *arguments], capture_output=True, check=False)
    if done.returncode:
        raise LookupError(
            f"git {' '.join(arguments)} failed. This needs a clone with its whole history. "
            f"{done.stderr.decode(errors='replace')}"
        )
    return done.stdout


def run_in_release(commit, scratch, function, *paths):
    """Call `function(*paths)` in a process whose paddlekit is that commit's."""
    code, work = scratch / "code", scratch / "work"
    archive = git("archive", "--format=zip", f"{commit}^{{commit}}", "paddlekit")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(code)
    work.mkdir()
    name = f"{function.__module__}:{function.__name__}"
    subprocess.run(
        [sys.executable, "-c", _CALL, code, name, *paths],
        cwd=work,
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(code), str(TESTS)])},
        check=True,
    )
