"""BaseAPI: a facade over a network and its ModelCard."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import paddle
from paddle import nn
from typing_extensions import Self, Unpack

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.loading.loader import TrainLoader
from paddlekit.engine import running
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.job import Request
from paddlekit.engine.start import find_start
from paddlekit.errors import ModelError, UsageError
from paddlekit.export.exporter import Exporter
from paddlekit.export.methods import Exports
from paddlekit.export.tracing import tracing
from paddlekit.inference.decoder import Decoder
from paddlekit.inference.pipeline import Pipeline
from paddlekit.inference.probes import usual_size
from paddlekit.io.atomic import PathLike
from paddlekit.io.text.plain import to_plain
from paddlekit.models import initial_weights
from paddlekit.models.backbones import resnet, timm_mobilenet
from paddlekit.models.fitting import FineTuning, Fitting
from paddlekit.models.subclasses import class_for, descendants, is_users
from paddlekit.nn import branches
from paddlekit.nn.cpu.fusing import PackedWeights
from paddlekit.nn.layers import use_tuned_layers
from paddlekit.nn.losses import relative_gap
from paddlekit.nn.programs import Decoded, Program, Programs, device_of, image_spec, on_device
from paddlekit.nn.quantization import network as quantization
from paddlekit.nn.resizing import narrow_to
from paddlekit.options.choices import Options
from paddlekit.options.keywords import TrainOptions
from paddlekit.options.settings import TrainSettings
from paddlekit.paddlex.attributes import Attributes
from paddlekit.paddlex.checkpoints import check_loadable, from_paddlex, note_assumptions
from paddlekit.parallel.devices import is_writer
from paddlekit.preprocessing.base import Chain
from paddlekit.preprocessing.transform_set import TransformSet
from paddlekit.pruning.channels import Channels
from paddlekit.runtime import checks, clock, logging
from paddlekit.stored import folder as files
from paddlekit.stored.card import LEARNED_GRIDS, QUANT_AWARE, ModelCard
from paddlekit.structures.sample import Batch, Sample
from paddlekit.weights.first_layer import InputForm, with_channels
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.state import State, fingerprint, load_state, read_state, state_of

_LEARNED = ["labels", "transforms", "to_rgb", "completed_epochs"]
_LEARNED += ["metric", "eval_metrics", "score_threshold", "class_thresholds", "operating_point"]
_LEARNED += ["replaced_thresholds", "loss_mix"]
_LEARNED += ["pixel_type", "pixel_range", "band_order", "upright", "pair"]
_LEARNED += ["trained_on", "trained_fingerprints", "training_data"]
_LEARNED += ["white_level", "dimmest_peak"]


class BaseAPI(Exports, Attributes):
    """A task's base class gives `collate`, `loss` and `decode`. A model gives `build_net`.

    The constructor's arguments are stored in model.yml, so they must be plain data.
    """

    model_type: ClassVar[str]
    decoder_class: ClassVar[type[Decoder]]
    """What turns the outputs of `decode` into results and scores."""
    weights: ClassVar[Mapping[str, Weights]] = {}
    """Published weights, by the name that `pretrain_weights` takes."""

    stand_ins: ClassVar[Mapping[str, str]] = {}
    """For PaddleX's weights that have no checkpoint today, the name of the nearest that has.

    As in `weights`, a key may be for one backbone: 'COCO for ResNet18'.
    """
    lr_scale: ClassVar[float] = 1.0
    """A factor for the recipe's learning rate. A network without BatchNorm needs a lower rate."""
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {}
    """Other names that `paddlekit.train` knows it by, with the arguments that each implies."""
    fine_tuning: ClassVar[FineTuning | None] = None
    """If set, `paddlekit.train` starts from a whole published model where there is one."""
    backbone = ""
    adapts_to_normalisation: ClassVar[bool] = False

    __signature__: ClassVar[inspect.Signature]
    _init_params: dict[str, object]
    _prepared: PackedWeights | None = None

    def __init_subclass__(cls) -> None:
        # Else some Pythons' help() and inspect would show the arguments of __new__.
        parameters = list(inspect.signature(cls.__init__).parameters.values())
        cls.__signature__ = inspect.Signature(parameters[1:])
        own = vars(cls)
        if "__init__" in own and "fitted_arguments" not in own:  # its parent's may not suit it
            cls.fitted_arguments = vars(BaseAPI)["fitted_arguments"]  # type: ignore[method-assign]
        if "model_type" in own and not hasattr(cls, "decoder_class"):
            for usual in descendants(Decoder):
                if vars(usual).get("model_type") == cls.model_type:
                    cls.decoder_class = usual

    def __new__(cls, *arguments: object, **keywords: object) -> Self:
        model = super().__new__(cls)
        model._init_params = _bound_arguments(cls, arguments, keywords)
        return model

    def __init__(self, num_classes: int, input_channel: int = 3) -> None:
        self.card = ModelCard(
            model=type(self).__name__,
            model_type=self.model_type,
            num_classes=checks.whole_number("num_classes", num_classes),
            input_channel=checks.whole_number("input_channel", input_channel),
            init_params=self._init_params,
            decoding=self.decoder_class.decoding,
            custom_class=is_users(type(self)),
        )
        self.frozen_bn = False
        self._net: nn.Layer | None = None
        self._random_fingerprint: int | None = None
        self._trained: tuple[int, Checkpoint] | None = None

    def __getstate__(self) -> dict[str, object]:
        self._prepared = None  # a shallow copy shares the network
        return {**vars(self), "_trained": None}  # ranks have no use for it, and it is large

    # What a task or a model defines.

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        """The constructor's arguments that suit a dataset and a device, for `paddlekit.train`."""
        return {}

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, Any]:
        """The constructor's arguments for weights whose key ends in 'for `form`', or has none."""
        return {"backbone": form} if form else {}

    def build_net(self) -> nn.Layer:
        """A new network, whose `forward` takes float32 NCHW images and gives raw outputs."""
        raise NotImplementedError(f"{type(self).__name__} must define build_net()")

    def collate(
        self, samples: list[Sample], rng: np.random.Generator, settings: TrainSettings | None
    ) -> Batch:
        """A training batch with its targets. Runs on the loader's threads, without Paddle."""
        raise NotImplementedError

    def loss(self, outputs: Any, batch: Batch) -> dict[str, paddle.Tensor]:
        """The total under 'loss', and other scalars to log. Always runs eagerly."""
        raise NotImplementedError

    def decode(self, outputs: Any) -> list[paddle.Tensor]:
        """The tensors that an export gives."""
        raise NotImplementedError

    def distillation_loss(self, outputs: Any, teachers: Any) -> paddle.Tensor:
        """How far the raw outputs are from those of a teacher."""
        return relative_gap(outputs, teachers)

    def variant_of(self, state: State) -> dict[str, str]:
        """Which form of the network these weights are for, if it has several, as ResNet18 has."""
        if self.backbone == timm_mobilenet.BACKBONE:
            return timm_mobilenet.variant_of(state)
        return resnet.variant_of(state) if self.card.variant else {}

    def set_variant(self, variant: dict[str, str]) -> None:
        """Give the network that form, in place."""
        if self.backbone == timm_mobilenet.BACKBONE:
            if variant != self.card.variant:
                timm_mobilenet.set_variant(self.net, variant)
        elif self.card.variant:
            resnet.set_variant(self.net.backbone, variant)
        self.card.variant = dict(variant)

    @property
    def sgd_backbone_factor(self) -> float:
        """The `backbone_lr_factor` that its present weights need with SGD, if nobody gives one."""
        is_timms = self.backbone == timm_mobilenet.BACKBONE and self.card.variant
        return timm_mobilenet.SGD_FACTOR if is_timms else 1.0

    def convert_state(self, state: State) -> State:
        """`state` under this network's names, if it has another layout that the model knows."""
        return state

    def head_names(self) -> list[str]:
        """The tensors that start fresh when pretrained weights are for other classes."""
        tensors = self.net.state_dict()
        sized = [name for name, tensor in tensors.items() if self.num_classes in tensor.shape]
        layer = sized[-1].rpartition(".")[0] if sized else None
        return [name for name in tensors if name.rpartition(".")[0] == layer]

    def head_rows(self, name: str, classes: int) -> list[int | None]:
        """The class that each row of a head's tensor belongs to, or None for a shared row."""
        return list(range(classes))

    def fit_classes(self, source: object, labels: Sequence[str]) -> None:
        """Called before a new run, with the weights that it has just loaded and its classes."""

    def load_pretrained(self, state: State, source: str) -> None:
        state = with_channels(state, self.net, source, bool(self.card.pair))
        load_state(self.net, state, source, self.head_names())

    def note_input_form(self, form: InputForm | None) -> None:
        """Called after loading weights, with the form of input that trained them, if known."""

    def fit_priors(self, samples: Iterable[Sample]) -> None:
        """Called before a new run, so that a head can start from how common each class is."""

    def fit_inputs(self, transforms: Chain) -> None:
        """Called before a new run, with the transforms that it will train with."""

    # The network and its card.

    @property
    def net(self) -> nn.Layer:
        """The network. It is built on first use."""
        self._prepared = None  # whoever holds it can change its weights at any time
        if self._net is None:
            self._net = self.build_net()
            if not isinstance(self._net, nn.Layer):
                raise UsageError(f"build_net() must return a paddle.nn.Layer, not {self._net!r}.")
            use_tuned_layers(self._net)
            self._random_fingerprint = fingerprint(self._net)
        return self._net

    def _seal(self) -> None:
        """Declare that nobody holds the network. Prediction is faster until `net` is next read."""
        self._prepared = {}

    @property
    def is_built(self) -> bool:
        return self._net is not None

    @property
    def has_weights(self) -> bool:
        """Whether the network holds anything but the random values that it was built with."""
        if self._net is None:
            return False
        return (
            self._random_fingerprint is None or fingerprint(self._net) != self._random_fingerprint
        )

    def mark_weights_chosen(self) -> None:
        """Keep the present weights, even if random, when `train` is not told what to load."""
        self._net, self._random_fingerprint = self.net, None

    def _transform_set(self) -> TransformSet:
        return self.decoder_class.transforms

    def channels(self, transforms: Chain | None = None) -> Channels:
        """What can be pruned, with the work counted at the size that the transforms give."""
        if self.card.is_quant_aware:
            raise UsageError(
                "This model is quantization-aware, and can't be pruned. Prune its float original, "
                "and train the result with quant_aware=True."
            )
        chosen = transforms or self._test_transforms
        return Channels.of(self, usual_size(replace(self.pipeline(), default_transforms=chosen)))

    def narrow_to(self, state: State, card: ModelCard) -> None:
        """Take the shapes of a pruned model's weights. A head keeps its own classes."""
        shapes = {name: list(array.shape) for name, array in state.items()}
        tensors = self.net.state_dict()
        for name in self.head_names() if card.num_classes != self.num_classes else ():
            if name in shapes and name in tensors:
                made = -1 if len(shapes[name]) == 2 else 0
                shapes[name][made] = tensors[name].shape[made]
        narrow_to(self.net, shapes)
        self.card.status, self.card.pruning = "Prune", dict(card.pruning)

    def add_roundings(self, names: Iterable[str]) -> None:
        """Become quantization-aware, if these names of a state have any of int8's roundings."""
        if roundings := list(filter(quantization.is_rounding, names)):
            with on_device(device_of(self.net)):
                branches.merge_branches(self.net)  # whose sum is what the export rounds
            quantization.add_roundings(self.net, roundings)
            self.card.quantization = {QUANT_AWARE: True}

    def move_to(self, device: str) -> None:
        if self._net is None or device_of(self._net) != device:
            self.net.to(device=device)

    def adopt(self, checkpoint: Checkpoint, source: object = "The checkpoint") -> None:
        """Take a checkpoint's weights, and what its card says of training."""
        stored = checkpoint.card
        stored.check_sizes_against((array.shape for array in checkpoint.weights.values()), source)
        if stored.format_version == 0 and stored.written_by:
            state = self.convert_state(checkpoint.weights)
            self.set_variant(self.variant_of(state))
            load_state(self.net, state, source)
        elif stored.format_version == 0:
            load_state(self.net, from_paddlex(checkpoint.weights, stored, self.net, source), source)
        else:
            self.set_variant(stored.variant)
            self.add_roundings(checkpoint.weights)
            if stored.status == "Prune":
                self.narrow_to(checkpoint.weights, stored)
            load_state(self.net, checkpoint.weights, source)
        for name in _LEARNED:
            setattr(self.card, name, copy.deepcopy(getattr(stored, name)))
        self.card.folder = stored.folder
        self.mark_weights_chosen()
        self._trained = fingerprint(self.net), dataclasses.replace(checkpoint, weights={})

    # Training.

    @classmethod
    def option_defaults(cls) -> Options:
        """The options that this model's `train` takes, with their defaults."""
        for base in cls.__mro__:  # A user's override of `train` has no defaults of its own.
            if hasattr(method := vars(base).get("train"), "defaults"):
                return vars(method)["defaults"]
        raise UsageError(f"{cls.__name__} has no task. Subclass paddlekit.cls.BaseClassifier.")

    def published_weights(self, name: object) -> Weights | None:
        if not isinstance(name, str):
            return None
        key = initial_weights.stand_in_for(self, name) or name.upper()
        return self.weights.get(f"{key} for {self.backbone}") or self.weights.get(key)

    def net_initialize(
        self,
        pretrain_weights: PathLike | None = None,
        fuse_bn: bool = False,
        *,
        seed: int | None = None,
        labels: Sequence[str] = (),
    ) -> None:
        """Load published weights by name, a weights file or a checkpoint folder.

        `seed` decides the values that are not loaded. With `fuse_bn`, BatchNorm layers keep their
        statistics, scale and shift in later training. Given the `labels` that the model is to
        learn, a checkpoint's head keeps its rows for the classes of the same name.
        """
        initial_weights.initialise(self, pretrain_weights, seed, load_checkpoint, labels)
        self.frozen_bn = self.frozen_bn or fuse_bn

    def build_program(self, compile: bool = True) -> Programs:
        """The train and test programs. Compiled ones take any batch and image size."""
        shape = self.card.input_channel, self.card.fixed_input_shape
        spec = image_spec(*shape) if compile else None
        return Programs(
            Program(Decoded(self.net), True, spec),
            Program(Decoded(self.net, self.decode), False, spec),
        )

    def arrange_transforms(self, transforms: Chain, mode: str = "train") -> Chain:
        """A copy of `transforms`, arranged for this model."""
        return self.decoder_class.transforms.arranged_copy(self.card, transforms, mode)

    def build_train_data_loader(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        settings: TrainSettings | None = None,
    ) -> TrainLoader:
        """An iterable of this rank's share of each batch."""
        dataset = self.decoder_class(self.card).prepared(dataset)
        transforms = self.arrange_transforms(dataset.transforms, "train")
        collate = functools.partial(self.collate, settings=settings)
        return TrainLoader(dataset, transforms, collate, batch_size, seed, rank, world_size)

    def train_loop(
        self,
        num_epochs: int,
        train_dataset: Dataset,
        train_batch_size: int | None = None,
        eval_dataset: Dataset | None = None,
        **settings: Unpack[TrainOptions],
    ) -> None:
        """Run training. `settings` are any other arguments of the task's `train`."""
        size = {} if train_batch_size is None else {"train_batch_size": train_batch_size}
        with clock.running():
            start = find_start(
                {"num_epochs": num_epochs, **size, **settings}, self, load_checkpoint
            )
            running.train(Request(self, train_dataset, eval_dataset, start))

    # Prediction, saving and export.

    def pipeline(self, device: str | None = None) -> Pipeline:
        if device is not None:
            self.move_to(device)
        network = self.net if self._net is None else self._net
        program = Program(Decoded(network, self.decode), training=False)
        return Pipeline(
            self.decoder_class(self.card),
            lambda images: program.run(images, self._prepared),
            self._test_transforms,
        )

    def save_model(self, save_dir: PathLike) -> None:
        """Write a checkpoint folder. Straight after training it can be resumed exactly.

        Args:
            save_dir: The folder to write.

        Example:
            >>> pdx.load_model("output/best_model").save_model("kept")
        """
        checkpoint = Checkpoint(self.card, state_of(self.net))
        if self._trained and self._trained[0] == fingerprint(self.net):
            checkpoint = dataclasses.replace(
                self._trained[1], card=self.card, weights=checkpoint.weights
            )
        if is_writer():
            checkpoint.write(Path(save_dir))
        self.card.folder = str(Path(save_dir).absolute())

    def _copy_on_cpu(self) -> Self:
        model = copy.copy(self)  # not the network alone, as `decode` may run layers too
        model._net = copy.deepcopy(self.net).to("cpu")
        return model

    def exporter(self) -> Exporter:
        # Exports are checked on the CPU, where a GPU's TF32 products would look like a fault.
        model = self if device_of(self.net) == "cpu" else self._copy_on_cpu()
        card = self.card
        if card.is_quant_aware:
            model = self._copy_on_cpu()
            grids = [list(grid) for grid in quantization.to_float_form(model.net)]
            card = replace(card, quantization={**card.quantization, LEARNED_GRIDS: grids})
            logging.info("This is the float form of a quantization-aware model. int8 is smaller.")
        reference = Program(Decoded(model.net, model.decode), training=False)
        if branches.has_branches(model.net):  # the reference keeps them, and so checks the merging
            model = self._copy_on_cpu()
            with on_device("cpu"):
                branches.merge_branches(model.net)
        return Exporter(
            Pipeline(self.decoder_class(card), reference.run, self._test_transforms),
            tracing(Decoded(model.net, model.decode), self.decoder_class.takes_one_image),
        )


