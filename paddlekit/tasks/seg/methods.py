"""PaddleX's methods of a segmenter."""

from collections.abc import Sequence
from typing import Any

from paddlekit.data.loading.dataset import Dataset
from paddlekit.export.exported import ExportedModel
from paddlekit.inference.attributes import Attributes
from paddlekit.inference.methods import given
from paddlekit.inference.paddlex_forms import PixelMaps
from paddlekit.inference.pipeline import Query, Tile
from paddlekit.io.imaging.images import ImageSource
from paddlekit.options.kinds import Devices
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks
from paddlekit.structures.sample import IGNORE_LABEL
from paddlekit.tasks.seg.metrics import paddlex_miou


class Segments(Attributes):
    @property
    def ignore_index(self) -> int:
        """The label that is neither learned nor scored."""
        return self.card.postprocess.get("ignore_index", IGNORE_LABEL)

    @ignore_index.setter
    def ignore_index(self, label: int) -> None:
        label = checks.whole_number("ignore_index", label, -(2**31))
        self.card.postprocess["ignore_index"] = label
        self._replace_argument("ignore_index", label)

    def predict(
        self, img_file: ImageSource, transforms: Chain | None = None, *, tile: Tile = None
    ) -> PixelMaps:
        """An image's `label_map` and `score_map`, at its own size.

        Args:
            img_file: A path, encoded bytes or a BGR array.
            transforms: A `Compose` for this call, in place of the model's own.
            tile: Predict in tiles of this side, or with 'model' in those of training. None takes
                the image whole, as PaddleX does.

        Example:
            >>> model = pdx.load_model("segmenter/best_model")
            >>> class_ids = model.predict("photo.jpg")["label_map"]
        """
        return self.batch_predict([img_file], transforms, **given(tile=tile))[0]

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        *,
        tile: Tile = None,
    ) -> list[PixelMaps]:
        """What `predict` gives, for each image.

        Args:
            img_file_list: Paths, encoded bytes or BGR arrays.
            transforms: A `Compose` for this call, in place of the model's own.
            tile: Predict in tiles of this side, or with 'model' in those of training. None takes
                the image whole, as PaddleX does.

        Example:
            >>> model = pdx.load_model("segmenter/best_model")
            >>> first, second = model.batch_predict(["photo.jpg", "aerial.jpg"])
        """
        return self.pipeline().predict(img_file_list, transforms, Query(tile=tile, score_map=True))

    def overlap_tile_predict(
        self,
        img_file: ImageSource,
        tile_size: int | Sequence[int] = [512, 512],
        pad_size: int | Sequence[int] = [64, 64],
        batch_size: int = 32,
        transforms: Chain | None = None,
        *,
        score_map: bool = True,
    ) -> PixelMaps:
        """As `predict`, tile by tile.

        Args:
            img_file: A path, encoded bytes or a BGR array.
            tile_size: Each tile's [width, height].
            pad_size: The margin that it is predicted with, across and down.
            batch_size: Tiles in a batch.
            transforms: A `Compose` for this call, in place of the model's own.
            score_map: False leaves out the scores, so that memory holds only the image and its
                labels.

        Example:
            >>> model = pdx.load_model("segmenter/best_model")
            >>> maps = model.overlap_tile_predict("aerial.jpg", [256, 256], score_map=False)
        """
        pipeline, query = self.pipeline(), Query(score_map=score_map)
        result = pipeline.tiled(img_file, tile_size, pad_size, batch_size, query, transforms)
        return pipeline.decoder.to_paddlex(result)

    def evaluate(
        self,
        eval_dataset: Dataset,
        batch_size: int = 1,
        epoch_id: int | None = None,
        return_details: bool = False,
        *,
        devices: Devices | None = None,
    ) -> Any:
        """miou, category_iou, oacc, category_acc, kappa and category_F1-score, at source size.

        As in PaddleX, a class that is in neither the truth nor the result counts as 0 in miou.
        `paddlekit.evaluate`, training and the details' `summary` leave such a class out.

        Args:
            eval_dataset: Its classes are matched to the model's by name.
            batch_size: Images in a batch. It does not change the scores.
            epoch_id: Only for the log.
            return_details: Give a pair of the metrics and the details.
            devices: Processes or GPUs that share the work. By default, where the model is.

        Example:
            >>> model = pdx.load_model("segmenter/best_model")
            >>> miou = model.evaluate(pdx.datasets.load("my_masks", "val"))["miou"]
        """
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices)
        unscored = details.get("only_in_model", ())
        metrics["miou"] = paddlex_miou(details["iou"], details["labels"], unscored)
        return (metrics, details) if return_details else metrics


class ExportedSegmenter(ExportedModel, Segments):
    pass
