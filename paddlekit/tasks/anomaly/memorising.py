"""An anomaly detector's training: one pass over the good images, which takes no steps."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.memory import digests_of, packed
from paddlekit.engine.checkpoint import Checkpoint, Progress
from paddlekit.engine.group import Group
from paddlekit.engine.preflight import new_seed
from paddlekit.engine.run_folder import RunFolder
from paddlekit.errors import UsageError
from paddlekit.inference.methods import run_evaluation
from paddlekit.inference.pipeline import check_dataset
from paddlekit.inference.scoring import report_trained_images
from paddlekit.io import workspaces
from paddlekit.io.imaging.images import source_name
from paddlekit.io.text.plain import to_plain
from paddlekit.models.base import BaseAPI
from paddlekit.models.training_method import training_defaults
from paddlekit.nn.programs import Decoded, Program
from paddlekit.options.settings import TrainSettings, merge_settings
from paddlekit.parallel.devices import training_devices
from paddlekit.runtime import checks, clock, logging
from paddlekit.runtime.threads import prefetch
from paddlekit.structures.sample import stack_images
from paddlekit.tasks.anomaly import store as stores
from paddlekit.tasks.anomaly.screening import screened_store
from paddlekit.weights.state import assign, state_of

_USED = {"false_alarms", "pretrain_weights", "save_dir", "seed", "devices", "time_limit"}
_HARMLESS = {"train_batch_size", "shrink_batch", "resume_checkpoint", "keep_checkpoints", "use_vdl"}
_HARMLESS |= {"save_interval_epochs", "log_interval_steps"}
_READING_SHARE = 0.8  # of a time limit; the rest is for the store and the threshold


class _OnDisk(Sequence[np.ndarray]):
    """Each image's patches, in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._starts = file, list[int]()

    def append(self, patches: np.ndarray) -> None:
        self._starts.append(self._file.seek(0, 2))
        np.save(self._file, patches.astype(np.float16))

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> Any:
        self._file.seek(self._starts[index])
        return np.load(self._file)


def memorise(
    model: BaseAPI, train_set: Dataset, test_set: Dataset | None, given: Mapping[str, Any]
) -> None:
    """Fill the store, set the threshold, score any test images, and write best_model."""
    settings = merge_settings(training_defaults(type(model)), {}, given)
    if settings.teacher is not None:
        raise UsageError("An anomaly detector learns from no teacher. Leave it out.")
    idle = sorted(given.keys() - _USED - _HARMLESS - {"num_epochs"})
    if idle := idle + ["epochs"] * (settings.num_epochs > 1):
        logging.warning(f"An anomaly detector takes no steps, so {', '.join(idle)} does nothing.")
    for dataset, name in ((train_set, "train_dataset"), (test_set, "eval_dataset")):
        if dataset is not None:
            check_dataset(dataset, model.card, name)
    train_set.check_trainable()
    folder, keeps_weights = RunFolder(settings.save_dir), "pretrain_weights" not in given

    def run() -> None:
        with folder.locked():
            is_ready = keeps_weights and model.has_weights
            model.net_initialize(
                None if is_ready else settings.pretrain_weights, seed=settings.seed
            )
            model.move_to(training_devices(settings.devices)[0])
            _fit(model, train_set, test_set, settings)
            details = _score(model, test_set)
            folder.prepare(Progress(str(new_seed())), None)
            Checkpoint(model.card, state_of(model.net), eval_details=details).write(
                folder.best_model
            )
        logging.info(f"Saved {folder.best_model}.")

    (group := Group.join()).on_main(run)
    model.adopt(Checkpoint.from_plain(group.on_main(lambda: _read(folder.best_model))))


def _read(folder: Path) -> dict[str, Any]:
    return Checkpoint.read(folder).to_plain()


