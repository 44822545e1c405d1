import shutil
from pathlib import Path

import numpy as np
import pytest

import paddlekit as pdx
from paddlekit.cls import transforms as T
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import write_image


def put(*names):
    for name in names:
        write_image(Path("data", name), np.zeros((8, 8, 3), np.uint8))


def listed(lines, labels="cat\ndog\n", encoding="utf-8"):
    Path("list.txt").write_bytes(lines.encode(encoding))
    Path("labels.txt").write_bytes(labels.encode(encoding))
    steps, named = T.Compose([T.Normalize()]), "gbk" if encoding == "gbk" else None
    return pdx.datasets.ImageNet("data", "list.txt", "labels.txt", steps, encoding=named)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lists_as_editors_save_them(encoding, newline):
    put("猫/my cat (2).png", "狗/b.png")
    lines = newline.join(["猫\\my cat (2).png 0", "", "  狗/b.png\t1  ", ""])
    dataset = listed(lines, f"猫{newline}狗{newline * 2}", encoding)
    assert dataset.labels == ["猫", "狗"]
    paths = [str(Path("data", name)) for name in ("猫/my cat (2).png", "狗/b.png")]
    assert dataset.file_list == [[paths[0], 0], [paths[1], 1]]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("a.png 0\na.png 2", "line 2: class id 2"),
        ("a.png cat", "line 1: expected"),
        ("a.png -1", "line 1: expected"),
        ("a.png 0\nlost.png 1", r"lost\.png \(line 2\)"),
        ("\n", "is empty"),
    ],
)
def test_bad_lists(lines, words):
    put("a.png")
    with pytest.raises(DataError, match=words):
        listed(lines)


def test_generator():
    put("a.png")
    dataset = listed("a.png 1\n" * 5)
    assert [len(batch) for batch in dataset.generator(2)()] == [2, 2]
    dataset.set_num_samples(3)
    batches = list(dataset.generator(2, drop_last=False)())
    assert [len(batch) for batch in batches] == [2, 1]
    assert batches[0][0][0].shape == (8, 8, 3) and batches[0][0][1] == 1


@pytest.mark.parametrize("prefixes", [[""], ["train/", "valid/"], ["unpacked/Train/"]])
def test_class_folders_among_junk(prefixes):
    for prefix in prefixes:
        put(*(f"{prefix}{name}/{i}.png" for name in ("dog", "cat") for i in range(5)))
        put(f"{prefix}cat/._0.png", f"{prefix}__MACOSX/a.png", f"{prefix}.checkpoints/a.png")
        Path(f"data/{prefix}cat/Thumbs.db").touch()
    found = read_folder("data").with_val_split(0)
    assert found.labels == ["cat", "dog"]
    sizes = [len(found.splits[split]) for split in ("train", "val")]
    assert sizes == ([10, 10] if len(prefixes) == 2 else [8, 2])
    assert all(found.labels[i] == path.parent.name for path, i in found.splits["val"])


def test_drawn_split_follows_the_seed_and_survives_a_move():
    def held_out(root, seed):
        splits = read_folder(root).with_val_split(seed).splits
        assert not set(splits["train"]) & set(splits["val"])
        return [path.relative_to(root) for path, _ in splits["val"]]

    put(*(f"{name}/{i}.png" for name in "ab" for i in range(20)))
    shutil.copytree("data", "moved")
    assert held_out("data", 1) == held_out("moved", 1) != held_out("data", 2)


def test_val_classes_must_be_trains():
    put("train/cat/a.png", "train/dog/a.png", "val/owl/a.png")
    with pytest.raises(DataError, match="owl"):
        read_folder("data")
