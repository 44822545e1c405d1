import hashlib
import io
import os
import tarfile
import threading
import time
import zipfile
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from support import snapshot, start_script, weights

import paddlekit as pdx
from paddlekit.errors import DataError, DownloadError, ModelError, PaddlekitError, UsageError
from paddlekit.io import downloads, pickles

CONTENT = np.random.default_rng(0).bytes(4500)


@pytest.fixture
def url(mirror, monkeypatch):
    monkeypatch.setattr(downloads, "FIRST_PAUSE_SECONDS", 0)
    (mirror.root / "a.bin").write_bytes(CONTENT)
    return f"{mirror.url}/a.bin"


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        ([503, 429], [None] * 3),
        (["cut"] * 4, [None, *(f"bytes={n}000-" for n in (1, 2, 3, 4))]),
        (["cut", "no ranges"], [None, "bytes=1000-"]),
        (["cut", 416], [None, "bytes=1000-", None]),
    ],
)
def test_retries_and_resumes(faults, ranges, url, mirror):
    mirror.faults = list(faults)
    path = pdx.utils.download(url, "here", hashlib.md5(CONTENT).hexdigest())
    assert Path(path).read_bytes() == CONTENT and pdx.utils.download(url, "here") == path
    assert [asked for _, asked in mirror.requests] == ranges


@pytest.mark.parametrize("later", [CONTENT, CONTENT[::-1]])
def test_a_later_call_resumes_unless_the_file_changed(later, url, mirror):
    mirror.faults = ["cut", 500, 500]
    with pytest.raises(DownloadError, match="500"):
        pdx.utils.download(url, ".")
    assert not Path("a.bin").exists()
    (mirror.root / "a.bin").write_bytes(later)
    assert Path(pdx.utils.download(url, ".")).read_bytes() == later
    assert mirror.requests[-1][1] == "bytes=1000-"


def test_wrong_files_and_addresses(url, mirror):
    with pytest.raises(DownloadError, match="404"):
        pdx.utils.download(f"{url}2", ".")
    assert len(mirror.requests) == 1
    with pytest.raises(DownloadError, match="MD5"):
        pdx.utils.download(url, ".", "0" * 32)
    Path("a.bin").write_text("mine")
    with pytest.raises(DownloadError, match="MD5"):
        pdx.utils.download(url, ".", hashlib.md5(CONTENT).hexdigest())
    assert Path("a.bin").read_text("utf-8") == "mine"
    with pytest.raises(UsageError, match="http"):
        pdx.utils.download((mirror.root / "a.bin").as_uri(), "other")


def test_two_processes_make_one_request(url, mirror):
    mirror.faults = [gate := threading.Event()]
    code = f"from paddlekit.utils import download as d; print(flush=True); d('{url}', '.')"
    processes = [start_script(code) for _ in range(2)]
    assert all(process.stdout.readline() for process in processes)
    time.sleep(0.3)
    gate.set()
    assert [process.wait(30) for process in processes] == [0, 0]
    assert len(mirror.requests) == 1 and Path("a.bin").read_bytes() == CONTENT


def offer(model, name, mirror, content=None):
    target = mirror.root / model.published_weights(name).address.partition("://")[2]
    target.parent.mkdir(parents=True, exist_ok=True)
    pickles.write(target, weights(model)) if content is None else target.write_bytes(content)


def test_weights_honour_the_offline_switch_and_the_folder(mirror, monkeypatch):
    source, model = pdx.cls.ShuffleNetV2(3), pdx.cls.ShuffleNetV2(3)
    offer(source, "IMAGENET", mirror, b"<html>Please sign in</html>")
    monkeypatch.setattr(pdx, "pretrain_dir", "mine")
    with pytest.raises(DownloadError, match="is not the file"):
        model.net_initialize("IMAGENET")
    offer(source, "IMAGENET", mirror)
    monkeypatch.setenv("PADDLEKIT_OFFLINE", "1")
    with pytest.raises(DownloadError, match=r"switched off.*https://.*put it at mine"):
        model.net_initialize("IMAGENET")
    for setting in ("0", "1"):
        monkeypatch.setenv("PADDLEKIT_OFFLINE", setting)
        model.net_initialize("imagenet")
    assert len(mirror.requests) == 2 and Path("mine/PaddleClas").is_dir()
    assert (weights(model)["head.weight"] == weights(source)["head.weight"]).all()


