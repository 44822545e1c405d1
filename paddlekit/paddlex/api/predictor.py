"""PaddleX's Predictor, for any model folder."""

from collections.abc import Sequence
from typing import Any

from paddlekit.backends import open_pipeline
from paddlekit.inference.decoder import Threshold
from paddlekit.inference.methods import GivesResults
from paddlekit.inference.pipeline import Pipeline, Query, Tile
from paddlekit.inference.runners import RunnerOptions
from paddlekit.io.imaging.images import ImageSource
from paddlekit.paddlex.docstrings import documented_by
from paddlekit.paddlex.methods import TilingMethods, given, predict_batch
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import Backend, PathLike


@documented_by(TilingMethods, image="img_file", image_list="img_file_list")
class Predictor(GivesResults):
    """Opens an ONNX export, a Paddle export or a checkpoint. It is safe for threads.

    With `use_gpu` and no GPU it runs on the CPU and says so once. `mkl_thread_num` is an upper
    limit on an export's CPU threads, and `use_mkl` chooses oneDNN for a Paddle export, where
    the Paddle build has it.
    `backend` is 'paddle', 'onnxruntime' or 'openvino'. Another kind of folder is converted.
    `predictor(image)` gives a Result, and `predict` PaddleX's dictionaries.
    """

    def __init__(
        self,
        model_dir: PathLike,
        use_gpu: bool = True,
        gpu_id: int = 0,
        use_mkl: bool = True,
        mkl_thread_num: int = 4,
        use_trt: bool = False,
        use_glog: bool = False,
        memory_optimize: bool = True,
        max_trt_batch_size: int = 1,
        *,
        backend: Backend | None = None,
    ) -> None:
        options = RunnerOptions(
            gpu_id=checks.whole_number("gpu_id", gpu_id, 0) if use_gpu else None,
            threads=checks.whole_number("mkl_thread_num", mkl_thread_num),
            use_onednn=use_mkl,
            use_trt=use_trt,
            max_trt_batch_size=max_trt_batch_size,
            use_glog=use_glog,
            memory_optimize=memory_optimize,
        )
        self._pipeline = open_pipeline(model_dir, backend, options)
        if use_trt and not getattr(self._pipeline.runner, "uses_tensorrt", False):
            logging.warning(
                "use_trt does nothing here. TensorRT needs a GPU, and either an ONNX export with "
                "onnxruntime-gpu and TensorRT installed, or a PaddleX 1.3 export and a Paddle "
                "built with TensorRT."
            )
        self.card = card = self._pipeline.card
        self.model_name, self.model_type = card.model, card.model_type
        self.labels, self.num_classes = card.labels, card.num_classes

    def pipeline(self, device: str | None = None) -> Pipeline:
        """The prediction path, on the device that the Predictor was made for."""
        return self._pipeline

    def predict(
        self,
        image: ImageSource,
        topk: int = 1,
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = None,
        tile: Tile = None,
    ) -> Any:
        """Predict one image, and return what the model's own `predict` returns.

        Example:
            >>> predictor = pdx.deploy.Predictor("exported")
            >>> best = predictor.predict("photo.jpg")[0]["category"]
        """
        options: dict[str, Any] = given(score_threshold=score_threshold, tile=tile)
        return self.batch_predict([image], topk, transforms, **options)[0]

    def batch_predict(
        self,
        image_list: Sequence[ImageSource],
        topk: int = 1,
        transforms: Chain | None = None,
        *,
        score_threshold: Threshold = None,
        tile: Tile = None,
    ) -> list[Any]:
        """Predict several images, and return what the model's own `batch_predict` returns.

        Example:
            >>> predictor = pdx.deploy.Predictor("exported")
            >>> first, second = predictor.batch_predict(["photo.jpg", "aerial.jpg"])
        """
        query = Query(topk, score_threshold, tile, score_map=True)
        return predict_batch(self._pipeline, image_list, transforms, query)

    def overlap_tile_predict(
        self,
        image: ImageSource,
        tile_size: int | Sequence[int] = [512, 512],
        pad_size: int | Sequence[int] = [64, 64],
        batch_size: int = 8,
        transforms: Chain | None = None,
        *,
        score_map: bool = True,
        score_threshold: Threshold = None,
    ) -> Any:
        """Predict a large image as a detector's or segmenter's `overlap_tile_predict` does.

        Example:
            >>> pdx.load_model("segmenter/best_model").export_onnx_model("exported_segmenter")
            >>> maps = pdx.deploy.Predictor("exported_segmenter").overlap_tile_predict("aerial.jpg")
        """
        query = Query(score_threshold=score_threshold, score_map=score_map)
        result = self._pipeline.tiled(image, tile_size, pad_size, batch_size, query, transforms)
        return self._pipeline.decoder.to_paddlex(result)
