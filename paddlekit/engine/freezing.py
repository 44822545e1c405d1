"""Changes that last for one run: frozen parameters, and frozen or synchronised BatchNorm."""

import contextlib
from collections.abc import Iterator, Sequence

from paddle import Tensor, nn

from paddlekit.errors import UsageError
from paddlekit.runtime import checks

_BATCH_NORMS = (nn.BatchNorm, nn.BatchNorm1D, nn.BatchNorm2D, nn.BatchNorm3D, nn.SyncBatchNorm)


def check_prefixes(network: nn.Layer, prefixes: Sequence[str]) -> None:
    names = [name for name, _ in network.named_parameters()]
    for prefix in prefixes:
        if not any(_under(name, prefix) for name in names):
            parts = dict.fromkeys(".".join(n.split(".")[:d]) for d in (1, 2, 3) for n in names)
            raise UsageError(
                f"freeze={prefix!r} matches no parameter.{checks.did_you_mean(prefix, parts)} "
                f"Names start with {checks.first_few(parts, 8)}."
            )


def covers_backbone(network: nn.Layer, prefixes: Sequence[str]) -> bool:
    names = [name for name, _ in network.named_parameters() if name.startswith("backbone.")]
    return bool(names) and all(any(_under(name, prefix) for prefix in prefixes) for name in names)


def _under(name: str, prefix: str) -> bool:
    # 'blocks.1' means that block, and not 'blocks.10' too.
    splits_number = prefix[-1:].isdigit() and name[len(prefix) :][:1].isdigit()
    return name.startswith(prefix) and not splits_number


@contextlib.contextmanager
def adjusted(
    network: nn.Layer, prefixes: Sequence[str], freeze_bn: bool, sync_bn: bool
) -> Iterator[None]:
    """Freeze or synchronise layers within the block. Frozen BatchNorm keeps its statistics too."""
    with contextlib.ExitStack() as undo:

        def change(target: object, attribute: str, value: object) -> None:
            undo.callback(setattr, target, attribute, getattr(target, attribute))
            setattr(target, attribute, value)

        for name, parameter in network.named_parameters():
            if any(_under(name, prefix) for prefix in prefixes):
                change(parameter, "stop_gradient", True)
        for name, layer in network.named_sublayers():
            if not isinstance(layer, _BATCH_NORMS):
                continue
            if freeze_bn or any(_under(f"{name}.", prefix) for prefix in prefixes):
                change(layer, "_use_global_stats", True)
                for parameter in layer.parameters():
                    change(parameter, "stop_gradient", True)
            elif sync_bn and type(layer) is nn.BatchNorm2D:
                # Paddle's converter makes new layers, which a user's optimizer would not know.
                change(layer, "__class__", nn.SyncBatchNorm)
        yield


def has_batch_norm(network: nn.Layer) -> bool:
    return any(isinstance(layer, _BATCH_NORMS) for layer in network.sublayers())


def running_statistics(network: nn.Layer) -> list[Tensor]:
    """The tensors that a forward pass in training may change."""
    norms = [layer for layer in network.sublayers() if isinstance(layer, _BATCH_NORMS)]
    return [tensor for layer in norms for tensor in (layer._mean, layer._variance)]
