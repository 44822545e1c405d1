"""The second half of the resolver: turns a request into a job. `start.py` is the first half.

It merges the settings, checks the datasets against the model, and gives the model its first
weights. It writes nothing to the run's folder, so a request that is refused leaves no trace.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import paddle

from paddlekit.data.labels.class_ids import report_ids
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.pairs.finding import words_for_image
from paddlekit.engine import freezing, lineage, min_recall, preflight, training_sets
from paddlekit.engine.checkpoint import Progress
from paddlekit.engine.gradient_free import GradientFree
from paddlekit.engine.group import Group
from paddlekit.engine.job import Job, Request
from paddlekit.engine.optimizers import fitting_backbone_factor
from paddlekit.engine.quant_aware import make_aware
from paddlekit.engine.schedules import Schedule
from paddlekit.engine.teaching.choice import check_teacher
from paddlekit.engine.trainable import Trainable
from paddlekit.errors import UsageError
from paddlekit.inference.pipeline import check_class_count, check_dataset
from paddlekit.io.atomic import PathLike
from paddlekit.options.effects import Circumstances, without_effect, without_steps
from paddlekit.options.settings import TrainSettings
from paddlekit.preprocessing.base import Chain
from paddlekit.pruning.routes import prune_by_sensitivities
from paddlekit.runtime import logging
from paddlekit.stored.card import ModelCard
from paddlekit.stored.pixels import Pixels
from paddlekit.structures.sample import Sample
from paddlekit.weights.inputs import expected_input, fit_to_transforms
from paddlekit.weights.state import load_state, state_of

_SAMPLES_FOR_PRIORS = 32


def resolve(request: Request) -> Job:
    """Make every remaining decision of a run. All ranks of a launcher must call this together."""
    model, start = request.model, request.start
    settings = start.choices.settings(model.option_defaults())
    min_recall.check_possible(request, settings)
    request = with_checked_datasets(request)
    # A model that has weights keeps them, unless somebody names others.
    keeps_weights = model.has_weights and "pretrain_weights" not in start.choices.values
    source = None if start.resumed or keeps_weights else settings.pretrain_weights
    if isinstance(model, GradientFree):
        progress = _prepare_fit(request, settings, source)
    else:
        progress = _prepare_steps(request, settings, source)
    return Job(
        model=model,
        settings=settings,
        train_set=request.train_set,
        val_set=request.val_set,
        folder=start.folder,
        devices=start.devices,
        progress=progress,
        resumed=start.resumed,
        teacher=start.teacher,
        features=request.features,
        beats=request.beats,
        refit_share=request.refit_share,
        users_options=frozenset(start.choices.user),
    )


def with_checked_datasets(request: Request) -> Request:
    model, start, resumed = request.model, request.start, request.start.resumed
    check_dataset(request.train_set, model.card, "train_dataset")
    if request.val_set is not None:
        check_dataset(request.val_set, model.card, "eval_dataset")
    if resumed and resumed.checkpoint.card.format_version == 0:
        model.decoder_class.complete_paddlex_card(resumed.checkpoint.card)
    # A model of another task has no classes or transforms to hand down.
    is_same_task = start.parent and start.parent.model_type == model.card.model_type
    parent = start.parent if is_same_task else None
    teacher = start.teacher.card if start.teacher else None
    train_set, val_set = lineage.inheriting(
        model, parent, teacher, request.train_set, request.val_set
    )
    model.card.pair = words_for_image(next(iter(train_set.used_images()), None))
    decoder = model.decoder_class(model.card)
    train_set = decoder.prepared(train_set)
    train_set.check_trainable()
    train_set = training_sets.with_mixed_batches(train_set)
    # A model that predicts in tiles must go on learning from them, whoever built the dataset.
    side = model.card.recipe.get("tile")
    if side and train_set.sampler is None and not isinstance(model, GradientFree):
        train_set = train_set.in_tiles(side, pads=model.card.windows is not None)
    model.arrange_transforms(train_set.transforms, "train")
    if val_set is not None:
        model.arrange_transforms(val_set.transforms, "eval")
        training_sets.check_same_pixels(train_set.transforms, val_set.transforms)
        val_set = decoder.prepared(training_sets.without_augmentation(val_set))
        val_set = val_set.matched_to(train_set)
    if resumed:
        preflight.check_resumable(resumed.checkpoint.card, model, train_set.labels, resumed.folder)
    check_class_count(train_set, decoder)
    if start.group.is_main and (known := lineage.earlier_labels(model, parent)):
        report_ids(train_set.labels, known, decoder.first_class)
    return replace(request, train_set=train_set, val_set=val_set)


def _prepare_fit(request: Request, settings: TrainSettings, source: PathLike | None) -> Progress:
    """Prepare a model that learns without gradients. Only rank 0 will fit it."""
    model, start = request.model, request.start
    if start.teacher:
        raise UsageError(f"{model.card.model} takes no steps, so it can't learn from a teacher.")
    if settings.quant_aware:
        raise UsageError(
            f"{model.card.model} takes no steps, so it can't be trained for int8. Leave out "
            "quant_aware: `export --format int8` calibrates it."
        )
    if idle := without_steps(settings, start.choices.user):
        logging.warning(f"{model.card.model} takes no steps, so {', '.join(idle)} does nothing.")
    if start.resumed:
        model.adopt(start.resumed.checkpoint)
    else:
        start.group.on_main(lambda: model.net_initialize(source, seed=settings.seed))
    model.card.pixels = _check_images(request)
    model.decoder_class(model.card).learn_labels(request.train_set.labels)
    # It predicts on the very form of image that it was fitted to, unless that has random steps.
    model.test_transforms = request.train_set.transforms
    if request.val_set is not None and training_sets.random_steps_of(request.train_set):
        model.test_transforms = request.val_set.transforms
    return Progress.of_new_run()


def _prepare_steps(request: Request, settings: TrainSettings, source: PathLike | None) -> Progress:
    """Prepare a model that learns by gradient descent, and complete `settings` in place."""
    model, train_set, start = request.model, request.train_set, request.start
    group, resumed = start.group, start.resumed.checkpoint if start.resumed else None
    has_statistics = source is not None or model.has_weights
    if settings.seed is None:
        settings.seed = group.share(preflight.new_seed())
    if start.teacher:
        check_teacher(start.teacher, model, train_set.labels)
    if resumed and resumed.state and group.is_main:
        preflight.warn_of_dropped_hooks(resumed.state, settings)
    preflight.choose_metric(settings, train_set, resumed)
    if start.devices[0] == "cpu":
        preflight.fit_to_cpu(settings, start.choices.user)
    preflight.fit_batch_size(settings, len(train_set), len(start.devices))
    schedule = Schedule.fitted(settings, len(train_set))
    schedule.warn_if_shortened()
    if settings.freeze_bn is None:  # Statistics are worth keeping only if they were learned.
        settings.freeze_bn = has_statistics
    preflight.warn_of_likely_mistakes(request.val_set, settings, request.keeps_checkpoints)
    pixels = _check_images(request)
    if resumed and settings.quant_aware and not resumed.card.is_quant_aware:
        raise UsageError(
            "That run was in float, so it can't go on with quant_aware. Start a new run, with its "
            "checkpoint as pretrain_weights."
        )
    if resumed:
        model.adopt(resumed)
        resumed.weights = {}  # The network has them now, and they are large.
    else:
        _initialise(request, settings, source)
    _fit_settings_to_network(request, settings, has_statistics)
    _record_data(request)
    model.card.metric, model.card.pixels = settings.metric, pixels
    if settings.quant_aware and not model.card.is_quant_aware:
        group.on_main(lambda: make_aware(model, train_set, settings, len(start.devices)))
        _copy_from_main(model, group)
    progress = preflight.starting_point(resumed, settings, len(train_set), schedule.steps_per_epoch)
    return Progress(**group.share(vars(progress)))


def _check_images(request: Request) -> Pixels:
    """Try some images of each dataset, and find out how their pixels are stored."""
    model, train_set, val_set = request.model, request.train_set, request.val_set

    def check() -> list[object]:
        pixels = train_set.check_images(model.arrange_transforms(train_set.transforms, "train"))
        if val_set is not None:
            transforms = model.arrange_transforms(val_set.transforms, "eval")
            transforms.pixels = pixels
            val_set.check_images(transforms)
        return list(pixels)

    return Pixels._make(request.start.group.on_main(check))


def _initialise(request: Request, settings: TrainSettings, source: PathLike | None) -> None:
    """Rank 0 makes the first weights of a new run, and the other ranks copy them."""
    model, train_set, group = request.model, request.train_set, request.start.group

    def on_main() -> None:
        expected = expected_input(model, source)
        model.net_initialize(source, seed=settings.seed, labels=train_set.labels)
        model.fit_classes(source, train_set.labels)
        model.fit_priors(_some_samples(model, train_set, settings.seed or 0))
        model.fit_inputs(train_set.transforms)
        if expected:
            fit_to_transforms(model, expected, train_set.transforms)
        _prune_if_asked(model, settings, (request.val_set or train_set).transforms)

    group.on_main(on_main)
    _copy_from_main(model, group)


def _copy_from_main(model: Trainable, group: Group) -> None:
    if group.world_size > 1:
        fields, state = group.on_main(lambda: (vars(model.card), state_of(model.net)))
        model.set_variant(fields["variant"])
        model.add_roundings(state)
        if fields["status"] == "Prune":
            model.narrow_to(state, ModelCard(**fields))
        load_state(model.net, state, "Rank 0's network")


def _some_samples(model: Trainable, dataset: Dataset, seed: int) -> Iterator[Sample]:
    transforms = model.arrange_transforms(dataset.transforms, "train")
    rng = np.random.default_rng(seed)
    for index in np.sort(dataset.order(rng)[:_SAMPLES_FOR_PRIORS]).tolist():
        yield dataset.load(index, transforms, rng, 1)


def _prune_if_asked(model: Trainable, settings: TrainSettings, transforms: Chain) -> None:
    if (source := settings.sensitivities_file) is None:
        return
    if isinstance(settings.optimizer, paddle.optimizer.Optimizer):
        raise UsageError(
            "Pruning replaces the parameters that this optimizer holds. Pass its name, or a "
            "function that makes it from a list of parameters."
        )
    prune_by_sensitivities(model, model.channels(transforms), source, settings.eval_metric_loss)


def _fit_settings_to_network(
    request: Request, settings: TrainSettings, has_statistics: bool
) -> None:
    model, start, ranks = request.model, request.start, len(request.start.devices)
    freezing.check_prefixes(model.net, settings.freeze)
    circumstances = Circumstances(
        ranks=ranks,
        is_resumed=start.resumed is not None,
        has_batch_norm=freezing.has_batch_norm(model.net),
        accepted=model.option_defaults(),
        is_backbone_frozen=freezing.covers_backbone(model.net, settings.freeze),
        is_quant_aware=settings.quant_aware or model.card.is_quant_aware,
    )
    for name, reason in without_effect(settings, start.choices.user, circumstances).items():
        logging.warning(f"{name} has no effect, because {reason}.")
    if circumstances.is_quant_aware:
        settings.compile = False
    if start.resumed:  # Its position within the epoch is counted in batches of the stored size.
        settings.shrink_batch = False
    if settings.backbone_lr_factor == "auto":
        settings.backbone_lr_factor = fitting_backbone_factor(model.net)
        logging.info(f"The backbone learns at {settings.backbone_lr_factor} of the rate.")
    elif not start.choices.chooser_of("backbone_lr_factor") and model.sgd_backbone_factor != 1:
        own = settings.optimizer
        if "adam" not in (own if isinstance(own, str) else type(own).__name__).lower():
            settings.backbone_lr_factor = model.sgd_backbone_factor
            logging.info(f"The backbone learns at {settings.backbone_lr_factor} of the rate.")
    if settings.train_batch_size == ranks > 1 and preflight.learns_batch_norm(model, settings):
        preflight.spare_batch_norm(settings, start.devices[0], has_statistics)


def _record_data(request: Request) -> None:
    """Note in the model's card what it is about to learn from."""
    model, train_set, val_set = request.model, request.train_set, request.val_set
    group, teacher = request.start.group, request.start.teacher
    model.decoder_class(model.card).learn_labels(train_set.labels)
    model.decoder_class(model.card).learn_data(train_set)
    model.card.trained_on = group.on_main(
        lambda: lineage.remember_images(model.card, train_set, val_set)
    )
    if val_set is not None:
        model.test_transforms = val_set.transforms
        if teacher and group.is_main:
            lineage.report_teachers_images(teacher.card, val_set)
