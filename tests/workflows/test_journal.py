"""The journal from which interrupted drafting goes on."""

import pytest

from paddlekit.io.storage.home import cache_folder
from paddlekit.workflows.labelling.journal import Journal


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "home"))


def test_a_later_run_has_the_values_of_its_own_job_only():
    with pytest.raises(KeyboardInterrupt), Journal(["cat"], list[float]) as journal:
        journal.put(b"a", [0.5])
        journal.put(b"b", [])
        raise KeyboardInterrupt
    with Journal(["cat"], list[float]) as journal:
        assert [journal.get(key) for key in (b"a", b"b", b"c")] == [[0.5], [], None]
    with Journal(["dog"], list[float]) as journal:
        assert journal.get(b"a") is None


def test_a_file_that_is_cut_anywhere_loses_only_its_last_records():
    with Journal("job", str) as journal:
        journal.put(b"a", "first")
        journal.put(b"b", "other")
    (path,) = cache_folder("drafts").glob("*/*")
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with Journal("job", str) as journal:
            assert journal.get(b"a") == ("first" if length >= len(whole) // 2 else None)
            assert journal.get(b"b") is None
    with Journal("job", str) as journal:
        journal.put(b"b", "again")
    with Journal("job", str) as journal:
        assert (journal.get(b"a"), journal.get(b"b")) == ("first", "again")


def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path):
    (tmp_path / "home").touch()
    with Journal("job", int) as journal:
        journal.put(b"a", 3)
        assert journal.get(b"a") == 3
