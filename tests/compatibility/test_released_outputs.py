"""Commands, the server and loaded models answer with every key that they had in each release."""

import pytest
from released import documented, folders, history, outputs, snapshots
from released.compare import breaks
from released.intended import unintended

PINNED = {c: snapshots.read(history.stored(c) / outputs.FILE) for c in history.RELEASES}
CASES = [
    pytest.param(commit, case, marks=pytest.mark.slow if case in outputs.SLOW else ())
    for commit, snapshot in PINNED.items()
    for case in outputs.cases_in(snapshot)
]


@pytest.mark.parametrize(("commit", "case"), CASES)
def test_no_key_is_lost(commit, case):
    own = {name: facts for name, facts in PINNED[commit].items() if name.split()[0] == case}
    found = unintended(breaks(own, outputs.describe(case, history.stored(commit) / folders.SMALL)))
    assert not found, "\n".join(found)


def test_the_first_release_keeps_its_cases():
    assert len(outputs.cases_in(PINNED["3d08261"])) == 24


def test_a_lost_or_moved_key_is_noticed():
    def snapshot(answer):
        return {"predict": {"keys": sorted(outputs.key_paths(answer))}}

    before = snapshot([{"image": "a", "found": [{"score": 1}]}])
    assert breaks(before, snapshot([{"image": "b", "found": [{"score": 0, "new": 1}]}])) == []
    assert breaks(before, snapshot([{"image": "a", "found": [{"confidence": 1}]}]))
    assert breaks(before, snapshot([{"image": "a", "found": {"score": 1}}]))


@pytest.mark.slow
@pytest.mark.parametrize("commit", history.RELEASES)
def test_the_snapshot_is_what_its_commit_gives(commit, tmp_path):
    inputs = [history.stored(commit) / name for name in (folders.SMALL, outputs.FILE)]
    history.run_in_release(commit, tmp_path, outputs.write, tmp_path, *inputs)
    whole = snapshots.read(tmp_path / outputs.FILE)
    assert documented.only_shown(whole, documented.words_of(commit)) == PINNED[commit]
