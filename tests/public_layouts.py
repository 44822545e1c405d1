"""The layouts of public datasets, in small, with generated pixels and their right readings.

`cause` is what a refusal has to name to be a true one. `named` is what a warning has to name.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from data_support import FILES, photo, write
from PIL import Image


class Right(NamedTuple):
    task: str
    splits: dict[str, int]
    labels: list[str] | None = None
    cause: str | None = None
    named: str | None = None
    masks: str = ""  # a part of each mask's path
    ask: str | None = None


LAYOUTS = {}
SOME = range(3)


def layout(function):
    LAYOUTS[function.__name__] = function
    return function


def mask(path, value=255, colour=False):
    pixels = np.zeros((80, 100, 3) if colour else (80, 100), np.uint8)
    pixels[20:50, 20:50] = value
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


@layout
def ade20k(root):
    for folder, short in (("training", "train"), ("validation", "val")):
        for n in SOME:
            photo(root / f"images/{folder}/ADE_{short}_{n:08}.jpg")
            mask(root / f"annotations/{folder}/ADE_{short}_{n:08}.png", 1)
    write(root / "objectInfo150.txt", "Idx\tRatio\tTrain\tVal\tName\n1\t0.15\t11664\t1172\twall\n")
    write(root / "sceneCategories.txt", "".join(f"ADE_train_{n:08} airport\n" for n in SOME))
    return Right("seg", {"train": 3, "val": 3})


@layout
def camvid(root):
    for split in ("train", "val", "test"):
        for n in SOME:
            photo(root / f"{split}/0001TP_{split}{n}.png")
            mask(root / f"{split}_labels/0001TP_{split}{n}_L.png", (128, 64, 128), colour=True)
    write(root / "class_dict.csv", "name,r,g,b\nSky,0,0,0\nRoad,128,64,128\n")
    return Right("seg", {"train": 3, "val": 3, "test": 3}, ["Sky", "Road"])


@layout
def oxford_pets(root):
    for n in SOME:
        photo(root / f"images/Abyssinian_{n}.jpg")
        mask(root / f"annotations/trimaps/Abyssinian_{n}.png", 1)
        write(root / f"annotations/xmls/Abyssinian_{n}.xml", FILES["voc"][1])
    write(root / "annotations/list.txt", "".join(f"Abyssinian_{n} 1 1 1\n" for n in SOME))
    return Right("det", {"train": 3}, ["cat", "dog"], named="trimaps")


@layout
def isic_2018(root):
    for start, split in ((0, "Training"), (10, "Validation")):
        for n in SOME:
            name = f"ISIC_{start + n:07}"
            photo(root / f"ISIC2018_Task1-2_{split}_Input/{name}.jpg")
            mask(root / f"ISIC2018_Task1_{split}_GroundTruth/{name}_segmentation.png")
        write(root / f"ISIC2018_Task1-2_{split}_Input/LICENSE.txt", "CC0")
    return Right("seg", {"train": 3, "val": 3})


@layout
def drive(root):
    """`mask` is only the camera's field of view. The vessels are in `1st_manual`."""
    for n in SOME:
        photo(root / f"training/images/2{n}_training.tif")
        mask(root / f"training/1st_manual/2{n}_manual1.gif")
        mask(root / f"training/mask/2{n}_training_mask.gif")
    return Right("seg", {"train": 3}, cause="1st_manual", masks="1st_manual")


@layout
def busi(root):
    for name in ("benign", "malignant", "normal"):
        for n in SOME:
            photo(root / f"{name}/{name} ({n}).png")
            mask(root / f"{name}/{name} ({n})_mask.png", 0 if name == "normal" else 255)
    return Right("cls", {"train": 9}, ["benign", "malignant", "normal"], ask="cls")


@layout
def tiny_imagenet(root):
    for name in ("n01443537", "n01629819"):
        for n in SOME:
            photo(root / f"train/{name}/images/{name}_{n}.JPEG")
        rows = "".join(f"{name}_{n}.JPEG\t0\t10\t63\t58\n" for n in SOME)
        write(root / f"train/{name}/{name}_boxes.txt", rows)
    for n in SOME:
        photo(root / f"val/images/val_{n}.JPEG")
        photo(root / f"test/images/test_{n}.JPEG")
    rows = "".join(f"val_{n}.JPEG\tn01443537\t0\t32\t44\t62\n" for n in SOME)
    write(root / "val/val_annotations.txt", rows)
    write(root / "wnids.txt", "n01443537\nn01629819\n")
    labels = ["n01443537", "n01629819"]
    return Right("cls", {"train": 6, "val": 3}, labels, cause="val_annotations.txt")


@layout
def cub_200(root):
    labels = ["001.Black_footed_Albatross", "002.Laysan_Albatross"]
    names = [f"{name}/{name[4:]}_{n:04}.jpg" for name in labels for n in SOME]
    for name in names:
        photo(root / "images" / name)
    for file, values in {
        "images": names,
        "classes": labels,
        "image_class_labels": [1, 1, 1, 2, 2, 2],
        "train_test_split": [1, 1, 0, 1, 1, 0],
        "bounding_boxes": ["60.0 27.0 30.0 30.0"] * 6,
    }.items():
        write(root / f"{file}.txt", "".join(f"{n} {v}\n" for n, v in enumerate(values, 1)))
    return Right("cls", {"train": 6}, labels, named="train_test_split.txt")


