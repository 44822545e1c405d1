import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from data_support import checked
from discovery_support import build, photos, read

from paddlekit.errors import DataError


@pytest.fixture(autouse=True)
def picture(monkeypatch, tmp_path):
    monkeypatch.setenv("PADDLEKIT_HOME", str(tmp_path / "cache"))
    build(photos("cat/c{}.jpg", "dog/d{}.jpg"), "source/pets")
    return Path("source/pets/cat/c0.jpg").read_bytes()


def unpacked_files():
    return [p for p in Path("cache/datasets").glob("*/**/*") if p.is_file()]


def tar(*members):
    """Each is a name and its bytes, or a name, a type and what it links to."""
    with tarfile.open("data.tar", "w") as file:
        for name, *rest in members:
            entry, content = tarfile.TarInfo(name), b""
            if len(rest) == 2:
                entry.type, entry.linkname = rest
            else:
                entry.size = len(content := rest[0])
            file.addfile(entry, io.BytesIO(content))
    return "data.tar"


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_reads_as_its_folder_and_is_unpacked_once(form):
    def held_out(source):
        found = read(source).found.with_val_split(0)
        return [(path.relative_to(found.root), n) for path, n in found.splits["val"]]

    archive = shutil.make_archive("data", form, "source")
    assert held_out(archive) == held_out("source")
    first = {path: path.stat().st_mtime_ns for path in unpacked_files()}
    read(archive)
    assert len(first) == 8 and first == {p: p.stat().st_mtime_ns for p in unpacked_files()}
    build(photos("owl/o.jpg"), "source/pets")
    assert read(shutil.make_archive("data", form, "source")).found.labels == ["cat", "dog", "owl"]


def test_check_takes_an_archive(capsys):
    status, facts = checked(capsys, shutil.make_archive("data", "zip", "source"))
    assert (status, facts["labels"]) == (0, ["cat", "dog"])
    assert Path("paddlekit_check.html").is_file()


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_names_in_the_packing_machines_encoding(encoding, picture):
    names = ["苹果手机", "香蕉牛奶"]
    raw = [name.encode(encoding) for name in names]
    with zipfile.ZipFile("data.zip", "w") as file:
        for letter, name in zip("QZ", raw, strict=True):
            file.writestr(f"{letter * len(name)}/a.jpg", picture)
    content = Path("data.zip").read_bytes()
    for letter, name in zip((b"Q", b"Z"), raw, strict=True):
        content = content.replace(letter * len(name), name)
    Path("data.zip").write_bytes(content)
    assert read("data.zip").found.labels == names


def test_links_within_become_copies(picture):
    links = ("b/1.jpg", tarfile.SYMTYPE, "../a/1.jpg"), ("b/2.jpg", tarfile.LNKTYPE, "a/1.jpg")
    assert read(tar(*links, ("a/1.jpg", picture))).sizes == {"train": 3}
    assert not any(path.is_symlink() for path in unpacked_files())


@pytest.mark.parametrize(
    ("member", "reason"),
    [
        (("../../../out.jpg", b"x"), "lies outside"),
        (("a\\..\\..\\..\\..\\out.jpg", b"x"), "lies outside"),
        (("{}/out.jpg", b"x"), "lies outside"),
        (("b", tarfile.SYMTYPE, "../../../source"), "a link to outside"),
        (("b", tarfile.SYMTYPE, "a"), "a link to no file"),
        (("b", tarfile.FIFOTYPE, ""), "a device"),
        (("a/1.jpg", b"x"), "twice"),
        (("a/" * 65 + "1.jpg", b"x"), "over the limit of 64"),
    ],
)
def test_what_is_unsafe_is_refused_and_leaves_nothing(member, reason, tmp_path):
    with pytest.raises(DataError, match=reason):
        read(tar(("a/1.jpg", b"x"), (member[0].format(tmp_path), *member[1:])))
    assert not unpacked_files() and not list(tmp_path.rglob("out.jpg"))


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ("io.archives.MAX_MEMBERS", "2 files"),
        ("data.discovery.archives.SMALL_BYTES", ".* bytes"),
    ],
)
def test_limits(limit, reason, monkeypatch):
    monkeypatch.setattr(f"paddlekit.{limit}", 2)
    with zipfile.ZipFile("data.zip", "w", zipfile.ZIP_DEFLATED) as file:
        for name in "abc":
            file.writestr(name, bytes(1 << 20))
    with pytest.raises(DataError, match=f"limit of {reason}"):
        read("data.zip")


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_an_archive_that_is_cut_off(form):
    archive = shutil.make_archive("data", form, "source")
    lengths = [0, Path(archive).stat().st_size // 2]
    if form == "tar":
        with tarfile.open(archive) as file:
            lengths.append(file.getmembers()[-1].offset)  # between two files
    for length in reversed(lengths):
        os.truncate(archive, length)
        with pytest.raises(DataError, match="not a whole tar or zip"):
            read(archive)
    assert not unpacked_files()


def test_a_folder_that_holds_only_an_archive_points_to_it():
    shutil.make_archive("data/pets", "zip", "source")
    with pytest.raises(DataError, match=r"Give the archive itself: data.pets\.zip"):
        read()
