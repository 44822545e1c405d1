"""A network's removable channels, in groups, and what removing some would save."""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import paddle

from paddlekit.errors import ModelError
from paddlekit.nn.flops import multiply_adds
from paddlekit.nn.programs import Decoded, device_of, image_spec, in_mode, on_device
from paddlekit.nn.tracing_cache import rewriting_once
from paddlekit.pruning.prunable import Prunable
from paddlekit.pruning.tracing import FIXED, ChannelTracer, Slot
from paddlekit.weights.state import State, assign

_WIDE_STEP, _NARROW_STEP = 16, 8  # the floats in an AVX-512 and an AVX2 register


def step_of(count: int) -> int:
    """Return the multiple of channels that a group of this size must keep."""
    return _WIDE_STEP if count >= 4 * _WIDE_STEP else _NARROW_STEP


@dataclass(frozen=True)
class Channels:
    """The channels of a network, and which of them can only be removed together.

    Coupled channels, such as the two sides of a residual sum, share one number, their identity.
    `slots` gives the identity of each position along an axis of a tensor. `groups` holds the
    identities that the same layers produce, under the name of the first layer's weight. Every
    method's `removed` is an array of identities.
    """

    slots: dict[Slot, np.ndarray]
    inputs: frozenset[Slot]
    makers: dict[str, list[Slot]]
    groups: dict[str, np.ndarray]
    work: dict[str, int]  # multiply-adds, by weight
    shapes: dict[str, list[int]]
    probe: np.ndarray  # an input of the usual size

    @classmethod
    def of(cls, model: Prunable, size: tuple[int, int]) -> "Channels":
        """Trace a model on inputs of that (width, height)."""
        tracer, tensors = _traced(model, size), model.net.state_dict()
        slots, made_by = tracer.slots(), collections.defaultdict(list)
        for slot in tracer.outputs:
            for identity in dict.fromkeys(slots[slot].tolist()):
                made_by[identity].append(slot)
        by_makers: dict[tuple[Slot, ...], list[int]] = collections.defaultdict(list)
        for identity, makers in made_by.items():
            if identity != FIXED:
                by_makers[tuple(makers)].append(identity)
        groups: dict[str, np.ndarray] = {}
        makers_of = {}
        for key, ids in by_makers.items():
            if len(ids) >= 2 * _NARROW_STEP:
                name = key[0][0] if key[0][0] not in groups else f"{key[0][0]} {len(groups)}"
                groups[name], makers_of[name] = np.array(ids), list(key)
        shape = 1, model.card.input_channel, size[1], size[0]
        probe = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        work = multiply_adds(model.net, lambda: model.pipeline().runner(probe))
        shapes = {name: list(tensor.shape) for name, tensor in tensors.items()}
        return cls(slots, frozenset(tracer.inputs), makers_of, groups, work, shapes, probe)

    @property
    def count(self) -> int:
        """The number of identities, which run from 0."""
        return 1 + max((int(ids.max()) for ids in self.slots.values()), default=0)

    def _kept(self, removed: np.ndarray) -> dict[Slot, np.ndarray]:
        is_kept = np.ones(self.count, bool)
        is_kept[removed] = False
        return {slot: is_kept[ids] for slot, ids in self.slots.items()}

    def shares(self, removed: np.ndarray) -> dict[str, float]:
        """Return the share that is left of each tensor that has channels."""
        shares: dict[str, float] = collections.defaultdict(lambda: 1.0)
        for (name, _), kept in self._kept(removed).items():
            shares[name] *= np.count_nonzero(kept) / len(kept)
        return shares

    def flops(self, removed: np.ndarray) -> float:
        shares = self.shares(removed)
        return sum(count * shares[name] for name, count in self.work.items())

    def size(self, removed: np.ndarray) -> float:
        shares = self.shares(removed)
        return sum(math.prod(shape) * shares[name] for name, shape in self.shapes.items())

    def costs(self, removed: np.ndarray) -> np.ndarray:
        """Return the multiply-adds that removing each further identity would save."""
        shares, costs = self.shares(removed), np.zeros(self.count)
        for (name, axis), kept in self._kept(removed).items():
            each = self.work.get(name, 0) * shares[name] / max(1, int(kept.sum()))
            costs += np.bincount(self.slots[name, axis], minlength=self.count) * each
        return costs

    def cut(self, state: State, removed: np.ndarray) -> State:
        state = dict(state)
        for (name, axis), kept in self._kept(removed).items():
            state[name] = np.compress(kept, state[name], axis)
        return state

    @contextlib.contextmanager
    def masked(self, network: paddle.nn.Layer, removed: np.ndarray) -> Iterator[None]:
        """Zero the weights that read the removed channels, so the block sees a pruned network."""
        tensors = network.state_dict()
        with contextlib.ExitStack() as undo:
            for (name, axis), kept in self._kept(removed).items():
                if (name, axis) in self.inputs and not kept.all():
                    weight = tensors[name].numpy()
                    undo.callback(assign, tensors[name], weight.copy())
                    np.moveaxis(weight, axis, 0)[~kept] = 0
                    assign(tensors[name], weight)
            yield

    def filter_norms(self, state: Mapping[str, np.ndarray], group: str) -> np.ndarray:
        """The L1 norm of the filters that make each of a group's channels."""
        return self._summed(state, group, lambda filters: np.abs(filters).sum(axis=1))

    def filter_distances(self, state: Mapping[str, np.ndarray], group: str) -> np.ndarray:
        """How far each channel's filters lie from all others of their layer (He et al., 2019)."""

        def distances(filters: np.ndarray) -> np.ndarray:
            products = filters @ filters.T
            squares = products.diagonal()
            return np.sqrt((squares[:, None] + squares - 2 * products).clip(0)).sum(axis=1)

        return self._summed(state, group, distances)

    def _summed(
        self,
        state: Mapping[str, np.ndarray],
        group: str,
        measure: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Add up a measure of each filter, given as a row, over the layers that make a group."""
        totals = np.zeros(self.count)
        for name, axis in self.makers[group]:
            filters = np.moveaxis(state[name], axis, 0)
            np.add.at(totals, self.slots[name, axis], measure(filters.reshape(len(filters), -1)))
        return totals[self.groups[group]]


def _traced(model: Prunable, size: tuple[int, int]) -> ChannelTracer:
    """Trace the test and training programs, since each runs some layers that the other does not."""
    tracer = ChannelTracer({tensor.name: name for name, tensor in model.net.state_dict().items()})
    spec = image_spec(model.card.input_channel, list(size), 1)
    unseen = {name for name, _ in model.net.named_parameters()}
    # A loss reads the raw outputs too. An R-CNN's takes its maps only through the heads.
    has_inner_outputs = model.decoder_class.chooses_candidates
    decode = model.decode if has_inner_outputs else lambda raw: [raw, model.decode(raw)]
    for layer, training in ((Decoded(model.net, decode), False), (Decoded(model.net), True)):
        try:
            with on_device(device_of(layer)), in_mode(layer, training), rewriting_once():
                paddle.jit.to_static(layer, input_spec=spec, full_graph=True, backend=None)
                traced = layer.forward.concrete_program  # type: ignore[attr-defined]
        except Exception as error:
            reason = str(error).strip().rsplit("\n", 1)[-1].strip()
            raise ModelError(
                f"Paddle can't trace this network, so it can't be pruned: {reason}"
            ) from error
        results = [
            v for v in paddle.utils.flatten(traced.outputs) if isinstance(v, paddle.pir.Value)
        ]
        tracer.follow(traced.main_program, results)
        unseen -= tracer.seen
        if not unseen:
            break
    return tracer