@layout
def food_101(root):
    labels = ["apple_pie", "waffles"]
    names = [f"{name}/{1000 * k + n}" for k, name in enumerate(labels, 1) for n in SOME]
    for name in names:
        photo(root / f"images/{name}.jpg")
    for split, part in (("train", names[:2] + names[3:5]), ("test", names[2::3])):
        write(root / f"meta/{split}.txt", "\n".join(part))
        write(root / f"meta/{split}.json", {k: [n for n in part if k in n] for k in labels})
    write(root / "meta/classes.txt", "\n".join(labels))
    return Right("cls", {"train": 4, "test": 2}, labels, cause="meta")


@layout
def dogs_vs_cats(root):
    """The class is the start of the file's name."""
    for n in SOME:
        for name in (f"train/cat.{n}.jpg", f"train/dog.{n}.jpg", f"test1/{n + 1}.jpg"):
            photo(root / name)
    write(root / "sampleSubmission.csv", "id,label\n1,0\n2,0\n3,0\n")
    return Right("cls", {"train": 6}, ["cat", "dog"], cause="class folders|folder named")


@layout
def ham10000(root):
    for n in range(6):
        photo(root / f"HAM10000_images_part_{n % 2 + 1}/ISIC_{n:07}.jpg")
    rows = (f"HAM_{n},ISIC_{n:07},{'nv' if n < 3 else 'mel'},histo,80.0,male\n" for n in range(6))
    write(root / "HAM10000_metadata.csv", "lesion_id,image_id,dx,dx_type,age,sex\n" + "".join(rows))
    return Right("cls", {"train": 6}, ["mel", "nv"], cause="HAM10000_metadata.csv")


@layout
def kitti_objects(root):
    row = "Car 0.00 0 -1.58 20.0 20.0 50.0 50.0 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"
    for n in SOME:
        photo(root / f"training/image_2/{n:06}.png")
        photo(root / f"training/image_3/{n:06}.png")
        write(root / f"training/label_2/{n:06}.txt", row)
    return Right("det", {"train": 3}, ["Car"], cause="label_2")


@layout
def wider_face(root):
    for split in ("train", "val"):
        names = [f"{e}/{e[3:]}_{split}_{n}.jpg" for e in ("0--Parade", "1--Riot") for n in SOME]
        for name in names:
            photo(root / f"WIDER_{split}/images/{name}")
        rows = "".join(f"{name}\n1\n20 20 30 30 0 0 0 0 0 0\n" for name in names)
        write(root / f"wider_face_split/wider_face_{split}_bbx_gt.txt", rows)
    return Right("det", {"train": 6, "val": 6}, cause="bbx_gt.txt")


@layout
def duts(root):
    for n in SOME:
        photo(root / f"DUTS-TR-Image/sun_{n}.jpg")
        mask(root / f"DUTS-TR-Mask/sun_{n}.png")
    return Right("seg", {"train": 3})


@layout
def loveda(root):
    for k, place in enumerate(("Train/Rural", "Train/Urban", "Val/Rural", "Val/Urban")):
        for n in SOME:
            photo(root / f"{place}/images_png/{3 * k + n}.png")
            mask(root / f"{place}/masks_png/{3 * k + n}.png", 1)
    return Right("seg", {"train": 6, "val": 6})


@layout
def deepglobe(root):
    rows = ["image_id,split,sat_image_path,mask_path"]
    for n in SOME:
        photo(root / f"train/10{n}_sat.jpg")
        mask(root / f"train/10{n}_mask.png", (0, 255, 0), colour=True)
        photo(root / f"valid/20{n}_sat.jpg")
        rows += [f"10{n},train,train/10{n}_sat.jpg,train/10{n}_mask.png"]
        rows += [f"20{n},valid,valid/20{n}_sat.jpg,"]
    write(root / "metadata.csv", "\n".join(rows))
    write(root / "class_dict.csv", "name,r,g,b\nunknown,0,0,0\nforest,0,255,0\n")
    return Right("seg", {"train": 3}, ["unknown", "forest"], named="valid")


@layout
def data_science_bowl(root):
    """A mask file for each nucleus."""
    for n in SOME:
        photo(root / f"stage1_train/{n}f3a/images/{n}f3a.png")
        mask(root / f"stage1_train/{n}f3a/masks/{n}aa1.png")
        mask(root / f"stage1_train/{n}f3a/masks/{n}bb2.png")
    return Right("ins", {"train": 3}, cause="masks")


@layout
def chest_xray(root):
    """Kaggle's archive holds the set, and the set again one level down."""
    for top in ("chest_xray", "chest_xray/chest_xray"):
        for split in ("train", "val", "test"):
            for name in ("NORMAL", "PNEUMONIA"):
                photo(root / f"{top}/{split}/{name}/{name}-{split}.jpeg")
    labels = ["NORMAL", "PNEUMONIA"]
    return Right("cls", {"train": 2, "val": 2, "test": 2}, labels, named="chest_xray")


@layout
def mot17(root):
    for clip in ("MOT17-02", "MOT17-04"):
        for n in SOME:
            photo(root / f"train/{clip}/img1/{n + 1:06}.jpg")
        rows = "".join(f"{n + 1},1,20,20,30,30,1,1,0.9\n" for n in SOME)
        write(root / f"train/{clip}/gt/gt.txt", rows)
        write(root / f"train/{clip}/seqinfo.ini", f"[Sequence]\nname={clip}\n")
    return Right("det", {"train": 6}, cause="gt.txt")


@layout
def shanghaitech_crowds(root):
    for split in ("train", "test"):
        for n in SOME:
            photo(root / f"{split}_data/images/IMG_{n}.jpg")
            write(root / f"{split}_data/ground-truth/GT_IMG_{n}.mat", b"MATLAB 5.0 MAT-file")
    return Right("points", {"train": 3, "test": 3}, cause=r"\.mat")
