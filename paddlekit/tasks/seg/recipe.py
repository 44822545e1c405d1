"""The choices made for a folder of images with masks, starting with which recipe suits them."""

from dataclasses import fields, replace

from paddlekit.models.backbones import dinov2
from paddlekit.tasks.recipe import Recipe
from paddlekit.tasks.search import Searched
from paddlekit.tasks.seg.crop_recipe import CropRecipe
from paddlekit.tasks.seg.frozen_recipe import FrozenSegmentationRecipe
from paddlekit.tasks.seg.thinness import OUTPUT_STRIDE
from paddlekit.tasks.seg.tuned_recipe import TunedRecipe

# Regions are broad if DINOv2's patches alone could draw them this well: on average, and at best.
_BROAD_MEAN_IOU, _BROAD_BEST_IOU = 0.7, 0.8


class SegmentationRecipe(TunedRecipe):
    """Fine-tunes a ResNet, where neither of the recipes for frozen DINOv2 suits the data."""

    def student_variant(self) -> Recipe:
        """A head on DINOv2 would be only a few times as fast as its teachers."""
        return replace(self, backbone="ResNet18")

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
        overlaps = self._best_overlaps([of_patches, side])
        patch_iou, coarse_iou = overlaps.mean(axis=1).tolist()
        is_broad = patch_iou >= _BROAD_MEAN_IOU and overlaps[0].max() >= _BROAD_BEST_IOU
        is_thin = not is_broad or bool(self._side_for_thin_regions)
        return {
            "patch_iou": round(patch_iou, 3),
            "coarse_iou": round(coarse_iou, 3),
            "crops": is_thin or self._is_raster,
            "output_stride": 1 if is_thin else OUTPUT_STRIDE,
        }
