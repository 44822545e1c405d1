"""PaddleX 1.3's import paths lead to our names, and its later versions' names to an explanation."""

import functools
import importlib

import pytest
from support import run_script

import paddlekit as pdx

SAME = """
    cv.datasets CocoDetection datasets.CocoDetection
    cv.datasets.analysis Seg datasets.Seg
    cv.datasets.change_det_dataset ChangeDetDataset datasets.ChangeDetDataset
    cv.datasets.coco CocoDetection datasets.CocoDetection
    cv.datasets.dataset Dataset datasets.Dataset
    cv.datasets.easydata_cls EasyDataCls datasets.EasyDataCls
    cv.datasets.easydata_det EasyDataDet datasets.EasyDataDet
    cv.datasets.easydata_seg EasyDataSeg datasets.EasyDataSeg
    cv.datasets.imagenet ImageNet datasets.ImageNet
    cv.datasets.seg_dataset SegDataset datasets.SegDataset
    cv.datasets.voc VOCDetection datasets.VOCDetection
    cv UNet seg.UNet
    cv det_transforms det.transforms
    cv.models BaseAPI BaseAPI
    cv.models load_model load_model
    cv.models prune slim.prune
    cv.models MaskRCNN det.MaskRCNN
    cv.models.base BaseAPI BaseAPI
    cv.models.classifier BaseClassifier cls.BaseClassifier
    cv.models.classifier AlexNet cls.AlexNet
    cv.models.deeplabv3p DeepLabv3p seg.DeepLabv3p
    cv.models.fast_scnn FastSCNN seg.FastSCNN
    cv.models.faster_rcnn FasterRCNN det.FasterRCNN
    cv.models.hrnet HRNet seg.HRNet
    cv.models.mask_rcnn MaskRCNN det.MaskRCNN
    cv.models.ppyolo PPYOLO det.PPYOLO
    cv.models.slim.prune analysis slim.prune.analysis
    cv.models.unet UNet seg.UNet
    cv.models.utils.detection_eval coco_error_analysis det.coco_error_analysis
    cv.models.utils.visualize visualize_detection det.visualize
    cv.models.utils.visualize visualize_segmentation seg.visualize
    cv.models.yolo_v3 YOLOv3 det.YOLOv3
    cv.transforms arrange_transforms transforms.arrange_transforms
    cv.transforms seg_transforms seg.transforms
    cv.transforms.cls_transforms Compose cls.transforms.Compose
    cv.transforms.det_transforms Compose det.transforms.Compose
    cv.transforms.seg_transforms Compose seg.transforms.Compose
    transforms cls_transforms cls.transforms
"""


@pytest.mark.parametrize(
    "row", SAME.strip().splitlines(), ids=lambda row: ".".join(row.split()[:2])
)
def test_a_long_path_gives_the_same_object(row):
    module, name, usual = row.split()
    found = getattr(importlib.import_module(f"paddlekit.{module}"), name)
    assert found is functools.reduce(getattr, usual.split("."), pdx)


def test_long_paths_work_first_in_a_script_and_need_no_paddle():
    script = """
import sys
from paddlekit.cv.transforms.det_transforms import Compose
from paddlekit.cv.models.utils.seg_eval import ConfusionMatrix
import paddlekit as pdx
import paddlekit.cv.datasets.voc
from paddlekit.cv.datasets import voc
print(pdx.cv.datasets.CocoDetection.__name__, pdx.cv.models.utils.seg_eval.ConfusionMatrix.__name__)
print(voc.VOCDetection.__name__, "paddle" in sys.modules)
"""
    assert run_script(script).split() == [
        "CocoDetection",
        "ConfusionMatrix",
        "VOCDetection",
        "False",
    ]


def test_class_colours_are_pascal_vocs():
    colours = pdx.cv.models.utils.visualize.get_color_map_list(21)
    assert colours[:3] == [[0, 0, 0], [128, 0, 0], [0, 128, 0]]
    assert (colours[15], colours[20], len(colours)) == ([192, 128, 128], [0, 64, 128], 21)


@pytest.mark.parametrize(
    ("version", "line"),
    [
        (2, "from paddlekit import transforms as T; T.Compose([T.Normalize()])"),
        (2, "import paddlekit.transforms as T; steps = [T.RandomResizeByShort([640])]"),
        (2, "from paddlekit.cv import transforms as T; T.MixupImage()"),
        (2, "from paddlekit.transforms import Compose"),
        (2, "from paddlekit.cv.transforms import Compose"),
        (2, "from paddlekit.cv.transforms.operators import Resize"),
        (2, "from paddlekit.tools import YOLOAnchorCluster"),
        (2, "from paddlekit.cls import Xception71"),
        (2, "pdx.seg.DeepLabV3P(num_classes=3)"),
        (2, "pdx.cls.HRNet_W18_C(num_classes=3)"),
        (2, "pdx.visualize_det"),
        (3, "from paddlekit import create_pipeline"),
        (3, "pdx.create_model('PP-LCNet_x1_0')"),
    ],
)
def test_a_script_for_a_later_version_is_told_so(version, line):
    words = f"for PaddleX {version}.*docs/migrating.md"
    with pytest.raises((AttributeError, ImportError), match=words):
        exec(line, {"pdx": pdx})


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("from paddlekit.cv.nets.resnet import ResNet", "its `net`"),
        ("from paddlekit.cv.models.utils.pretrain_weights import coco_pretrain", "docs/weights.md"),
    ],
)
def test_a_module_that_is_left_out_names_its_heir(line, cure):
    with pytest.raises(ImportError, match=cure):
        exec(line)


def test_other_missing_names_blame_no_version():
    assert not hasattr(pdx.transforms, "Compose") and not hasattr(pdx.cv, "nets")
    with pytest.raises(AttributeError, match=r"'vizualize'. Did you mean 'visualize'\?$"):
        pdx.transforms.vizualize  # noqa: B018
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("paddlekit.cv.modles")
