"""Optimizers by name or from the user, with state that is keyed by the parameters' own names."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import paddle
from paddle import nn
from paddle.optimizer import Optimizer
from paddle.optimizer.lr import LRScheduler

from paddlekit.engine.checkpoint import OptimizerState
from paddlekit.engine.schedules import Schedule
from paddlekit.errors import ModelError, UsageError
from paddlekit.io.text.plain import to_plain
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import checks, logging
from paddlekit.weights.state import assign

MOMENTUM = 0.9
_PUBLISHED_BACKBONE_FACTOR = 0.1  # as in SegFormer's and Deformable DETR's recipes


def backbone_parameters(network: nn.Layer) -> list[paddle.Tensor]:
    return [p for name, p in network.named_parameters() if name.startswith("backbone.")]


def fitting_backbone_factor(network: nn.Layer) -> float:
    """The value of backbone_lr_factor='auto' for this network.

    It is the published 0.1 for filters of the size that He's initialisation gives. For larger
    filters it grows in proportion, up to 1. Adam's steps don't grow with the weights, so timm's
    ResNets, whose filters are four to six times that size, barely
    learn at the rate that suits torchvision's.
    """
    filters = [p.numpy() for p in backbone_parameters(network) if p.ndim == 4]
    sizes = [np.sqrt(np.square(weights).mean() * weights[0].size / 2) for weights in filters]
    factor = _PUBLISHED_BACKBONE_FACTOR * max(1.0, float(np.median(sizes or [1])))
    return round(min(factor, 1.0), 2)


@contextlib.contextmanager
def backbone_rate(network: nn.Layer, factor: float) -> Iterator[None]:
    """Scale the backbone's rate within the block, by an attribute that every optimizer reads."""
    parameters = backbone_parameters(network) if factor != 1 else []
    if factor != 1 and not parameters:
        raise UsageError("backbone_lr_factor needs a network with a part named 'backbone'.")
    before = [parameter.optimize_attr for parameter in parameters]
    for parameter, own in zip(parameters, before, strict=True):
        parameter.optimize_attr = {**own, "learning_rate": own["learning_rate"] * factor}
    try:
        yield
    finally:
        for parameter, own in zip(parameters, before, strict=True):
            parameter.optimize_attr = own


class AdamW(paddle.optimizer.AdamW):
    """Paddle's optimizer with its state, but twice as fast on a CPU.

    It shrinks each weight itself, and then takes the step with Paddle's kernel for several tensors.
    """

    def _append_optimize_op(self, block: object, param_and_grad: Sequence[paddle.Tensor]) -> object:
        parameter, gradient = param_and_grad
        if not parameter.place.is_cpu_place() or not gradient.is_dense():
            return super()._append_optimize_op(block, param_and_grad)
        rate = self.get_lr() * parameter.optimize_attr["learning_rate"]
        if self._apply_decay_param_fun(parameter.name):
            parameter.scale_(1 - rate * self._weight_decay)
        slots = "moment1", "moment2", "beta1_pow_acc", "beta2_pow_acc"
        first, second, *powers = ([self._get_accumulator(slot, parameter)] for slot in slots)
        tensors = [parameter], [gradient], [paddle.full([1], rate, parameter.dtype)], first, second
        constants = self._beta1, self._beta2, self._epsilon, False, False, False
        return paddle._C_ops.merged_adam_(*tensors, None, *powers, None, *constants)


def _by_name(settings: TrainSettings, parameters: list[paddle.Tensor]) -> Optimizer:
    common = {"learning_rate": settings.learning_rate, "parameters": parameters}
    if settings.optimizer == "adamw":
        decayed = {parameter.name for parameter in parameters if parameter.ndim > 1}
        return AdamW(
            **common, weight_decay=settings.weight_decay, apply_decay_param_fun=decayed.__contains__
        )
    kind, options = {
        "momentum": (paddle.optimizer.Momentum, {"momentum": MOMENTUM}),
        "sgd": (paddle.optimizer.SGD, {}),
        "adam": (paddle.optimizer.Adam, {}),
        "rmsprop": (paddle.optimizer.RMSProp, {}),
    }[str(settings.optimizer)]
    return kind(**common, **options, weight_decay=settings.weight_decay or None)


