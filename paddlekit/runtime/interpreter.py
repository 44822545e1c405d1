"""Starts a fresh Python that imports what this one does."""

import json
import sys
from pathlib import Path

_BOOTSTRAP = (
    "import sys; sys.path = [entry for entry in sys.path if entry]; import importlib, json; "
    "sys.path[:] = json.loads(sys.argv[1]); "
    "importlib.import_module(sys.argv[2]).main(*sys.argv[3:])"
)


def python_command(module: str, *arguments: object) -> list[str]:
    """The command that calls `module.main(*arguments)`, with the arguments as strings."""
    search_path = json.dumps([str(Path(entry).absolute()) for entry in sys.path])
    return [sys.executable, "-c", _BOOTSTRAP, search_path, module, *map(str, arguments)]