def _fit(
    model: BaseAPI, train_set: Dataset, test_set: Dataset | None, settings: TrainSettings
) -> None:
    card, rng = model.card, np.random.default_rng(settings.seed or 0)
    chain = model.arrange_transforms(train_set.transforms, "train")
    card.pixels = train_set.check_images(chain)
    model.decoder_class(card).learn_labels(train_set.labels)
    model.test_transforms = train_set.transforms
    if test_set is not None:
        test_set.check_images(model.arrange_transforms(train_set.transforms, "eval"))
    order = rng.permutation(len(train_set)).tolist()  # a time limit then takes a fair sample
    with workspaces.scratch_file() as file:
        patches = _OnDisk(file)
        _describe(model, train_set, order, patches, settings, len(test_set or ()))
        size = model.net.store.shape[1]
        store, kept, distances = screened_store(patches, size, rng)
    described = np.array(order[: len(patches)])
    _report_left_out([train_set.image(index) for index in np.delete(described, kept)])
    images = [train_set.file_list[index][0] for index in described[kept]]
    false_alarms = _reachable_rate(settings.false_alarms, len(images))
    assign(model.net.store, np.resize(store.patches, (size, store.patches.shape[1])).T)
    assign(model.net.limit, np.full(1, stores.limit_for(distances, false_alarms), np.float32))
    card.trained_on, card.completed_epochs = packed(digests_of(images)), 1
    card.score_threshold, card.class_thresholds, card.eval_metrics = 0.5, None, {}
    card.postprocess = {"false_alarms": false_alarms}
    logging.info(
        f"The store has {len(store.patches):,} patches of {len(images)} good images. The threshold "
        "is from each of those images, scored without it and the most similar ones."
    )


def _describe(
    model: BaseAPI,
    dataset: Dataset,
    order: list[int],
    patches: _OnDisk,
    settings: TrainSettings,
    waiting: int,
) -> None:
    """Adds each image's patches. `waiting` test images must fit into a time limit too."""
    program = Program(Decoded(model.net, lambda maps: [maps]), training=False)
    chain, prepared = model.arrange_transforms(dataset.transforms, "eval"), dict[Any, Any]()
    samples = prefetch(lambda n: dataset.load(n, chain, np.random.default_rng(n)), order, 1, 2)
    start, limit = time.monotonic(), settings.time_limit or math.inf
    with logging.progress_bar(len(order), "Describing images") as bar:
        for sample in samples:
            maps = program.run(stack_images([sample]), prepared)[0][0]
            patches.append(maps.reshape(len(maps), -1).T)
            bar.update()
            each = (time.monotonic() - start) / len(patches)
            if len(patches) == 2 and limit == math.inf:
                total = clock.in_words(each * (len(order) + waiting) / _READING_SHARE)
                logging.info(f"Expected time: about {total}.")
            end = time.monotonic() - clock.started() + each * waiting
            if end > _READING_SHARE * limit and 1 < len(patches) < len(order):
                logging.warning(f"The time limit allows {len(patches)} of {len(order)} images.")
                return


def _report_left_out(images: list[Any]) -> None:
    if names := sorted(map(source_name, images)):
        logging.info(
            f"Left out {checks.counted(len(names), 'training image')} unlike the rest, since a "
            f"stored defect would hide all of its kind: {checks.first_few(names, 10)}. To have "
            "such parts pass as good, add more photos of them."
        )


def _reachable_rate(false_alarms: float, count: int) -> float:
    """At best the threshold is the highest of `count` scores, which a new one may still exceed."""
    lowest = 1 / (count + 1)
    if false_alarms < lowest - 1e-9:
        logging.info(
            f"With {count} good images the rate of false alarms is set to {lowest:.2g}. A rate of "
            f"{false_alarms:.3g} takes {math.ceil(1 / false_alarms - 1 - 1e-9)} images."
        )
    return max(false_alarms, lowest)


def _score(model: BaseAPI, test_set: Dataset | None) -> dict[str, Any] | None:
    if test_set is None:
        logging.warning(
            "There are no test images, so nothing was scored. To see how many defects it finds, "
            "put some in a folder `test/defective`, and good ones in `test/good`."
        )
        return None
    report_trained_images(model.card, test_set)
    metrics, details = run_evaluation(model, test_set, 1)
    model.card.eval_metrics = dict([model.decoder_class.main_score(metrics)])
    return to_plain(details)
