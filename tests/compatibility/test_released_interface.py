"""A program that follows a release's docs finds the names, arguments and options that it used."""

import pytest
from released import documented, history, interface, snapshots
from released.compare import breaks
from released.intended import unintended


def pinned(commit):
    return snapshots.read(history.stored(commit) / interface.FILE)


def test_the_releases_stay_pinned():
    assert {"3d08261", "6d41a4e"} <= set(history.RELEASES)


def test_only_what_the_docs_show_is_pinned():
    words = documented.words_in("Call `pdx.Model(card=1)`, and then its `predict`, to adopt it.")
    model = {"parameters": ["card=1", "_small=None"], "bases": ["paddlekit.Base", "Exception"]}
    hidden = ["Base", "Base.predict", "Model.adopt", "Model.card"]
    whole = {f"paddlekit.{name}": {} for name in ["Model.predict", "Model.__len__", *hidden]}
    whole.update({"paddlekit.Model": model, "paddlekit train --seed": {}})
    assert documented.only_shown(whole, words) == {
        "paddlekit.Model": {"parameters": ["card=1"], "bases": ["Exception"]},
        "paddlekit.Model.predict": {},
        "paddlekit.Model.__len__": {},
        "paddlekit train --seed": {},
    }


@pytest.mark.parametrize("commit", history.RELEASES)
def test_nothing_is_lost_or_changed(commit):
    snapshot = pinned(commit)
    found = unintended(breaks(snapshot, interface.describe(snapshot)))
    assert not found, "\n".join(found)


@pytest.mark.slow
@pytest.mark.parametrize("commit", history.RELEASES)
def test_the_snapshot_is_what_its_commit_gives(commit, tmp_path):
    history.run_in_release(commit, tmp_path, interface.write, tmp_path)
    whole = snapshots.read(tmp_path / interface.FILE)
    assert documented.only_shown(whole, documented.words_of(commit)) == pinned(commit)
