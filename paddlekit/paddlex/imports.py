"""Makes PaddleX's deep import paths lead to our modules, and explains the names that we lack."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_PREFIX = "paddlekit."

PATHS = {
    "cv.datasets": "datasets",
    "cv.datasets.analysis": "datasets.analysis",
    "cv.datasets.change_det_dataset": "datasets",
    "cv.datasets.coco": "datasets",
    "cv.datasets.dataset": "data.loading.dataset",
    "cv.datasets.easydata_cls": "datasets",
    "cv.datasets.easydata_det": "datasets",
    "cv.datasets.easydata_seg": "datasets",
    "cv.datasets.imagenet": "datasets",
    "cv.datasets.seg_dataset": "datasets",
    "cv.datasets.voc": "datasets",
    "cv.models.base": "models.base",
    "cv.models.classifier": "cv.models",
    "cv.models.deeplabv3p": "tasks.seg.families.deeplab",
    "cv.models.fast_scnn": "tasks.seg.families.fast_scnn",
    "cv.models.faster_rcnn": "tasks.det.families.rcnn",
    "cv.models.hrnet": "tasks.seg.families.hrnet",
    "cv.models.mask_rcnn": "tasks.ins.families.mask_rcnn",
    "cv.models.ppyolo": "tasks.det.families.yolo",
    "cv.models.slim": "slim",
    "cv.models.slim.prune": "slim.prune",
    "cv.models.unet": "tasks.seg.families.unet",
    "cv.models.utils.detection_eval": "paddlex.api.det_pictures",
    "cv.models.yolo_v3": "tasks.det.families.yolo",
    "cv.transforms": "transforms",
    "cv.transforms.cls_transforms": "cls.transforms",
    "cv.transforms.det_transforms": "det.transforms",
    "cv.transforms.seg_transforms": "seg.transforms",
    "utils.logging": "runtime.logging",
}
"""Each module of PaddleX 1.3's, with the one that holds its public names here."""


def _all_to(home: str, paths: str) -> dict[str, str]:
    return {f"v2.{path}": home for path in paths.split()}


PATHS_OF_2 = {
    **_all_to("v2.datasets", "cv.datasets cv.datasets.coco cv.datasets.imagenet"),
    **_all_to("v2.datasets", "cv.datasets.seg_dataset cv.datasets.voc"),
    **_all_to("v2.models", "cv.models cv.models.base cv.models.classifier cv.models.detector"),
    **_all_to("v2.models", "cv.models.segmenter"),
    **_all_to("cv.models.utils", "cv.models.utils"),
    **_all_to("cv.models.utils.visualize", "cv.models.utils.visualize"),
    **_all_to("v2.det", "cv.models.utils.det_metrics cv.models.utils.det_metrics.coco_utils"),
    **_all_to("v2.transforms", "cv.transforms transforms.operators transforms.batch_operators"),
    **_all_to("v2.transforms", "cv.transforms.operators cv.transforms.batch_operators"),
    **_all_to("v2.tools", "tools.anchor_clustering tools.anchor_clustering.yolo_cluster"),
    **_all_to("tools.convert", "tools.convert"),
    **_all_to("tools.split", "tools.split"),
    **_all_to("utils", "utils"),
    **_all_to("runtime.logging", "utils.logging"),
}
"""The same for PaddleX 2.1, below `paddlekit.v2`."""
_HOMES = PATHS | PATHS_OF_2

_IN_VERSION_1 = {
    "paddlekit.v2": "converter interpret slim",
    "paddlekit.v2.cls": "transforms",
    "paddlekit.v2.det": "transforms",
    "paddlekit.v2.seg": "transforms",
}
_IN_VERSION_2 = {
    "paddlekit": "visualize_det visualize_seg",
    "paddlekit.transforms": """
        ArrangeClassifier ArrangeDetector ArrangeSegmenter BatchRandomResize
        BatchRandomResizeByShort CenterCrop Compose Decode MixupImage Normalize Padding RandomBlur
        RandomCrop RandomDistort RandomExpand RandomHorizontalFlip RandomResize RandomResizeByShort
        RandomScaleAspect RandomVerticalFlip Resize ResizeByLong ResizeByShort
        batch_operators operators
    """,
    "paddlekit.cls": """
        HRNet_W18_C HRNet_W30_C HRNet_W32_C HRNet_W40_C HRNet_W44_C HRNet_W48_C HRNet_W64_C
        ShuffleNetV2_swish Xception71
    """,
    "paddlekit.seg": "DeepLabV3P",
    "paddlekit.tools": "YOLOAnchorCluster",
}
_IN_VERSION_3 = {
    "paddlekit": "build_trainer create_model create_pipeline create_predictor",
    "paddlekit.inference": "create_pipeline create_predictor",
}
_VERSIONS = (
    ("1.3", _IN_VERSION_1, "Write `import paddlekit as pdx`, and leave v2 out of every import."),
    (
        "2",
        _IN_VERSION_2,
        "Write `import paddlekit.v2 as pdx` and `from paddlekit.v2 import transforms`.",
    ),
    ("3", _IN_VERSION_3, "paddlekit follows PaddleX 1.3 and 2.1, so it has to be ported."),
)
_LEFT_OUT = {
    "paddlekit.cv.nets": "PaddleX 1.3's networks are not here; a model's layers are its `net`.",
    "paddlekit.cv.models.utils.pretrain_weights": (
        "PaddleX 1.3's weights are not used here; `paddlekit models` lists today's, and "
        "docs/weights.md says how to fetch them for use offline."
    ),
}
_GUIDE = "See docs/migrating.md."


def why_absent(path: str) -> str:
    """What to tell someone who asks for this dotted name of PaddleX's. Empty for any other name."""
    if path in _LEFT_OUT:
        return f"{_LEFT_OUT[path]} {_GUIDE}"
    module, _, name = path.replace(".cv.transforms.", ".transforms.").rpartition(".")
    for version, names, cure in _VERSIONS:
        if name in names.get(module, "").split():
            return f"This script is for PaddleX {version}, which has {name} there. {cure} {_GUIDE}"
    return ""


class _PaddleXPaths:
    """An import finder and loader."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        # `from package import name` discards an AttributeError's words, and then asks here.
        if reason := why_absent(name):
            raise ImportError(f"There is no {name}. {reason}", name=name)
        if name.removeprefix(_PREFIX) not in _HOMES:
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # Both names lead to the very same object, so that patching one patches the other.
        home = _HOMES[module.__name__.removeprefix(_PREFIX)]
        sys.modules[module.__name__] = importlib.import_module(_PREFIX + home)


def install() -> None:
    sys.meta_path.insert(0, _PaddleXPaths())
