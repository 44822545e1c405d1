"""One update: forward, backward, gradient exchange, the non-finite guard, clipping, the step."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import paddle

from paddlekit.engine.freezing import running_statistics
from paddlekit.engine.group import Group
from paddlekit.engine.optimizers import ScheduledOptimizer
from paddlekit.errors import TrainingError, UsageError
from paddlekit.nn import feature_cache
from paddlekit.nn.cpu import onednn, precision
from paddlekit.nn.programs import Program, device_of
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import checks, logging
from paddlekit.structures.sample import Batch

Loss = Callable[[Any, Batch], dict[str, paddle.Tensor]]

MAX_SKIPS_IN_A_ROW = 5
_FIRST_LOSS_SCALE, _STEPS_TO_GROW_SCALE = 2.0**15, 2000


class _Outcome(NamedTuple):
    means: dict[str, float]
    norm: float  # of the gradients, without the loss scale
    bad_ranks: int  # how many had a loss or a statistic that is not finite
    is_bad_here: bool

    @property
    def is_finite(self) -> bool:
        return not self.bad_ranks and math.isfinite(self.norm)


class Updater:
    def __init__(
        self,
        program: Program,
        loss: Loss,
        optimizer: ScheduledOptimizer,
        settings: TrainSettings,
        group: Group,
    ) -> None:
        self.program, self.optimizer = program, optimizer
        self._loss, self._settings, self._group = loss, settings, group
        self._parameters = list(optimizer.parameters.values())
        self._statistics = running_statistics(program.layer)
        self._on_cpu = device_of(program.layer) == "cpu"
        self.loss_scale = _FIRST_LOSS_SCALE if self._scales_loss else 1.0
        self._steps_at_scale = self._skips_in_a_row = 0
        self._in_float32: Program | None = None  # for a run that began in mixed precision

    @property
    def _scales_loss(self) -> bool:
        """A GPU's float16 gradients underflow without a loss scale. A CPU's bfloat16 ones don't."""
        return self._settings.amp and not self._on_cpu

    def update(
        self, batches: Sequence[Batch], step: int, scheduled_step: float | None = None
    ) -> dict[str, float] | None:
        """Learn from `batches` together. Returns the logged values, or None if it was skipped.

        `scheduled_step` gives the learning rate, where that is not by `step`.
        """
        before, mixed = self._flat_statistics(), self._settings.amp
        try:
            outcome = self._attempt(batches, step, before, mixed)
        except Exception as error:
            # oneDNN's bfloat16 kernels differ by CPU. One rank can't repeat a step by itself.
            if not (mixed and onednn.has_failed_in(error)) or self._group.world_size > 1:
                raise
            self._restore(before)
            self._leave_mixed_precision("oneDNN lacks one of the bfloat16 kernels on this CPU")
            return self.update(batches, step, scheduled_step)
        # An overflow in the gradients alone is the loss scale's to cure, while it can still fall.
        if mixed and not outcome.is_finite and (outcome.bad_ranks or self.loss_scale <= 1):
            outcome = self._without_mixed_precision(batches, step, before) or outcome
        if not outcome.is_finite:
            is_blamed = outcome.is_bad_here or not outcome.bad_ranks
            self._skip(batches if is_blamed else [], loss_was_finite=not outcome.bad_ranks)
            return None
        norm = outcome.norm
        limit = self._settings.clip_grad_norm or math.inf
        self._scale_gradients((limit / norm if norm > limit else 1.0) / self.loss_scale)
        rate = self.optimizer.step(step if scheduled_step is None else scheduled_step)
        self._count_good_step()
        return {**outcome.means, "lr": rate}

    def _attempt(
        self, batches: Sequence[Batch], step: int, before: paddle.Tensor | None, mixed: bool
    ) -> _Outcome:
        """Find all ranks' gradients. Unless they are finite, BatchNorm goes back to `before`."""
        # Seeding each step makes dropout repeat on resume without storing a generator.
        seeds = np.random.SeedSequence([self._settings.seed or 0, step, self._group.rank])
        paddle.seed(int(seeds.generate_state(1)[0]) or 1)
        scale = self.loss_scale if mixed else 1.0
        try:
            local = self._backward(batches, mixed, scale)
        except MemoryError:
            self._restore(before)
            self.clear_gradients()
            raise
        is_bad = not all(map(math.isfinite, local.values())) or not self._statistics_are_finite()
        bad_ranks, *sums = self._group.total([is_bad, *local.values()])
        self._group.sum_gradients(self._parameters)
        means = {n: total / self._group.world_size for n, total in zip(local, sums, strict=True)}
        outcome = _Outcome(means, self._gradient_norm() / scale, int(bad_ranks), is_bad)
        if not outcome.is_finite:
            self._restore(before)
        return outcome

    def _without_mixed_precision(
        self, batches: Sequence[Batch], step: int, before: paddle.Tensor | None
    ) -> _Outcome | None:
        """Try again in float32, and stay there if that helps. Some cards give NaN in float16."""
        self._in_float32 = self._in_float32 or self.program.traced_anew()
        outcome = self._attempt(batches, step, before, mixed=False)
        if not outcome.is_finite:
            return None
        self._leave_mixed_precision("This step is not finite in mixed precision, and is in float32")
        return outcome

    def _leave_mixed_precision(self, cause: str) -> None:
        self._settings.amp, self.loss_scale = False, 1.0
        logging.warning(f"{cause}. Mixed precision is off for the rest of the run.")

    def try_out(self, batch: Batch) -> None:
        """Run forward and backward, and leave the network as it was."""
        before = self._flat_statistics()
        try:
            self._backward([batch], self._settings.amp, self.loss_scale)
        finally:
            self._restore(before)
            self.clear_gradients()

    def clear_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.clear_gradient(False)

    def _backward(self, batches: Sequence[Batch], mixed: bool, scale: float) -> dict[str, float]:
        self.clear_gradients()
        means: dict[str, float] = {}
        share = scale / (len(batches) * self._group.world_size)
        program = self.program if mixed else self._in_float32 or self.program
        autocast = precision.mixed if self._on_cpu else paddle.amp.auto_cast
        for batch in batches:
            with program.active(), autocast(mixed):
                with feature_cache.with_scenes_of(batch.samples):
                    outputs = program(batch.images)
                values = self._loss(outputs, batch)
                del outputs  # The backward pass frees each tensor that nothing else holds.
            if not isinstance(values, dict) or not paddle.is_tensor(values.get("loss")):
                raise UsageError("A model's loss() must return a dict with a tensor under 'loss'.")
            (values["loss"] * share).backward()
            for name, value in values.items():
                number = value.item() if paddle.is_tensor(value) else float(value)
                means[name] = means.get(name, 0.0) + number / len(batches)
        return means

    def _gradients(self) -> list[paddle.Tensor]:
        return [p.grad for p in self._parameters if p.grad is not None]

    def _gradient_norm(self) -> float:
        squares = [paddle._C_ops.squared_l2_norm(gradient) for gradient in self._gradients()]
        return math.sqrt(paddle.add_n(squares).item()) if squares else 0.0

    def _scale_gradients(self, factor: float) -> None:
        if factor != 1:
            with paddle.no_grad():
                for gradient in self._gradients():
                    gradient.scale_(factor)

    def _flat_statistics(self) -> paddle.Tensor | None:
        return paddle.concat(self._statistics) if self._statistics else None

    def _statistics_are_finite(self) -> bool:
        # ReLU turns NaN into 0, so a finite loss does not show that BatchNorm was spared.
        flat = self._flat_statistics()
        return flat is None or bool(paddle.isfinite(flat).all().item())

    def _restore(self, flat: paddle.Tensor | None) -> None:
        if flat is not None:
            pieces = paddle.split(flat, [tensor.shape[0] for tensor in self._statistics])
            for tensor, piece in zip(self._statistics, pieces, strict=True):
                tensor.set_value(piece.numpy())

    def _skip(self, batches: Sequence[Batch], loss_was_finite: bool) -> None:
        if loss_was_finite and self.loss_scale > 1:
            self.loss_scale, self._steps_at_scale = self.loss_scale / 2, 0
            return
        mine = [sample.name for batch in batches for sample in batch.samples]
        names = checks.first_few((name for part in self._group.gather(mine) for name in part), 64)
        what = "A gradient" if loss_was_finite else "The loss or a BatchNorm statistic"
        self._skips_in_a_row += 1
        if self._skips_in_a_row >= MAX_SKIPS_IN_A_ROW:
            raise TrainingError(
                f"{what} was not finite {MAX_SKIPS_IN_A_ROW} times in a row, last on {names}. "
                "Lower learning_rate, or check those images and the transforms."
            )
        logging.warning(f"{what} is not finite, so this update is skipped. The images: {names}")

    def _count_good_step(self) -> None:
        self._skips_in_a_row = 0
        self._steps_at_scale += 1
        if self._scales_loss and self._steps_at_scale >= _STEPS_TO_GROW_SCALE:
            self.loss_scale, self._steps_at_scale = self.loss_scale * 2, 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "loss_scale": self.loss_scale,
            "steps_at_scale": self._steps_at_scale,
            "skips_in_a_row": self._skips_in_a_row,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._skips_in_a_row = state["skips_in_a_row"]
        if self._scales_loss:
            self.loss_scale, self._steps_at_scale = state["loss_scale"], state["steps_at_scale"]
