"""Text reads as it was typed, or a message names the file and the cure."""

from pathlib import Path

import pytest

from paddlekit.errors import DataError, UsageError
from paddlekit.utils.text import one_dataset, read_text

CHINESE = ["狗", "人", "安全帽", "划痕", "苹果", "烟雾"]
WESTERN = ["Größe", "café", "niño", "Tür", "maçã", "Öl", "blåbær", "défaut de soudure"]
FORMS = ["{}\n", '{{"label": "{}"}}', "<object><name>{0}</name><xmin>12</xmin></object>\n" * 30]


def saved(text, encoding, name="a.txt"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


@pytest.mark.parametrize("form", FORMS, ids=["alone", "json", "repeated"])
@pytest.mark.parametrize(
    ("names", "encoding"),
    [(CHINESE, "gbk"), (WESTERN, "cp1252")]
    + [(CHINESE + WESTERN, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32")],
)
def test_names_read_as_typed(names, encoding, form, caplog):
    texts = [form.format(name) for name in names]
    assert [read_text(saved(text, encoding)) for text in texts] == texts
    assert ("a.txt is not UTF-8" in caplog.text) is not encoding.startswith("utf-8")


def test_a_name_far_into_a_file_decides():
    text = "0 0.5 0.5 0.1 0.1\n" * 20_000 + "Größe"
    assert read_text(saved(text, "cp1252")) == text


@pytest.mark.parametrize(
    ("name", "encoding", "other"),
    [("狗", "gbk", "猫"), ("狗", "gbk", "café猫"), ("Tür", "cp1252", "é")],
)
def test_utf8_stays_utf8_beside_other_files(name, encoding, other):
    with one_dataset(None):
        paths = saved(name, encoding, "a.txt"), saved(other, "utf-8", "b.txt")
        assert [read_text(path) for path in paths] == [name, other]


@pytest.mark.parametrize(("other", "encoding"), [("猫", "gbk"), ("Größe", "cp1252")])
def test_a_file_that_may_be_gbk_like_the_others_stops_the_reading(other, encoding):
    paths = saved("狗", "gbk", "a.txt"), saved(other, encoding, "b.txt")  # GBK's 猫 is UTF-8's è
    with pytest.raises(DataError, match=r"a\.txt as gb18030.*b\.txt.*--encoding"), one_dataset():
        list(map(read_text, paths))


def test_ascii_agrees_with_any_encoding(caplog):
    with one_dataset(None):
        read_text(saved("狗", "gbk", "a.txt"))
        read_text(saved("dog", "utf-8", "b.txt"))
    assert "differ" not in caplog.text


def test_a_named_encoding_is_used_without_a_word(caplog):
    with one_dataset("GBK"):
        assert read_text(saved("猫", "gbk")) == "猫"  # which is also UTF-8's è
    with one_dataset("cp1251"):
        assert read_text(saved("кот", "cp1251")) == "кот"
    assert not caplog.text and read_text(saved("猫", "gbk")) == "è"


def test_a_wrong_encoding_is_refused():
    with one_dataset("utf-8"), pytest.raises(DataError, match=r"a\.txt is not utf-8"):
        read_text(saved("狗", "gbk"))
    for name in ("klingon", "hex"):
        with pytest.raises(UsageError, match="no encoding"), one_dataset(name):
            pass


def test_binary_files_are_refused():
    Path("a.txt").write_bytes(bytes(range(256)))
    with pytest.raises(DataError, match=r"a\.txt is not text"):
        read_text(Path("a.txt"))
