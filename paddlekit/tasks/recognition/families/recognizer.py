"""A frozen backbone and a gallery of embeddings, which takes new classes without training."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np
import paddle
from paddle import nn

from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.gradient_free import Fit, GradientFree
from paddlekit.engine.job import Job
from paddlekit.errors import UsageError
from paddlekit.inference.evaluator import Scores
from paddlekit.inference.operating_point import NO_RECALL
from paddlekit.inference.pipeline import Pipeline
from paddlekit.models.fitting import Fitting
from paddlekit.models.on_backbone import OnBackbone
from paddlekit.models.training_method import training_method
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import logging
from paddlekit.tasks.recognition.decoder import Recognition
from paddlekit.tasks.recognition.editing import FALSE_ALARMS, USUAL_FALSE_ALARMS, GalleryMethods
from paddlekit.tasks.recognition.families.describing import Describing
from paddlekit.tasks.recognition.fitting import RecallingRunner, fit_gallery
from paddlekit.tasks.recognition.gallery import Photos
from paddlekit.weights.state import State


class Recognizer(OnBackbone, GalleryMethods, GradientFree):
    """Names an image by the stored photos that it is most like, or calls it "unknown".

    `train` stores each photo's embedding, and takes no steps. `num_classes` counts "unknown" too.
    """

    model_type = Recognition.model_type
    decoder_class = Recognition
    test_advice = (
        "To see how good it is, score other photos with `paddlekit evaluate`, some of them of "
        "things that it should not know."
    )
    _recalling: RecallingRunner | None = None

    def __init__(
        self, num_classes: int = 2, backbone: str = "DINOv2_base", *, input_channel: int = 3
    ) -> None:
        super().__init__(num_classes, input_channel)
        self.choose_backbone(backbone)

    train = training_method("", train_batch_size=1, false_alarms=USUAL_FALSE_ALARMS)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        return {"backbone": fitting.usual_backbone}

    def build_net(self) -> nn.Layer:
        return Describing(self.backbone, self.card.input_channel)

    def head_names(self) -> list[str]:
        return []

    def load_pretrained(self, state: State, source: str) -> None:
        with logging.at_most(logging.WARNING):  # It has no layers after the backbone to speak of.
            super().load_pretrained(state, source)

    def decode(self, outputs: paddle.Tensor) -> list[paddle.Tensor]:
        return [outputs]

    def adopt(self, checkpoint: Checkpoint, source: object = "The checkpoint") -> None:
        stored = checkpoint.card
        # No layer has a row for each class, so their number says nothing of the weights.
        arguments = {key: own for key, own in stored.init_params.items() if key != "num_classes"}
        super().adopt(replace(checkpoint, card=replace(stored, init_params=arguments)), source)
        self.card.gallery, self.card.postprocess = stored.gallery, dict(stored.postprocess)
        self.card.num_classes = stored.num_classes
        self._replace_argument("num_classes", stored.num_classes)

    def channels(self, transforms: Chain | None = None) -> NoReturn:
        raise UsageError(
            "A recognizer can't be pruned, as no training could mend its backbone. For a faster "
            "one, train with --backbone DINOv2_small or a smaller --image-size."
        )

    def pipeline(self, device: str | None = None) -> Pipeline:
        own = super().pipeline(device)
        return replace(own, runner=self._recalling) if self._recalling else own

    def fit(self, run: Fit) -> Sequence[int]:
        """Store every training photo, and set the threshold."""
        if run.job.settings.min_recall:
            raise UsageError(NO_RECALL)
        self._recalling = None
        self.card.postprocess = {FALSE_ALARMS: run.job.settings.false_alarms}
        used, recalling = fit_gallery(run.job, self)
        self._recalling = recalling if run.job.val_set else None
        return used

    def adjusted_to_val(self, job: Job, scores: Scores) -> Scores:
        """Val decides nothing. Its embeddings are kept for the next run."""
        assert self._recalling is not None
        self.card.gallery.update(self._recalling.arrays())
        self._recalling = None
        return scores

    def _change(self, photos: Photos, names: Sequence[str], parts: np.ndarray) -> None:
        super()._change(photos, names, parts)
        self._trained = None  # which has the details of an evaluation with the earlier classes
