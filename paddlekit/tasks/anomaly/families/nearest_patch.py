"""Each patch's distance to the nearest patch in a memory bank of good images.

As in PatchCore (Roth et al., 2022) and AnomalyDINO (Damm et al., 2025). It takes a backbone's two
middle stages, since the first knows too little and the last has lost the fine texture.
"""

from typing import NoReturn

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.gradient_free import Fit, GradientFree
from paddlekit.errors import UsageError
from paddlekit.io.imaging.images import source_name
from paddlekit.models.backbones import build_backbone, dinov2
from paddlekit.models.fitting import Fitting
from paddlekit.models.on_backbone import OnBackbone
from paddlekit.models.training_method import training_method
from paddlekit.nn.cpu import fusing
from paddlekit.paddlex.dictionaries import Verdict
from paddlekit.paddlex.methods import ThresholdMethods
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks, logging
from paddlekit.tasks.anomaly import memory_bank
from paddlekit.tasks.anomaly.decoder import AnomalyScoring
from paddlekit.tasks.anomaly.screening import screened_bank
from paddlekit.weights.state import assign

_MOST_STORED = 2**18


def _unit(maps: paddle.Tensor) -> paddle.Tensor:
    return maps * paddle.rsqrt((maps * maps).sum(1, keepdim=True) + 1e-12)


class PatchNetwork(nn.Layer):
    """Gives the patches' features. `scores` compares them with the memory bank, `store`."""

    def __init__(self, backbone: str, input_channel: int, store_size: int) -> None:
        super().__init__()
        self._is_transformer = backbone in dinov2.WEIGHTS
        if self._is_transformer:
            self.backbone = dinov2.MiddleMaps(backbone, input_channel)
            width = 2 * self.backbone.width
        else:
            self.backbone = build_backbone(backbone, input_channel)
            width = sum(self.backbone.channels[-3:-1])
        self.store = self.create_parameter([width, store_size], nn.initializer.Normal(std=0.01))
        self.limit = self.create_parameter([1], nn.initializer.Constant(1.0))

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        """Each patch is averaged with its neighbours, to steady it against noise and shifts."""
        maps = self.backbone(image)
        finer, coarser = maps if self._is_transformer else maps[-3:-1]
        finer = functional.avg_pool2d(_unit(finer), 3, 1 if self._is_transformer else 2, 1)
        coarser = functional.avg_pool2d(_unit(coarser), 3, 1, 1)
        return _unit(paddle.concat([finer, coarser], axis=1))

    def scores(self, patches: paddle.Tensor) -> list[paddle.Tensor]:
        """The scores of the image and of each patch, from 0 to 1. A distance of `limit` is 0.5."""
        likeness = fusing.product(patches.transpose([0, 2, 3, 1]), self.store).max(axis=3)
        distances = (1 - likeness).clip(min=0)
        ranked = paddle.sort(distances.flatten(1), axis=1, descending=True)
        ranks = paddle.cumsum(paddle.ones_like(ranked), axis=1)
        is_top = (ranks <= (ranks[:, -1:] * memory_bank.TOP_SHARE + 1e-3).clip(min=1)).astype(
            "float32"
        )
        worst = (ranked * is_top).sum(1, keepdim=True) / is_top.sum(1, keepdim=True)
        return [worst / (worst + self.limit), distances / (distances + self.limit)]


class NearestPatch(OnBackbone, ThresholdMethods[Verdict], GradientFree):
    """Scores how unlike the good images an image is. `train` stores patches, and takes no steps.

    `store_size` patches are kept however many images there are. `num_classes` is always 2.
    """

    model_type = AnomalyScoring.model_type
    decoder_class = AnomalyScoring
    test_advice = (
        "To see how many defects it finds, put some in a folder `test/defective`, and good ones "
        "in `test/good`."
    )

    def __init__(
        self,
        num_classes: int = 2,
        backbone: str = "DINOv2_small",
        *,
        store_size: int = 8192,
        input_channel: int = 3,
    ) -> None:
        if num_classes != 2:
            raise UsageError("An anomaly detector has two verdicts, so num_classes must be 2.")
        super().__init__(num_classes, input_channel)
        self.choose_backbone(backbone)
        self._store_size = checks.whole_number("store_size", store_size, 16)
        checks.number("store_size", store_size, 16, _MOST_STORED)

    train = training_method("", train_batch_size=1, false_alarms=0.05)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        return {"backbone": fitting.usual_backbone}

    def build_net(self) -> nn.Layer:
        return PatchNetwork(self.backbone, self.card.input_channel, self._store_size)

    def adopt(self, checkpoint: Checkpoint, source: object = "The checkpoint") -> None:
        super().adopt(checkpoint, source)
        # It holds the rate of false alarms, which comes from training and not from the constructor.
        self.card.postprocess = dict(checkpoint.card.postprocess)

    def head_names(self) -> list[str]:
        return ["store", "limit"]

    def decode(self, outputs: paddle.Tensor) -> list[paddle.Tensor]:
        assert self._net is not None
        return self._net.scores(outputs)

    def channels(self, transforms: Chain | None = None) -> NoReturn:
        raise UsageError(
            "An anomaly detector can't be pruned, as no training could mend its backbone. For a "
            "faster one, train with --backbone ResNet18 or a smaller --image-size."
        )

    def fit(self, run: Fit) -> list[int]:
        """Fill the memory bank from the good images, and set the threshold."""
        size = self._store_size
        indices, patches = memory_bank.patches_on_disk(run.features())
        bank, kept, distances = screened_bank(patches, size, run.rng)
        left_out = [source_name(run.job.train_set.image(n)) for n in np.delete(indices, kept)]
        if left_out:
            logging.info(
                f"Left out {checks.counted(len(left_out), 'training image')} unlike the rest, "
                "since a defect in the memory bank would hide all of its kind: "
                f"{checks.first_few(sorted(left_out), 10)}. To have such parts pass as good, add "
                "more photos of them."
            )
        false_alarms = memory_bank.reachable_rate(run.job.settings.false_alarms, len(kept))
        limit = memory_bank.limit_for(distances, false_alarms)
        assign(self.net.store, np.resize(bank.patches, (size, bank.patches.shape[1])).T)
        assign(self.net.limit, np.full(1, limit, np.float32))
        self.card.score_threshold, self.card.postprocess = 0.5, {"false_alarms": false_alarms}
        logging.info(
            f"The memory bank has {len(bank.patches):,} patches of {len(kept)} good images. The "
            "threshold is from each of those images, scored without it and the most similar ones."
        )
        return [indices[position] for position in kept]
