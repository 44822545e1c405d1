"""Text reads as it was typed, or a message names the file and the cure."""

import random
from pathlib import Path

import pytest

from paddlekit.data.context import ReadContext
from paddlekit.errors import DataError, UsageError
from paddlekit.io.text.encodings import read_text

CHINESE = ["狗", "人", "安全帽", "划痕", "苹果", "烟雾"]
WESTERN = ["Größe", "café", "niño", "Tür", "maçã", "Öl", "blåbær", "défaut de soudure"]
FORMS = ["{}\n", '{{"label": "{}"}}', "<object><name>{0}</name><xmin>12</xmin></object>\n" * 30]


def saved(text, encoding, name="a.txt"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


@pytest.mark.parametrize("form", FORMS, ids=["alone", "json", "repeated"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_reads_as_typed(encoding, form, caplog):
    texts = [form.format(name) for name in CHINESE + WESTERN]
    assert [read_text(saved(text, encoding)) for text in texts] == texts and not caplog.text


@pytest.mark.parametrize("form", FORMS, ids=["alone", "json", "repeated"])
@pytest.mark.parametrize(
    ("names", "encoding"),
    [(CHINESE, "gbk"), (WESTERN, "cp1252"), (["кот"], "cp1251"), (["ねこ"], "cp932")],
)
def test_a_few_words_in_a_code_page_need_its_name(names, encoding, form):
    for text in map(form.format, names):
        with pytest.raises(DataError, match=r"a\.txt.*--encoding"):
            read_text(saved(text, encoding))
        assert read_text(saved(text, encoding), encoding=encoding) == text


def test_xml_that_declares_gbk_needs_no_option():
    text = '<?xml version="1.0" encoding="gbk"?><name>苹果</name>'
    assert read_text(saved(text, "gbk")) == read_text(saved(text, "utf-8")) == text


def test_a_name_far_into_a_file_counts():
    text = "0 0.5 0.5 0.1 0.1\n" * 20_000 + "Größe"
    assert read_text(saved(text, "utf-8")) == text
    with pytest.raises(DataError, match="--encoding"):
        read_text(saved(text, "cp1252"))


def test_valid_utf8_is_never_garbled():
    rng = random.Random(0)
    letters = [*"ab +-~{}=,\n<>Ääéßøñкот", *"猫狗苹果ねこ고😀"]
    for _ in range(300):
        text = "".join(rng.choices(rng.sample(letters, 3), k=rng.randint(0, 12)))
        assert read_text(saved(text, "utf-8")) == text


@pytest.mark.parametrize(("names", "named"), [(CHINESE, "gbk"), (WESTERN, "cp1252")])
def test_unicode_stays_as_it_is_beside_files_in_a_named_encoding(names, named):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert [read_text(saved(name, encoding), encoding=named) for name in names] == names


def test_a_named_encoding_is_used_without_a_word(caplog):
    assert ReadContext("GBK").text(saved("猫", "gbk")) == "猫"  # which is also UTF-8's è
    assert ReadContext("cp1251").text(saved("кот", "cp1251")) == "кот"
    assert not caplog.text and read_text(saved("猫", "gbk")) == "è"


def test_a_wrong_encoding_is_refused():
    with pytest.raises(DataError, match=r"a\.txt is not utf-8"):
        ReadContext("utf-8").text(saved("狗", "gbk"))
    for name in ("klingon", "hex"):
        with pytest.raises(UsageError, match="no encoding"):
            ReadContext(name)


def test_binary_files_are_refused():
    Path("a.txt").write_bytes(bytes(range(256)))
    with pytest.raises(DataError, match=r"a\.txt is not text"):
        read_text(Path("a.txt"))
