"""PaddleX 2's `load_model` and `Predictor`."""

import time
from collections.abc import Sequence
from typing import Any

from paddlekit import loading
from paddlekit.errors import UsageError
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import ImageSource
from paddlekit.paddlex.api import predictor
from paddlekit.paddlex.v2.classifiers import BaseClassifier
from paddlekit.paddlex.v2.compose import Transforms
from paddlekit.paddlex.v2.detectors import BaseDetector
from paddlekit.paddlex.v2.model import BaseModel, Images, predictions
from paddlekit.paddlex.v2.segmenters import BaseSegmenter
from paddlekit.runtime import checks, logging
from paddlekit.stored.card import ModelCard

_BASES: Sequence[type[BaseModel]] = BaseClassifier, BaseDetector, BaseSegmenter
_RENAMED = {"DeepLabv3p": "DeepLabV3P", "PicoDetV1": "PicoDet", "PlainXception": "Xception{depth}"}


def _class_of(card: ModelCard, folder: PathLike) -> type[BaseModel]:
    """The class that has the model's name, or else the base class of its task."""
    base = next((base for base in _BASES if base.task.model_type == card.model_type), None)
    if base is None:
        raise UsageError(
            f"{folder} holds a {card.model_type}, and PaddleX 2 has no such task. Open it with "
            "paddlekit.load_model."
        )
    name = _RENAMED.get(card.model, "").format(depth=card.init_params.get("depth")) or card.model
    ours = (kind for kind in _descendants(base) if kind.__module__ == base.__module__)
    return next((kind for kind in ours if kind.__name__ in (name, f"{name}_C")), base)


def _descendants(base: type[BaseModel]) -> list[type[BaseModel]]:
    return [own for kind in base.__subclasses__() for own in (kind, *_descendants(kind))]


def load_model(model_dir: PathLike, **params: object) -> Any:
    """Open a checkpoint or an export, as the class of PaddleX 2 that stands for it.

    Args:
        model_dir: A folder that paddlekit or PaddleX wrote. A checkpoint can be trained further.
        **params: They do nothing, as in PaddleX 2. That holds for `fixed_input_shape` too.
    """
    native = loading.load_model(model_dir)
    return _class_of(native.card, model_dir).around(native)


class Predictor:
    """Opens an export or a checkpoint, on the CPU unless `use_gpu` is set.

    An export takes at most `mkl_thread_num` threads, or without `use_mkl` `cpu_thread_num`.
    """

    def __init__(
        self,
        model_dir: PathLike,
        use_gpu: bool = False,
        gpu_id: int = 0,
        cpu_thread_num: int = 1,
        use_mkl: bool = True,
        mkl_thread_num: int = 4,
        use_trt: bool = False,
        use_glog: bool = False,
        memory_optimize: bool = True,
        max_trt_batch_size: int = 1,
        trt_precision_mode: str = "float32",
    ) -> None:
        precision = checks.one_of("trt_precision_mode", trt_precision_mode, ("float32", "float16"))
        if use_trt and precision != "float32":
            logging.warning("TensorRT runs in float32 here, whatever trt_precision_mode says.")
        threads = checks.whole_number("cpu_thread_num", cpu_thread_num)
        self.model_dir = model_dir
        self.native = predictor.Predictor(
            model_dir,
            use_gpu,
            gpu_id,
            use_mkl,
            mkl_thread_num if use_mkl else threads,
            use_trt,
            use_glog,
            memory_optimize,
            max_trt_batch_size,
        )
        self._task = _class_of(self.native.card, model_dir).task

    def predict(
        self,
        img_file: Images,
        topk: int = 1,
        transforms: Transforms | None = None,
        warmup_iters: int = 0,
        repeats: int = 1,
    ) -> Any:
        """Return what the model's own `predict` does, for one image or for a list.

        Args:
            img_file: A path or a BGR array, or a list of those.
            topk: For a classifier, how many of the best classes to return.
            transforms: A `Compose` for this call, in place of the model's own.
            warmup_iters: How often to predict before the timing starts.
            repeats: How often to predict. If this or `warmup_iters` is raised, the time is logged.
        """
        pipeline = self.native.pipeline()
        chain = None if transforms is None else self._task.for_prediction(transforms, pipeline.card)
        for _ in range(checks.whole_number("warmup_iters", warmup_iters, 0)):
            predictions(pipeline, img_file, chain, topk)
        started = time.perf_counter()
        for _ in range(checks.whole_number("repeats", repeats)):
            answer = predictions(pipeline, img_file, chain, topk)
        if warmup_iters or repeats > 1:
            each = (time.perf_counter() - started) / repeats
            logging.info(f"A prediction took {each * 1000:.1f} ms, as the mean of {repeats}.")
        return answer

    def batch_predict(self, image_list: Sequence[ImageSource], **params: Any) -> Any:
        """Call `predict` with a list."""
        return self.predict(image_list, **params)