def test_the_nearest_weights_come_with_a_notice(mirror, capsys):
    offer(pdx.seg.UNet(19, width=4), "CITYSCAPES", mirror)
    pdx.seg.UNet(width=4).net_initialize("COCO")
    assert "no COCO weights today, so it takes the nearest: CITYSCAPES" in capsys.readouterr().err
    assert "ssld" in pdx.cls.ResNet50_vd().published_weights("BAIDU10W").file
    with pytest.raises(ModelError, match=r"it has IMAGENET.*COCO exists for DarkNet53, ResNet34"):
        pdx.det.YOLOv3(3, "ShuffleNetV2").net_initialize("COCO")


def test_the_recipe_tries_the_next_weights_and_never_none(mirror, monkeypatch, shapes, capsys):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *arguments, **named: 1 / 0)
    with pytest.raises(
        DownloadError, match=r"No pretrained weights.*resnet18.*pretrain_weights=None"
    ):
        pdx.train(shapes, epochs=1)
    assert len(mirror.requests) == 2 and not Path("output/epoch_1").exists()
    offer(pdx.cls.ResNet18(), "PADDLECLAS", mirror)
    capsys.readouterr()
    assert pdx.train(shapes, epochs=1, image_size=32, save_optimizer=False).completed_epochs == 1
    said = capsys.readouterr().err
    assert "Trying PaddleClas's ResNet18" in said and "Loaded PaddleClas's ResNet18" in said


def tar_of(path, *members):
    with tarfile.open(path, "w:gz") as archive:
        for name, kind, target in (("data/a.txt", tarfile.REGTYPE, ""), *members):
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.size = kind, target, 2 * (kind == tarfile.REGTYPE)
            archive.addfile(entry, io.BytesIO(b"hi"))


def test_unpacks_beside_a_users_files(mirror, capsys):
    tar_of(
        mirror.root / "a.tgz",
        ("data/b.txt", tarfile.REGTYPE, ""),
        ("data/c", tarfile.SYMTYPE, "a.txt"),
    )
    Path("here/data").mkdir(parents=True)
    Path("here/data/b.txt").write_text("mine")
    pdx.utils.download_and_decompress(f"{mirror.url}/a.tgz", "here")
    assert [Path("here/data", n).read_text("utf-8") for n in ("a.txt", "b.txt", "c")] == [
        "hi",
        "mine",
        "hi",
    ]
    assert "b.txt" in capsys.readouterr().err


@pytest.mark.parametrize(
    "member",
    [
        *(
            (name, tarfile.REGTYPE, "")
            for name in ("../x", "a/../../x", "..\\x", "C:x", "linked/x")
        ),
        ("{}/x", tarfile.REGTYPE, ""),
        ("data/link", tarfile.SYMTYPE, "../.."),
        ("link", tarfile.LNKTYPE, "../x"),
        ("pipe", tarfile.FIFOTYPE, ""),
    ],
)
def test_members_that_would_land_outside_are_refused(member, tmp_path):
    Path("here").mkdir()
    Path("elsewhere").mkdir()
    if member[0] == "linked/x":
        if os.name == "nt":
            pytest.skip("most accounts on Windows may not make links")
        Path("here/linked").symlink_to(tmp_path / "elsewhere")
    name = member[0].format(tmp_path)
    tar_of("here/a.tgz", (name, *member[1:]))
    with zipfile.ZipFile("here/a.zip", "w") as archive:
        archive.writestr(name if member[1] == tarfile.REGTYPE else "../x", "hi")
    before = snapshot(tmp_path)
    for path in ("here/a.tgz", "here/a.zip"):
        with pytest.raises(DataError, match="outside"):
            pdx.utils.decompress(path)
    assert snapshot(tmp_path) == before


def test_small_helpers():
    assert pdx.utils.seconds_to_hms(3725.9) == "1:2:5"
    assert Path(pdx.utils.path_normalization("a\\b/c")).parts == ("a", "b", "c")
    assert pdx.env_info["place"] in ("cpu", "cuda") and pdx.env_info["num"] >= 1
    pdx.utils.logging.error("only said", exit=False)
    with pytest.raises(PaddlekitError, match="fatal"):
        pdx.utils.logging.error("fatal")
