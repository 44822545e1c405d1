"""PaddleX's way to prune: measure what each group's loss costs, and cut each up to a limit."""

import bisect
import pickle
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import ModelError, UsageError
from paddlekit.inference.evaluator import main_score
from paddlekit.inference.methods import run_evaluation
from paddlekit.io import atomic, pickles
from paddlekit.io.atomic import PathLike
from paddlekit.pruning.channels import Channels, step_of
from paddlekit.pruning.prunable import Prunable
from paddlekit.runtime import checks, logging
from paddlekit.weights.state import State, fingerprint, state_of

Sensitivities = dict[str, dict[float, float]]

DEFAULT = "DEFAULT"
L1_NORM = "l1_norm"
CRITERIA = {L1_NORM: Channels.filter_norms, "fpgm": Channels.filter_distances}
RATIOS = [tenths / 10 for tenths in range(1, 10)]
_DEFAULT_LOSS_AT_RATIO = 1 / 6  # so the usual limit of 0.05 takes 30%


def weakest(
    channels: Channels, state: State, group: str, ratio: float, criterion: str = L1_NORM
) -> np.ndarray:
    """Choose about that share of a group's channels: those that the criterion values least."""
    ids, step = channels.groups[group], step_of(len(channels.groups[group]))
    kept = min(len(ids), max(1, round(len(ids) * (1 - ratio) / step)) * step) if ratio else len(ids)
    values = CRITERIA[criterion](channels, state, group)
    return ids[np.argsort(values, kind="stable")[: len(ids) - kept]]


def read_sensitivities(source: PathLike, channels: Channels) -> Sensitivities:
    if source == DEFAULT:
        logging.warning(
            "PaddleX's published sensitivities are for other weights, so 'DEFAULT' cuts all layers "
            "alike. slim.prune.analysis measures your own model's."
        )
        curve = {ratio: ratio * _DEFAULT_LOSS_AT_RATIO - 1e-9 for ratio in RATIOS[:5]}
        return dict.fromkeys(channels.groups, curve)
    content = pickles.read(Path(source))
    try:
        found = {
            str(k): {float(r): float(loss) for r, loss in v.items()} for k, v in content.items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise ModelError(f"{source} is not a file of sensitivities. Run the analysis.") from error
    if unknown := found.keys() - channels.groups.keys():
        raise ModelError(
            f"{source} is for another network, or from PaddleX: it names "
            f"{checks.first_few(sorted(unknown), 2)}. "
            "Run slim.prune.analysis on this model, with a new file."
        )
    return found


def within_loss(
    channels: Channels,
    state: State,
    sensitivities: Mapping[str, Mapping[float, float]],
    limit: float,
) -> np.ndarray:
    """Choose for each group the most channels whose removal costs the metric at most `limit`."""
    parts = [np.zeros(0, int)]
    for group, curve in sensitivities.items():
        too_high = min((ratio for ratio, loss in curve.items() if loss > limit), default=1)
        parts.append(
            weakest(channels, state, group, max((r for r in curve if r < too_high), default=0))
        )
    return np.concatenate(parts)


def within_flops(
    channels: Channels,
    state: State,
    sensitivities: Mapping[str, Mapping[float, float]],
    share: float,
    criterion: str = L1_NORM,
) -> np.ndarray:
    """Choose the cuts that cost the metric least, until only that share of the FLOPs is left.

    A deeper cut of a group never counts as cheaper than a lighter one, and a gain counts as no
    loss. Among cuts of equal cost the lighter go first, which spreads them over all groups.
    """
    cuts = sorted(
        (max(0, *(loss for lighter, loss in curve.items() if lighter <= ratio)), ratio, group)
        for group, curve in sensitivities.items()
        for ratio in curve
    )

    def removed_by(count: int) -> np.ndarray:
        deepest = {group: ratio for _, ratio, group in cuts[:count]}
        parts = (weakest(channels, state, *cut, criterion) for cut in deepest.items())
        return np.concatenate([np.zeros(0, int), *parts])

    def left_by(count: int) -> float:
        return channels.flops(removed_by(count)) / channels.flops(np.zeros(0, int))

    if (least := left_by(len(cuts))) > share:
        raise UsageError(
            f"At most {np.floor((1 - least) * 100):.0f}% of this network's FLOPs can be removed. "
            "Ask for less, or train a smaller model."
        )
    return removed_by(bisect.bisect_left(range(len(cuts)), True, key=lambda n: left_by(n) <= share))


def analyse(
    model: Prunable,
    channels: Channels,
    dataset: Dataset,
    batch_size: int,
    path: Path,
    criterion: str = L1_NORM,
) -> Sensitivities:
    """Measure each group's sensitivity. It saves as it goes, so a second call can continue."""

    def score() -> float:
        metrics = run_evaluation(model, dataset, batch_size)[0]
        return float(main_score(model.decoder_class, metrics)[1])

    if not channels.groups:
        raise UsageError(f"This {model.card.model} has no channels that can be pruned.")
    stamp, identity = path.with_name(f"{path.name}.id"), f"{fingerprint(model.net):08x}"
    identity += "" if criterion == L1_NORM else f" {criterion}"
    found = read_sensitivities(path, channels) if path.exists() else {}
    if found and stamp.exists() and stamp.read_text() != identity:
        raise ModelError(
            f"{path} was measured on other weights, or by another criterion. Choose a new file."
        )
    missing = [(g, r) for g in channels.groups for r in RATIOS if r not in found.get(g, ())]
    if missing and not (whole := score()) > 0:
        raise UsageError(
            "The model scores 0 on this dataset, so no loss can be measured. Train it."
        )
    atomic.write_file(stamp, identity.encode())
    state, total, known = state_of(model.net), len(channels.groups) * len(RATIOS), {}
    with logging.progress_bar(total, "Sensitivities", total - len(missing)) as bar:
        for number, (group, ratio) in enumerate(missing, total - len(missing) + 1):
            removed = weakest(channels, state, group, ratio, criterion)
            if (key := (group, len(removed))) not in known:  # ratios may round to one count
                with channels.masked(model.net, removed):
                    known[key] = (whole - score()) / whole if len(removed) else 0.0
            found.setdefault(group, {})[ratio] = known[key]
            atomic.write_file(path, pickle.dumps(found, 2))
            bar.update()
            if bar.disable and ratio == RATIOS[-1]:
                logging.info(f"Sensitivities: {number} of {total}, up to {group}.")
    return found
