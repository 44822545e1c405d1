"""PaddleX's methods of a segmenter."""

from collections.abc import Sequence
from typing import Any

from paddlekit.core.images import ImageSource
from paddlekit.core.sample import IGNORE_LABEL
from paddlekit.data.dataset import Dataset
from paddlekit.export.exported import ExportedModel
from paddlekit.inference.attributes import Attributes
from paddlekit.inference.methods import given
from paddlekit.inference.paddlex_forms import PixelMaps
from paddlekit.inference.pipeline import Query, Tile
from paddlekit.options.kinds import Devices
from paddlekit.preprocessing.base import Chain
from paddlekit.utils import checks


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
        """The maps of a path, encoded bytes or a BGR array, at its own size.

        As in PaddleX, it takes the image whole. `tile` is a side in pixels, or "model" for that of
        training.
        """
        return self.batch_predict([img_file], transforms, **given(tile=tile))[0]

    def batch_predict(
        self,
        img_file_list: Sequence[ImageSource],
        transforms: Chain | None = None,
        *,
        tile: Tile = None,
    ) -> list[PixelMaps]:
        """What `predict` gives, for each image."""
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
        """As `predict`, tile by tile. Without `score_map`, it holds only image and labels."""
        pipeline, query = self.pipeline(), Query(score_map=score_map)
        result = pipeline.tiled(img_file, tile_size, pad_size, batch_size, query, transforms)
        return pipeline.postprocessor.to_paddlex(result)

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

        With `return_details`, gives a pair of those and the details.
        """
        metrics, details = self._evaluate(eval_dataset, batch_size, epoch_id, devices)
        return (metrics, details) if return_details else metrics


class ExportedSegmenter(ExportedModel, Segments):
    pass
