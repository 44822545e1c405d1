"""The ranks of one run, joined by Paddle's collectives: NCCL on GPUs, gloo on CPUs."""

import contextlib
import io
import os
import pickle
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np
import paddle
from paddle import distributed

from paddlekit import errors
from paddlekit.io import pickles
from paddlekit.parallel import loopback
from paddlekit.parallel.devices import check_collectives, launcher_world_size
from paddlekit.parallel.watchdog import DEFAULT_TIMEOUT, STARTUP_SECONDS, Watchdog
from paddlekit.runtime import stack

Result = TypeVar("Result")


def _create_store() -> loopback.Store:
    # The server that uses libuv would not notice that its listener was swapped, and so would hang.
    with contextlib.suppress(ValueError):  # earlier versions of Paddle have only the other server
        paddle.set_flags({"FLAGS_tcp_store_using_libuv": False})
    return paddle.base.core.create_or_get_global_tcp_store()


class Group:
    """The processes that train together. With only one, every method returns at once."""

    def __init__(
        self, rank: int = 0, world_size: int = 1, watchdog: Watchdog | None = None
    ) -> None:
        self.rank, self.world_size = rank, world_size
        self.watchdog = watchdog or Watchdog(DEFAULT_TIMEOUT, None)

    @classmethod
    def join(cls, watchdog: Watchdog | None = None) -> "Group":
        """Meet the ranks that the environment describes, if there are any."""
        if launcher_world_size() == 1:
            return cls()
        if not distributed.is_initialized():
            check_collectives("gpu" if stack.gpu_count() else "cpu")
            if not stack.gpu_count():
                os.environ["PADDLE_DISTRI_BACKEND"] = "gloo"
            if loopback.is_one_machine():
                loopback.confine_ranks(_create_store)
            with contextlib.redirect_stderr(io.StringIO()):  # it lists Paddle's own flags
                distributed.init_parallel_env()
        group = cls(distributed.get_rank(), distributed.get_world_size(), watchdog)
        group.watchdog.tick(STARTUP_SECONDS)
        return group

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def _collective(
        self, operation: Callable[..., object], *arguments: object, extra: float = 0
    ) -> None:
        if self.world_size == 1:
            return
        try:
            with self.watchdog.waiting_for_peers(extra):
                operation(*arguments)
        except (RuntimeError, OSError) as error:
            raise errors.TrainingError(
                f"Rank {self.rank} lost contact with the others. Their logs hold the first error."
            ) from error

    def meet_after_startup(self) -> None:
        """Wait for all ranks patiently, since imports and compiling take unequal times."""
        self._collective(distributed.all_reduce, paddle.zeros([1]), extra=STARTUP_SECONDS)

    def sum_in_place(self, tensor: paddle.Tensor) -> None:
        self._collective(distributed.all_reduce, tensor)

    def total(self, values: Sequence[float]) -> list[float]:
        if self.world_size == 1:
            return [float(value) for value in values]
        tensor = paddle.to_tensor(np.array(values, np.float64))
        self.sum_in_place(tensor)
        return tensor.numpy().tolist()

    def share(self, value: Result, source: int = 0) -> Result:
        """Give every rank the value of rank `source`. It must be plain data and arrays."""
        if self.world_size == 1:
            return value
        data = pickle.dumps(value, protocol=4) if self.rank == source else b""
        size = int(self.total([len(data)])[0])
        words = paddle.to_tensor(np.frombuffer(data.ljust(size + -size % 4, b"\0"), np.int32))
        self._collective(distributed.broadcast, words, source)
        return value if self.rank == source else pickles.loads(words.numpy().tobytes())

    def gather(self, value: Result) -> list[Result]:
        return [self.share(value, source) for source in range(self.world_size)]

    def on_main(self, work: Callable[[], Result]) -> Result:
        """Run `work` on rank 0 alone. Every rank gets its result, or fails with it."""
        if self.world_size == 1:
            return work()
        if not self.is_main:
            failure, result = cast(tuple[str | None, Result], self.share(None))
            if failure is not None:
                raise errors.TrainingError(f"Rank 0 failed: {failure}")
            return result
        try:
            result = work()
        except Exception as error:
            self.share((f"{type(error).__name__}: {error}", None))
            raise
        return self.share((None, result))[1]

    def copy_from_main(self, tensors: Sequence[paddle.Tensor]) -> None:
        if self.world_size > 1:
            arrays = self.share([tensor.numpy() for tensor in tensors] if self.is_main else [])
            for tensor, array in zip(tensors, arrays, strict=True):
                tensor.set_value(np.array(array))

    def sum_gradients(self, parameters: Sequence[paddle.Tensor]) -> None:
        """Sum the gradients over all ranks, in one exchange of one flat buffer.

        A rank that did not use a parameter adds zeros, so ranks stay equal whichever branches
        they took. A parameter that no rank used keeps no gradient, as it would on one rank.
        """
        if self.world_size == 1:
            return
        gradients = [parameter.grad for parameter in parameters]
        used = paddle.to_tensor([float(gradient is not None) for gradient in gradients])
        sizes = [int(np.prod(parameter.shape)) for parameter in parameters]
        pieces = [
            paddle.zeros([size]) if gradient is None else gradient.reshape([-1])
            for gradient, size in zip(gradients, sizes, strict=True)
        ]
        flat = paddle.concat([*pieces, used])
        self.sum_in_place(flat)
        users, start = flat[-len(sizes) :].numpy(), 0
        for parameter, size, count in zip(parameters, sizes, users, strict=True):
            if count:
                parameter.grad = flat._slice(start, start + size).reshape(parameter.shape)
            start += size
