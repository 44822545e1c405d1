"""The two ways to prune a model in place: to a share of its FLOPs, or by sensitivities."""

import contextlib
import itertools
from collections.abc import Generator

from paddlekit.data.loading.loader import TrainLoader
from paddlekit.errors import UsageError
from paddlekit.io.atomic import PathLike
from paddlekit.pruning import ranking, sensitivity
from paddlekit.pruning.channels import Channels
from paddlekit.pruning.cutting import cut
from paddlekit.pruning.prunable import Prunable
from paddlekit.runtime import cpu, logging
from paddlekit.structures.sample import Batch
from paddlekit.weights.state import load_state, state_of


def _endless(loader: TrainLoader) -> Generator[Batch, None, None]:
    for epoch in itertools.count():
        yield from loader.batches(epoch)


def prune_to_share(model: Prunable, channels: Channels, loader: TrainLoader, share: float) -> None:
    ranking.check_reachable(channels, share, model.card.model)
    with contextlib.closing(_endless(loader)) as batches, cpu.reusing_freed_memory():
        before = state_of(model.net)
        try:
            removed = ranking.choose(model, channels, share, batches)
        finally:
            load_state(model.net, before, "The network")  # ranking has moved BatchNorm's statistics
        cut(model, channels, removed)
        ranking.estimate_statistics(model, batches)


def prune_by_sensitivities(
    model: Prunable, channels: Channels, source: PathLike, limit: float
) -> None:
    if not channels.groups:
        raise UsageError(f"This {model.card.model} has no channels that can be pruned.")
    curves = sensitivity.read_sensitivities(source, channels)
    if unmeasured := len(channels.groups) - len(curves):
        logging.warning(f"{source} is unfinished, so {unmeasured} groups of channels stay whole.")
    removed = sensitivity.within_loss(channels, state_of(model.net), curves, limit)
    if not len(removed):
        raise UsageError(f"Nothing can be pruned within eval_metric_loss={limit}. Raise it.")
    cut(model, channels, removed)
