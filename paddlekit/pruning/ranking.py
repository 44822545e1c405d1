"""Chooses the channels whose loss costs the least for the work that it saves."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import paddle

from paddlekit.errors import TrainingError, UsageError
from paddlekit.pruning.channels import Channels, step_of
from paddlekit.pruning.prunable import Prunable
from paddlekit.runtime import logging
from paddlekit.structures.sample import Batch

_ROUNDS, _BATCHES_A_ROUND, _CALIBRATION_BATCHES = 4, 4, 12
# What each group keeps. A transformer can lose only its dense layers' channels, so they keep less.
_LEAST_SHARE, _LEAST_DENSE_SHARE = 0.25, 0.125


def _least(channels: Channels, group: str) -> int:
    count, (weight, _) = len(channels.groups[group]), channels.makers[group][0]
    share = _LEAST_DENSE_SHARE if len(channels.shapes[weight]) == 2 else _LEAST_SHARE
    return -(-round(count * share) // step_of(count)) * step_of(count)


def check_reachable(channels: Channels, share: float, name: str) -> None:
    parts = [ids[_least(channels, group) :] for group, ids in channels.groups.items()]
    removed = np.concatenate([np.zeros(0, int), *parts])
    if (floor := channels.flops(removed) / channels.flops(removed[:0])) > share:
        raise UsageError(
            f"This {name} can't be pruned below {np.ceil(floor * 100):.0f}% of its FLOPs: the rest "
            "lies in layers whose channels are fixed, or is the least that each layer keeps. "
            "Ask for more, or train a smaller model."
        )


def _importance(model: Prunable, channels: Channels, batches: Iterable[Batch]) -> np.ndarray:
    """Estimate each channel's importance, as its squared Taylor term (Molchanov, 2019)."""
    program, tensors = model.build_program(compile=False).train, model.net.state_dict()
    totals = np.zeros(channels.count)
    for batch in batches:
        with program.active():
            model.loss(program(batch.images), batch)["loss"].backward()
        changes = np.zeros(channels.count)
        for name, axis in channels.inputs:
            if (gradient := tensors[name].grad) is not None:
                products = np.moveaxis(tensors[name].numpy() * gradient.numpy(), axis, 0)
                sums = products.reshape(len(products), -1).sum(axis=1)
                changes += np.bincount(channels.slots[name, axis], sums, channels.count)
        model.net.clear_gradients(False)
        if not np.isfinite(changes).all():
            raise TrainingError(f"The loss is not finite on {batch.samples[0].name}'s batch.")
        totals += np.square(changes)
    return totals


def _remove_more(
    channels: Channels, removed: np.ndarray, importance: np.ndarray, goal: float
) -> np.ndarray:
    """Remove channels until the FLOPs reach `goal`, one step of one group at a time."""
    ranked = {
        name: sorted(np.setdiff1d(ids, removed), key=importance.__getitem__)
        for name, ids in channels.groups.items()
    }
    while (excess := channels.flops(removed) - goal) > 0:
        costs, offers = channels.costs(removed), []
        for name, ids in ranked.items():
            whole = len(channels.groups[name])
            offered = ids[: len(ids) % step_of(whole) or step_of(whole)]
            if len(ids) - len(offered) >= _least(channels, name) and (
                saving := costs[offered].sum()
            ):
                offers.append((importance[offered].sum() / min(saving, excess), name, offered))
        if not offers:
            break
        _, name, offered = min(offers)
        removed, ranked[name] = np.append(removed, offered), ranked[name][len(offered) :]
    return removed


def choose(
    model: Prunable, channels: Channels, share: float, batches: Iterator[Batch]
) -> np.ndarray:
    """Choose the channels to remove, in rounds, since one matters more once its likes are gone."""
    removed = np.zeros(0, int)
    whole = channels.flops(removed)
    for number in logging.with_progress(range(1, _ROUNDS + 1), "Ranking channels"):
        with channels.masked(model.net, removed):
            importance = _importance(model, channels, itertools.islice(batches, _BATCHES_A_ROUND))
        removed = _remove_more(channels, removed, importance, whole * share ** (number / _ROUNDS))
    return removed


def estimate_statistics(model: Prunable, batches: Iterator[Batch]) -> None:
    """Set BatchNorm's running statistics to their plain mean over a few batches."""
    norms = [layer for layer in model.net.sublayers() if hasattr(layer, "_variance")]
    program, momenta = model.build_program(compile=False).train, [n._momentum for n in norms]
    try:
        for seen, batch in enumerate(
            itertools.islice(batches, _CALIBRATION_BATCHES if norms else 0)
        ):
            for norm in norms:
                norm._momentum = seen / (seen + 1)
            with program.active(), paddle.no_grad():
                model.loss(program.layer(paddle.to_tensor(batch.images)), batch)
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm._momentum = momentum
