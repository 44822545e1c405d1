"""Each patch's distance to the nearest patch in a memory bank of good images.

As in PatchCore (Roth et al., 2022) and AnomalyDINO (Damm et al., 2025).
"""

from typing import NoReturn

import numpy as np
import paddle
from paddle import nn

from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.gradient_free import Fit, GradientFree
from paddlekit.engine.job import Job
from paddlekit.errors import UsageError
from paddlekit.inference.evaluator import Scores
from paddlekit.models.backbones import dinov2
from paddlekit.models.fitting import Fitting
from paddlekit.models.on_backbone import OnBackbone
from paddlekit.models.training_method import training_method
from paddlekit.paddlex.dictionaries import Verdict
from paddlekit.paddlex.methods import ThresholdMethods
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks, logging
from paddlekit.tasks.anomaly import thresholds
from paddlekit.tasks.anomaly.decoder import AnomalyScoring
from paddlekit.tasks.anomaly.evaluator import BALANCED_THRESHOLD
from paddlekit.tasks.anomaly.families.patch_networks import AllStages, MiddleStages
from paddlekit.tasks.anomaly.fitting import fit_banks
from paddlekit.tasks.anomaly.memory_bank import LEAST_TOP
from paddlekit.tasks.anomaly.metrics import score_images
from paddlekit.tasks.anomaly.windows import OVERVIEW_LIMIT
from paddlekit.weights.state import assign

STORE_SIZE, _MOST_STORED = 8192, 2**18


class NearestPatch(OnBackbone, ThresholdMethods[Verdict], GradientFree):
    """Scores how unlike the good images an image is. `train` stores patches, and takes no steps.

    `store_size` patches are kept however many images there are. `num_classes` is always 2.
    `multi_level` compares all four stages of DINOv2 in place of the two middle ones, which suits
    good parts that vary much. `paddlekit.train` sets it.
    """

    model_type = AnomalyScoring.model_type
    decoder_class = AnomalyScoring
    test_advice = (
        "So nothing shows how many defects it finds. To see that, put some in a folder "
        "`test/defective`, and good ones in `test/good`. They then improve the threshold too."
    )

    def __init__(
        self,
        num_classes: int = 2,
        backbone: str = "DINOv2_small",
        *,
        store_size: int = STORE_SIZE,
        input_channel: int = 3,
        multi_level: bool = False,
    ) -> None:
        if num_classes != 2:
            raise UsageError("An anomaly detector has two verdicts, so num_classes must be 2.")
        super().__init__(num_classes, input_channel)
        self.choose_backbone(backbone)
        self._store_size = checks.whole_number("store_size", store_size, 16)
        checks.number("store_size", store_size, 16, _MOST_STORED)
        if multi_level and self.backbone not in dinov2.WEIGHTS:
            raise UsageError(f"multi_level needs a DINOv2 backbone. Leave it out for {backbone}.")
        self._network = AllStages if multi_level else MiddleStages

    train = training_method("", train_batch_size=1, false_alarms=0.05)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        return {"backbone": fitting.usual_backbone}

    def build_net(self) -> nn.Layer:
        return self._network(self.backbone, self.card.input_channel, self._store_size)

    def adopt(self, checkpoint: Checkpoint, source: object = "The checkpoint") -> None:
        super().adopt(checkpoint, source)
        # It holds the rate of false alarms, which comes from training and not from the constructor.
        self.card.postprocess = dict(checkpoint.card.postprocess)

    def head_names(self) -> list[str]:
        return [name for name in self.net.state_dict() if not name.startswith("backbone.")]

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
        fitted = fit_banks(run, self._store_size, self.net)
        self.net.remember(fitted.bank)
        assign(self.net.limit, np.full(1, fitted.limit, np.float32))
        self.card.score_threshold = thresholds.FROM_GOOD_IMAGES
        self.card.postprocess = {"false_alarms": run.job.settings.false_alarms}
        if self.net.least_top > 1:
            self.card.postprocess[LEAST_TOP] = self.net.least_top
        if fitted.overview_limit:
            self.card.postprocess[OVERVIEW_LIMIT] = fitted.overview_limit / fitted.limit
        return fitted.indices

    def adjusted_to_val(self, job: Job, scores: Scores) -> Scores:
        """Defective images move the threshold, unless the user has asked for a rate."""
        details, rate = scores[1], job.settings.false_alarms
        truth = np.array([name is not None for name in details["defects"]])
        if not truth.any() or job.users_options & {"false_alarms", "min_recall"}:
            return scores
        own = np.array(details["scores"])
        threshold = thresholds.balanced_threshold(own[~truth], own[truth], rate)
        self.card.score_threshold = threshold
        self.card.postprocess[BALANCED_THRESHOLD] = threshold
        _announce(threshold, own, truth)
        of_pixels = details["summary"].get("pixel_auroc")
        metrics, moved = score_images(details["defects"], own, threshold, of_pixels)
        as_if_new = thresholds.verdicts_as_if_new(own, truth, rate).tolist()
        return metrics, {**details, **moved, "rejected_as_if_new": as_if_new}


def _announce(threshold: float, scores: np.ndarray, truth: np.ndarray) -> None:
    usual, images = thresholds.FROM_GOOD_IMAGES, checks.counted(truth.sum(), "defective image")
    if threshold == usual:
        logging.info(f"The threshold stays at {usual}, which suits the {images} too.")
        return
    logging.info(
        f"The threshold is {threshold:g}, which balances missed defects and false alarms. At the "
        f"{usual} from good images alone, {(scores[truth] <= usual).sum()} of {images} would pass, "
        f"and {(scores[~truth] > usual).sum()} of {(~truth).sum()} good ones would be rejected. "
        "--min-recall or --false-alarms chooses another balance."
    )
