"""The loss that draws a student to its teacher."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import paddle

from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine.teaching.teacher import Conversion, Teacher
from paddlekit.engine.trainable import Trainable
from paddlekit.engine.updates import Loss
from paddlekit.inference.decoder import ObjectDecoding
from paddlekit.inference.unnamed_classes import check_same_ids, lacks_names
from paddlekit.nn import feature_cache
from paddlekit.nn.programs import device_of
from paddlekit.options.settings import TrainSettings
from paddlekit.structures.sample import Batch, stack_images

DistillationLoss = Callable[[object, Batch], paddle.Tensor]


def _conversion(model: Trainable, teacher: Teacher, dataset: Dataset) -> Conversion:
    """If the transforms of either are unknown, the teacher gets the student's images unchanged."""
    pipeline, theirs = model.pipeline(), teacher.own_transforms()
    conversion = Conversion()
    if theirs is not None and pipeline.has_transforms:
        conversion = Conversion.between(pipeline.arranged(None, "test"), theirs, dataset.image(0))
    fixed = teacher.card.fixed_input_shape
    # Another tool's network leaves it to its transforms to fit an image to its strides.
    conversion = conversion._replace(takes_any_size=not teacher.card.written_by)
    return conversion._replace(fixed_size=(fixed[0], fixed[1])) if fixed else conversion


def _by_outputs(model: Trainable, teacher: Teacher, convert: Conversion) -> DistillationLoss:
    network = teacher.raw_outputs()

    def loss(outputs: object, batch: Batch) -> paddle.Tensor:
        with feature_cache.using(None):
            theirs = network(stack_images([convert(image) for image in batch.images]))
        return model.distillation_loss(outputs, theirs)

    return loss


def _by_whole_images(model: Trainable, teacher: Teacher) -> DistillationLoss:
    def loss(outputs: object, batch: Batch) -> paddle.Tensor:
        with feature_cache.using(None):
            theirs = [teacher.of_whole_image(sample.name) for sample in batch.samples]
        return model.distillation_loss(outputs, paddle.to_tensor(np.stack(theirs)))

    return loss


def _by_pseudo_labels(model: Trainable, teacher: Teacher, convert: Conversion) -> DistillationLoss:
    """The student's own loss, with what the teacher finds in place of the labels."""
    pipeline = teacher.model.pipeline()
    decoder = pipeline.decoder
    assert isinstance(decoder, ObjectDecoding)

    def loss(outputs: object, batch: Batch) -> paddle.Tensor:
        pairs = zip(batch.images, batch.samples, strict=True)
        views = [convert(image[:, : own.size[1], : own.size[0]]) for image, own in pairs]
        with feature_cache.using(None):
            found = map(decoder.as_labels, pipeline.run(views), views)
        samples = [replace(s, instances=t) for s, t in zip(batch.samples, found, strict=True)]
        taught = model.collate(samples, np.random.default_rng(0), None)
        return model.loss(outputs, replace(taught, epoch=batch.epoch))["loss"]

    return loss


def _distillation_loss(
    model: Trainable, teacher: Teacher, dataset: Dataset, settings: TrainSettings
) -> DistillationLoss:
    kind, convert = model.decoder_class, _conversion(model, teacher, dataset)
    own, theirs = model.card, teacher.card
    is_twin = teacher.live and (theirs.model, theirs.init_params) == (own.model, own.init_params)
    if issubclass(kind, ObjectDecoding) and not (is_twin and convert.keeps_size):
        return _by_pseudo_labels(model, teacher, convert)
    # On a CPU, a larger teacher would take several times as long as its student in each step.
    is_costly = device_of(model.net) == "cpu" and not convert.keeps_size
    shows_one_file = not (settings.mixup_alpha or settings.cutmix_alpha) and all(
        isinstance(entry[0], str) for entry in dataset.file_list
    )
    if kind.labels_whole_images and is_costly and shows_one_file:
        return _by_whole_images(model, teacher)
    return _by_outputs(model, teacher, convert)


def with_teacher(
    model: Trainable, teacher: Teacher, dataset: Dataset, settings: TrainSettings
) -> Loss:
    if teacher.live:
        teacher.live.move_to(device_of(model.net))
    if lacks_names(teacher.card):
        check_same_ids(dataset, teacher.card)
    distance_of = _distillation_loss(model, teacher, dataset, settings)

    def loss(outputs: object, batch: Batch) -> dict[str, paddle.Tensor]:
        values, distance = model.loss(outputs, batch), distance_of(outputs, batch)
        return {**values, "loss": values["loss"] + distance, "loss_teacher": distance}

    return loss
