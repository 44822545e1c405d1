"""A program written against any release finds the names, arguments and options that it used."""

import pytest
from released import history, interface, snapshots
from released.compare import breaks

# A higher limit takes every request that the lower one took.
RAISED_LIMITS = {"paddlekit serve --max-pixels: `default` was 50000000, and is 67108864"}


def pinned(commit):
    return snapshots.read(history.stored(commit) / interface.FILE)


def test_the_first_release_stays_pinned():
    assert "3d08261" in history.RELEASES


@pytest.mark.parametrize("commit", history.RELEASES)
def test_nothing_is_lost_or_changed(commit):
    snapshot = pinned(commit)
    found = sorted(set(breaks(snapshot, interface.describe(snapshot))) - RAISED_LIMITS)
    assert not found, "\n".join(found)


@pytest.mark.slow
@pytest.mark.parametrize("commit", history.RELEASES)
def test_the_snapshot_is_what_its_commit_gives(commit, tmp_path):
    history.run_in_release(commit, tmp_path, interface.write, tmp_path)
    assert snapshots.read(tmp_path / interface.FILE) == pinned(commit)
