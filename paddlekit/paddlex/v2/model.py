"""What all of PaddleX 2's model classes share. Each holds one of ours, as `native`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from typing_extensions import Self

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import UsageError
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import ImageSource
from paddlekit.options.settings import TrainSettings
from paddlekit.paddlex.methods import predict_batch
from paddlekit.paddlex.second_models import native_form
from paddlekit.paddlex.v2.compose import Task, Transforms
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks, clock

if TYPE_CHECKING:
    import paddle

    from paddlekit.pruning.channels import Channels
    from paddlekit.pruning.sensitivity import Sensitivities

Images = ImageSource | Sequence[ImageSource]

_STATUS = {"Prune": "Pruned", "Quant": "Infer"}
_SENSITIVITIES = "model.sensi.data"
_ENDLESS = 10**6  # epochs, for a schedule that does not depend on the run's length


def predictions(pipeline: Pipeline, images: Images, chain: Chain | None, topk: int = 1) -> Any:
    """PaddleX 2's answer for one image, or a list of answers for a list of images."""
    is_one = not isinstance(images, list | tuple)
    query = Query(topk, score_threshold=None, tile=None, score_map=True)
    answers = predict_batch(pipeline, [images] if is_one else images, chain, query)  # type: ignore[arg-type,list-item]
    if background := pipeline.decoder.first_class:  # which PaddleX 2 does not count
        for entry in (entry for answer in answers for entry in answer):
            entry["category_id"] -= background
    return answers[0] if is_one else answers


