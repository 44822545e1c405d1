"""Keeps our released modules' import paths working, in scripts and pickles, and PaddleX's too."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from paddlekit.paddlex_names import PATHS, why_absent

MOVED = {
    "core.runs": "core.rle",
    "datasets.anchors": "tasks.det.anchors",
    "datasets.annotations": "data.annotations",
    "datasets.base": "data.dataset",
    "datasets.checking": "workflows.checking",
    "datasets.classification_layouts": "data.formats.class_folders",
    "datasets.coco": "data.formats.coco tasks.det.datasets",
    "datasets.colour_tables": "data.colour_tables",
    "datasets.detection": "tasks.det.datasets",
    "datasets.detection_layouts": "data.formats.voc data.formats.coco",
    "datasets.drawn": "",
    "datasets.drawn.cvat": "data.formats.cvat",
    "datasets.drawn.easydata": "data.formats.easydata",
    "datasets.drawn.jingling": "data.formats.jingling",
    "datasets.drawn.label_studio": "data.formats.label_studio",
    "datasets.drawn.labelme": "data.formats.labelme",
    "datasets.drawn.reading": "data.formats.labelling_tools",
    "datasets.drawn.shapes": "data.formats.shapes",
    "datasets.drawn.via": "data.formats.via",
    "datasets.easydata": "datasets",
    "datasets.folder_data": "data.folder_data",
    "datasets.imagenet": "tasks.cls.datasets data.formats.class_folders",
    "datasets.instance_masks": "data.instance_masks",
    "datasets.layouts": "data.discovery.layouts",
    "datasets.leaks": "data.leaks",
    "datasets.lists": "data.lists",
    "datasets.loader": "data.loader",
    "datasets.mask_coding": "data.mask_coding",
    "datasets.painting": "data.rasterize",
    "datasets.pairing": "data.pairing",
    "datasets.pasting": "tasks.det.pasting",
    "datasets.problems": "data.problems",
    "datasets.recognition": "data.discovery.recognition",
    "datasets.segmentation": "tasks.seg.datasets",
    "datasets.segmentation_layouts": "data.formats.masks",
    "datasets.splitting": "tools.splitting",
    "datasets.survey": "data.survey",
    "datasets.voc": "data.formats.voc tasks.det.datasets",
    "datasets.writing": "data.formats.writing",
    "datasets.yolo": "data.formats.yolo",
    "deploy.runners": "inference.runners",
    "deploy.saved_programs": "inference.saved_programs",
    "deploy.timing": "inference.timing",
    "engine.console": "engine.logs.console",
    "engine.history": "engine.logs.history",
    "engine.settings": "options.settings",
    "engine.visual_log": "engine.logs.visual_log",
    "inference.classification": "tasks.cls.postprocess",
    "inference.detection": "tasks.det.postprocess",
    "inference.dynamic_masks": "tasks.ins.dynamic_masks",
    "inference.instances": "tasks.ins.postprocess tasks.det.postprocess",
    "inference.nms": "tasks.det.nms",
    "inference.paddlex": "tasks.det.paddlex_exports tasks.ins.paddlex_exports",
    "inference.segmentation": "tasks.seg.postprocess",
    "inference.tiled_maps": "tasks.seg.tiling",
    "inference.tiling": "tasks.det.tiling",
    "metrics": "",
    "metrics.classification": "tasks.cls.metrics",
    "metrics.coco": "tasks.det.coco_metrics",
    "metrics.detection": "tasks.det.metrics tasks.ins.metrics",
    "metrics.segmentation": "tasks.seg.metrics",
    "models.alexnet": "tasks.cls.families.alexnet models.backbones.alexnet",
    "models.catalogue": "workflows.catalogue",
    "models.classifier": "tasks.cls.model",
    "models.darknet": "tasks.cls.families.darknet models.backbones.darknet",
    "models.deeplab": "tasks.seg.families.deeplab",
    "models.densenet": "tasks.cls.families.densenet models.backbones.densenet",
    "models.detector": "tasks.det.model",
    "models.fast_scnn": "tasks.seg.families.fast_scnn",
    "models.fcos": "tasks.det.families.fcos",
    "models.hgnet": "tasks.cls.families.hgnet models.backbones.hgnet",
    "models.hrnet": "tasks.cls.families.hrnet models.backbones.hrnet",
    "models.hrnet_segmenter": "tasks.seg.families.hrnet",
    "models.lcnet": "tasks.cls.families.lcnet models.backbones.lcnet",
    "models.liteseg": "tasks.seg.families.liteseg",
    "models.mobilenet_v1": "tasks.cls.families.mobilenet_v1 models.backbones.mobilenet_v1",
    "models.mobilenet_v2": "tasks.cls.families.mobilenet_v2 models.backbones.mobilenet_v2",
    "models.mobilenet_v3": "tasks.cls.families.mobilenet_v3 models.backbones.mobilenet_v3",
    "models.picodet": "tasks.det.families.picodet",
    "models.rcnn": "tasks.det.families.rcnn tasks.ins.families.mask_rcnn",
    "models.rcnn_losses": "tasks.det.families.rcnn_losses",
    "models.rcnn_network": "tasks.det.families.rcnn_network",
    "models.rcnn_proposals": "tasks.det.families.rcnn_proposals",
    "models.resnet": "tasks.cls.families.resnet models.backbones.resnet",
    "models.segmenter": "tasks.seg.model",
    "models.shufflenet": "tasks.cls.families.shufflenet models.backbones.shufflenet",
    "models.solov2": "tasks.ins.families.solov2",
    "models.stdc": "models.backbones.stdc",
    "models.unet": "tasks.seg.families.unet",
    "models.vit": "tasks.cls.families.vit",
    "models.xception": "tasks.cls.families.xception models.backbones.xception",
    "models.yolo": "tasks.det.families.yolo",
    "models.yolo_coding": "tasks.det.families.yolo_coding",
    "models.yolo_network": "tasks.det.families.yolo_network",
    "models.zoo": "tasks.zoo",
    "nn.context": "tasks.seg.families.context",
    "nn.convolution": "nn.cpu.convolution",
    "nn.fusing": "nn.cpu.fusing",
    "nn.kernels": "nn.cpu.kernels",
    "nn.onednn": "nn.cpu.onednn",
    "nn.winograd": "nn.cpu.winograd",
    "recipes": "",
    "recipes.bands": "data.bands",
    "recipes.benchmark": "workflows.benchmark",
    "recipes.classification": "tasks.cls.recipe",
    "recipes.data_page": "workflows.reports.data_page",
    "recipes.demo": "workflows.demo",
    "recipes.detection": "tasks.det.recipe tasks.ins.recipe",
    "recipes.evaluation": "workflows.evaluation",
    "recipes.fallback": "workflows.plans.fallback",
    "recipes.prediction": "workflows.records",
    "recipes.pruning": "workflows.pruning",
    "recipes.recipe": "tasks.recipe",
    "recipes.report": "workflows.reports.model_page",
    "recipes.segmentation": "tasks.seg.recipe",
    "recipes.selftest": "workflows.selftest",
    "recipes.training": "workflows.training",
    "transforms.assignment": "tasks.det.assignment",
    "transforms.augmenters": "preprocessing.augmenters",
    "transforms.base": "preprocessing.base",
    "transforms.classification": "tasks.cls.transforms",
    "transforms.detection": "tasks.det.transforms.steps",
    "transforms.detection_batches": "tasks.det.transforms.batches",
    "transforms.detection_calls": "tasks.det.transforms.calls",
    "transforms.detection_mixing": "tasks.det.transforms.mixing",
    "transforms.geometry": "preprocessing.geometry",
    "transforms.grid_targets": "tasks.ins.grid_targets",
    "transforms.mixing": "tasks.cls.mixing",
    "transforms.region_targets": "tasks.det.families.rcnn_targets",
    "transforms.segmentation": "tasks.seg.transforms.steps",
    "transforms.segmentation_calls": "tasks.seg.transforms.calls",
    "transforms.shared": "preprocessing.shared",
}
"""Each old module, with what it became: several modules if it was split, and none if a package."""

_PREFIX = "paddlekit."
_HEIRS = {**MOVED, **PATHS}


class _OldPaths:
    """An import finder and loader."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        # `from package import name` discards an AttributeError's words, and then asks here.
        if reason := why_absent(name):
            raise ImportError(f"There is no {name}. {reason}", name=name)
        if (heirs := _HEIRS.get(name.removeprefix(_PREFIX))) is None:
            return None
        return ModuleSpec(name, self, is_package=not heirs)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names = _HEIRS[module.__name__.removeprefix(_PREFIX)].split()
        heirs = [importlib.import_module(_PREFIX + name) for name in names]
        if len(heirs) == 1:  # the very same object, so that patching one name patches both
            sys.modules[module.__name__] = heirs[0]
            return
        for heir in reversed(heirs):
            vars(module).update({n: v for n, v in vars(heir).items() if not n.startswith("__")})


def install() -> None:
    # First, so that no file that an upgrade has left behind takes an old path.
    sys.meta_path.insert(0, _OldPaths())
