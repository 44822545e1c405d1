"""The choices made for a folder of images with masks, starting with which recipe suits them."""

from dataclasses import fields

from paddlekit.models.backbones import dinov2
from paddlekit.tasks.recipe import Recipe
from paddlekit.tasks.search import Searched
from paddlekit.tasks.seg.crop_recipe import CropRecipe
from paddlekit.tasks.seg.frozen_recipe import FrozenSegmentationRecipe
from paddlekit.tasks.seg.thinness import OUTPUT_STRIDE
from paddlekit.tasks.seg.tuned_recipe import TunedRecipe

_BROAD_IOU = 0.7  # Regions are broad if DINOv2's patches alone could draw them this well.


class SegmentationRecipe(TunedRecipe):
    """Fine-tunes a ResNet, where neither of the recipes for frozen DINOv2 suits the data."""

    def frozen_variant(self) -> Recipe | None:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.symmetry is not None:  # Only a new run has one. A resumed run keeps its choice.
            is_other = self.backbone not in dinov2.WEIGHTS and (self.backbone or self.model)
            if is_other or self.kind != "cpu":
                return None
            own["searched"] = self._measured(FrozenSegmentationRecipe(**own))
        return (CropRecipe if own["searched"].get("crops") else FrozenSegmentationRecipe)(**own)

    def _measured(self, whole: FrozenSegmentationRecipe) -> Searched:
        """Asks of the training masks how well each resolution could draw them at best."""
        side = int(self._sizes.max()) if self._is_raster else whole.usual_size()
        of_patches = max(1, side * OUTPUT_STRIDE // dinov2.STRIDE)
        patch_iou, coarse_iou = self._best_overlaps([of_patches, side]).tolist()
        is_thin = patch_iou < _BROAD_IOU or bool(self._side_for_thin_regions)
        return {
            "patch_iou": round(patch_iou, 3),
            "coarse_iou": round(coarse_iou, 3),
            "crops": is_thin or self._is_raster,
            "output_stride": 1 if is_thin else OUTPUT_STRIDE,
        }