class BaseModel:
    """A model as PaddleX 2 has it. `native` is the same model with paddlekit's own interface."""

    task: ClassVar[Task]
    fixed_options: ClassVar[Mapping[str, object]] = {}
    """The training options that PaddleX 2 has no argument for, with the values that it uses."""

    native: Any
    _analysis: "tuple[Channels, Sensitivities, str] | None" = None

    def _build(self, arguments: dict[str, Any]) -> None:
        """Build the native model. `arguments` are the `locals()` of a constructor."""
        from paddlekit.tasks.zoo import model_classes  # it needs Paddle

        given = {**arguments, **arguments["params"]}
        for name in ("self", "params", "__class__", "with_net"):  # `net` is built on first use
            given.pop(name, None)
        own = next(kind for kind in type(self).__mro__ if kind.__module__.startswith(__package__))
        name, translated = native_form(own.__name__, given)
        self.native = model_classes()[name](**translated)

    @classmethod
    def around(cls, native: object) -> Self:
        """The model that stands for one which is built already."""
        model = cls.__new__(cls)
        model.native = native
        return model

    def __repr__(self) -> str:
        return f"<{self.model_name} of PaddleX 2, around {self.native!r}>"

    # Attributes.

    @property
    def model_name(self) -> str:
        return type(self).__name__

    @property
    def model_type(self) -> str:
        return self.native.model_type

    @property
    def net(self) -> "paddle.nn.Layer":
        """The network, whose parameters an optimizer of your own takes."""
        return self._live("has no `net`").net

    @property
    def _decoder(self) -> Any:
        is_live = self.native.card.kind == "checkpoint"  # whose pipeline would build the network
        if is_live:
            return self.native.decoder_class(self.native.card)
        return self.native.pipeline().decoder

    @property
    def num_classes(self) -> int:
        """A detector's count has no background."""
        return self.native.num_classes - self._decoder.first_class

    @property
    def labels(self) -> list[str] | None:
        return self._decoder.dataset_labels

    @labels.setter
    def labels(self, labels: Sequence[str]) -> None:
        if len(labels) != self.num_classes:
            raise UsageError(f"The model has {self.num_classes} classes, not {len(labels)}.")
        self._decoder.learn_labels(labels)

    @property
    def status(self) -> str:
        """'Normal', 'Pruned', 'Quantized', or 'Infer' for an export."""
        card = self.native.card
        is_quantized = card.kind == "checkpoint" and card.is_quant_aware
        return "Quantized" if is_quantized else _STATUS.get(card.status, card.status)

    @property
    def completed_epochs(self) -> int:
        return self.native.completed_epochs

    @property
    def eval_metrics(self) -> dict[str, Any]:
        return self.native.eval_metrics

    @property
    def fixed_input_shape(self) -> list[int | None] | None:
        """[None, channels, height, width], if the model takes only one size."""
        shape = self.native.fixed_input_shape
        return shape and [None, self.native.input_channel, *shape[::-1]]

    @property
    def test_transforms(self) -> Chain | None:
        """What `predict` uses by default. Training sets it to the evaluation set's."""
        stored = self.native.test_transforms
        return stored and self.task.taking_records(stored)

    @test_transforms.setter
    def test_transforms(self, transforms: Transforms) -> None:
        self.native.test_transforms = self._chain(transforms)

    def get_model_info(self) -> dict[str, Any]:
        """What model.yml would hold."""
        return self.native.get_model_info()

    def save_model(self, save_dir: PathLike) -> None:
        """Write a checkpoint folder, in paddlekit's format."""
        self._live("can't be saved again").save_model(save_dir)

    def _live(self, refusal: str) -> Any:
        if self.native.card.kind != "checkpoint":
            raise UsageError(f"An export {refusal}. Load a checkpoint, such as best_model.")
        return self.native

    # Prediction and scoring.

    def _chain(self, transforms: Transforms | None) -> Chain | None:
        card = self.native.card
        return None if transforms is None else self.task.for_prediction(transforms, card)

    def _predict(self, images: Images, transforms: Transforms | None, topk: int = 1) -> Any:
        return predictions(self.native.pipeline(), images, self._chain(transforms), topk)

    def _for_scoring(self, dataset: Dataset) -> Dataset:
        return self.task.for_scoring(dataset, self.native.card)

    # Training.

    def _train(self, passed: dict[str, Any], defaults: dict[str, object]) -> None:
        """PaddleX 2's defaults stand where a recipe's choices do, so a resumed run beats them."""
        native = self._live("can't be trained")
        from paddlekit.engine import running  # these need Paddle
        from paddlekit.engine.job import Request
        from paddlekit.engine.start import find_start
        from paddlekit.models.base import load_checkpoint

        train_set, val_set = passed.pop("train_dataset"), passed.pop("eval_dataset", None)
        if native.has_weights:
            defaults.pop("pretrain_weights", None)
        self._analysis = None  # which holds only for the present weights
        with clock.running():
            start = find_start(passed, native, load_checkpoint)
            choices = replace(start.choices, recipe={**defaults, **self._fixed_options()})
            train_set = self.task.for_training(train_set, native.card)
            val_set = None if val_set is None else self._for_scoring(val_set)
            running.train(Request(native, train_set, val_set, replace(start, choices=choices)))

    def _fixed_options(self) -> Mapping[str, object]:
        return self.fixed_options

    def _momentum(self, parameters: Any, steps_per_epoch: int, **options: Any) -> Any:
        """The optimizer that `train` would make from these options."""
        from paddlekit.engine.optimizers import scheduled_momentum  # it needs Paddle

        options["num_epochs"] = options["num_epochs"] or _ENDLESS
        return scheduled_momentum(parameters, TrainSettings.of(options), steps_per_epoch)

    # Pruning.

    def analyze_sensitivity(
        self,
        dataset: Dataset,
        batch_size: int = 8,
        criterion: str = "l1_norm",
        save_dir: PathLike = "output",
    ) -> None:
        """Measure what pruning each group of channels costs, which `prune` then goes by.

        Args:
            dataset: The images on which each pruned network is scored.
            batch_size: The number of images in a batch.
            criterion: How a group's channels are ranked: 'l1_norm' or 'fpgm'.
            save_dir: Where to keep `model.sensi.data`. A second call resumes from that file.
        """
        native = self._live("can't be pruned")
        from paddlekit.pruning import sensitivity  # it needs Paddle

        criterion = checks.one_of("criterion", criterion, sensitivity.CRITERIA)
        dataset, path = self._for_scoring(dataset), Path(save_dir, _SENSITIVITIES)
        channels = native.channels(native.pipeline().matched(dataset).transforms)
        found = sensitivity.analyse(native, channels, dataset, batch_size, path, criterion)
        self._analysis = channels, found, criterion

    def prune(self, pruned_flops: float, save_dir: PathLike | None = None) -> None:
        """Remove channels in place, after `analyze_sensitivity`. Train the model afterwards.

        Args:
            pruned_flops: The share of the FLOPs to remove.
            save_dir: A folder for the pruned model, if it is to be saved.
        """
        native = self._live("can't be pruned")
        from paddlekit.pruning import cutting, sensitivity  # they need Paddle
        from paddlekit.weights.state import state_of

        share = 1 - checks.number("pruned_flops", pruned_flops, 1e-3, 1)
        if self._analysis is None:
            raise UsageError("Call analyze_sensitivity first, and again after training or pruning.")
        channels, found, criterion = self._analysis
        removed = sensitivity.within_flops(channels, state_of(native.net), found, share, criterion)
        cutting.cut(native, channels, removed)
        self._analysis = None
        if save_dir is not None:
            self.save_model(save_dir)

    train: Callable[..., None]
    quant_aware_train: Callable[..., None]


class StepDecayModel(BaseModel):
    """A classifier or a detector. Unless a family says otherwise, its rate drops in steps."""

    fixed_options: ClassVar[Mapping[str, object]] = {
        "lr_schedule": "piecewise",
        "weight_decay": 1e-4,
        "clip_grad_norm": None,
    }

    def default_optimizer(
        self,
        parameters: object,
        learning_rate: float,
        warmup_steps: int,
        warmup_start_lr: float,
        lr_decay_epochs: Sequence[float],
        lr_decay_gamma: float,
        num_steps_each_epoch: int,
        reg_coeff: float = 1e-4,
        scheduler: str = "Piecewise",
        num_epochs: int | None = None,
    ) -> "paddle.optimizer.Optimizer":
        """Momentum with a warm-up and a 'Piecewise' or 'Cosine' schedule, to pass to `train`."""
        schedule = checks.one_of("scheduler", scheduler, ("piecewise", "cosine"))
        if schedule == "cosine" and num_epochs is None:
            raise UsageError("The cosine schedule needs num_epochs.")
        return self._momentum(
            parameters,
            num_steps_each_epoch,
            learning_rate=learning_rate,
            warmup_steps=warmup_steps,
            warmup_start_lr=warmup_start_lr,
            lr_decay_epochs=lr_decay_epochs,
            lr_decay_gamma=lr_decay_gamma,
            weight_decay=reg_coeff,
            lr_schedule=schedule,
            num_epochs=num_epochs,
        )
