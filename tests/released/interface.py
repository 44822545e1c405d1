"""The part of a release that can be described without running a model."""

from pathlib import Path

from released import commands, names, snapshots

FILE = "interface.yml"


def describe(pinned=None):
    """Of the Python names, those in the snapshot `pinned`, or else all. Writes sample data here."""
    examples = names.Examples(Path.cwd())
    if pinned is None:
        wanted = list(names.public_names(examples))
    else:
        # A name's module or class comes first.
        wanted = sorted(name for name in pinned if name.startswith("paddlekit."))
    return {**names.describe(wanted, examples), **commands.describe()}


def write(folder):
    snapshots.write(folder / FILE, describe())