def scheduled_momentum(
    parameters: Iterable[paddle.Tensor], settings: TrainSettings, steps_per_epoch: int
) -> Optimizer:
    """The default optimizer with the schedule of `settings` inside it, for a user to hold."""
    steps = checks.whole_number("The steps in an epoch", steps_per_epoch)
    schedule = Schedule.fitted(settings, steps * settings.train_batch_size)
    schedule.warn_if_shortened()
    rate = paddle.optimizer.lr.LambdaDecay(1.0, schedule.rate)
    decay = settings.weight_decay or None
    return paddle.optimizer.Momentum(rate, MOMENTUM, list(parameters), weight_decay=decay)


def _from_user(given: object, parameters: dict[str, paddle.Tensor]) -> Optimizer:
    if callable(given) and not isinstance(given, type):
        given = given(list(parameters.values()))
    if not isinstance(given, Optimizer):
        raise UsageError(
            "optimizer must be a name, a paddle.optimizer instance, or a function that makes one "
            f"from a list of parameters, not {given!r}."
        )
    groups = [g["params"] if isinstance(g, dict) else [g] for g in given._parameter_list]
    held = {id(parameter) for group in groups for parameter in group}
    left_out = [name for name, parameter in parameters.items() if id(parameter) not in held]
    if len(left_out) == len(parameters):
        raise UsageError(
            "The optimizer holds none of this model's parameters, so nothing would be trained. "
            "Build it with parameters=model.net.parameters()."
        )
    if left_out:
        logging.warning(f"The optimizer leaves these untrained: {checks.first_few(left_out)}.")
    return given


class ScheduledOptimizer:
    """A named optimizer follows `schedule`. A user's keeps its own rate or scheduler."""

    def __init__(self, network: nn.Layer, settings: TrainSettings, schedule: Schedule) -> None:
        self.parameters = {n: p for n, p in network.named_parameters() if not p.stop_gradient}
        if not self.parameters:
            raise UsageError("Every parameter is frozen. Leave some out of freeze=.")
        self._schedule = None if settings.has_users_optimizer else schedule
        if self._schedule:
            self.inner = _by_name(settings, list(self.parameters.values()))
        else:
            self.inner = _from_user(settings.optimizer, self.parameters)
        rate = self.inner._learning_rate
        self._scheduler = rate if isinstance(rate, LRScheduler) else None

    def step(self, step: float) -> float:
        """Update the parameters, and return the rate that was used."""
        if self._schedule:
            self.inner.set_lr(self._schedule.rate(step))
        rate = self.inner.get_lr()
        self.inner.step()
        # ReduceOnPlateau needs a metric, so the user's own hook steps it.
        if self._scheduler and not isinstance(self._scheduler, paddle.optimizer.lr.ReduceOnPlateau):
            self._scheduler.step()
        return float(rate)

    def state_dict(self) -> OptimizerState:
        # Paddle keys this by generated names, which differ for a second model in one process.
        slots: dict[str, dict[str, np.ndarray]] = {}
        for slot, tensors in self.inner._accumulators.items():
            for name, parameter in self.parameters.items():
                if parameter.name in tensors:
                    slots.setdefault(name, {})[slot] = tensors[parameter.name].numpy()
        return {
            "type": type(self.inner).__name__,
            "slots": slots,
            "scheduler": to_plain(self._scheduler.state_dict()) if self._scheduler else None,
            "rate": float(self.inner.get_lr()),
        }

    def load_state_dict(self, state: OptimizerState) -> None:
        if state["type"] != type(self.inner).__name__:
            logging.warning(f"That run used {state['type']}, so the new optimizer starts fresh.")
            return
        slots = {name: saved for name, saved in state["slots"].items() if name in self.parameters}
        block = paddle.base.framework.default_main_program().global_block()
        self.inner._create_accumulators(block, [self.parameters[name] for name in slots])
        for name, saved in slots.items():
            for slot, array in saved.items():
                tensor = self.inner._accumulators[slot].get(self.parameters[name].name)
                if tensor is None or tensor.shape != list(array.shape):
                    raise ModelError(
                        f"The stored optimizer state {slot} of {name} does not fit. "
                        "Resume with the optimizer and options of that run."
                    )
                assign(tensor, array)
        if self._scheduler and state["scheduler"]:
            self._scheduler.set_state_dict(state["scheduler"])
        elif not self._scheduler and not self._schedule:
            self.inner.set_lr(state["rate"])  # a hook may have changed it
