"""Finds which Python names a release's user docs show, since only those are promised."""

import re

from released import history

_FOR_DEVELOPERS = {"docs/architecture.md", "docs/compatibility.md"}
_CODE = re.compile(r"```.*?```|`[^`]+`", re.DOTALL)
# After a dot, at the start of a code span, or overridden. In `f(name=1)` it is only a parameter.
_SHOWN = re.compile(r"(?:\.|`|def )(\w+)\b(?!=)")
# The docs show these by their syntax, as in `model(image)` and `len(result)`.
_OPERATORS = {"__call__", "__getitem__", "__iter__", "__len__"}
# The first release had no manual that was meant as a promise, so the second's decides for it.
_DOCS_OF = {"3d08261": "6d41a4e"}


def words_in(page, is_script=False):
    """The names that a Markdown page shows as code, or that a script uses."""
    return {
        word
        for code in ([page] if is_script else _CODE.findall(page))
        for word in _SHOWN.findall(code)
    }


def words_of(commit):
    """The names that the README, the manual and the tutorials of that release show."""
    commit = _DOCS_OF.get(commit, commit)
    listing = history.git("ls-tree", "-r", "--name-only", commit, "README.md", "docs", "tutorials")
    words = set()
    for path in set(listing.decode().splitlines()) - _FOR_DEVELOPERS:
        if path.endswith((".md", ".py")):
            text = history.git("show", f"{commit}:{path}").decode()
            words |= words_in(text, is_script=path.endswith(".py"))
    return words


def _is_shown(name, words):
    """Every part of a dotted name must be. Commands and routes have no dot, so they stay."""
    return set(name.rpartition(" ")[2].split(".")[1:]) <= words | _OPERATORS


def only_shown(snapshot, words):
    """The snapshot without the names, base classes and private parameters that no doc shows."""
    kept = {}
    for name, facts in snapshot.items():
        if _is_shown(name, words):
            facts = kept[name] = dict(facts)
            if bases := [base for base in facts.pop("bases", ()) if _is_shown(base, words)]:
                facts["bases"] = bases
            if "parameters" in facts:
                facts["parameters"] = [p for p in facts["parameters"] if not p.startswith("_")]
    return kept