def rebuild(folder: Path, card: ModelCard) -> BaseAPI:
    """The model that a checkpoint holds. Its class must have been imported."""
    if card.format_version == 0:
        check_loadable(card, folder)
        note_assumptions(card, folder)
    try:
        model = class_for(card, BaseAPI, folder)(**card.init_params)
    except (TypeError, UsageError) as error:
        raise ModelError(f"{folder / files.CARD} has wrong _init_params: {error}") from error
    if card.format_version == 0:
        model.decoder_class.complete_paddlex_card(card)
    if model.num_classes != card.num_classes:
        raise ModelError(
            f"{folder / files.CARD} gives two values of num_classes. Restore the file."
        )
    # Before the network is built, which may depend on it.
    model.card.fixed_input_shape = model.card.fixed_input_shape or card.fixed_input_shape
    model.adopt(Checkpoint(card, read_state(folder / files.WEIGHTS)), folder / files.WEIGHTS)
    model.card.recipe = card.recipe
    model.card.fixed_input_shape = card.fixed_input_shape or model.card.fixed_input_shape
    if not card.custom_class:  # whose `build_net` may have kept its layers
        model._seal()
    return model


def load_checkpoint(path: Path) -> BaseAPI:
    folder, card = files.open_model_folder(path)
    if card.kind != "checkpoint":
        raise ModelError(f"{folder} is an export. Give a checkpoint, such as best_model.")
    return rebuild(folder, card)


def _bound_arguments(
    cls: type[BaseAPI], arguments: tuple[object, ...], keywords: dict[str, object]
) -> dict[str, object]:
    signature = cls.__signature__
    bound = signature.bind_partial(*arguments, **keywords)
    bound.apply_defaults()
    named: dict[str, object] = {}
    for name, value in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL and value:
            raise UsageError(
                f"Pass {cls.__name__}'s arguments by name, so that they can be stored."
            )
        if kind is not inspect.Parameter.VAR_POSITIONAL:
            named.update(value if kind is inspect.Parameter.VAR_KEYWORD else {name: value})
    try:
        return to_plain(named)
    except TypeError as error:
        raise UsageError(
            f"{cls.__name__}'s arguments are stored in model.yml, but {error}. "
            "Make such objects inside build_net()."
        ) from error
