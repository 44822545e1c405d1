"""The networks that describe each patch, and find its distance from the memory bank in them."""

from typing import ClassVar

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.models.backbones import build_backbone, dinov2
from paddlekit.nn.cpu import fusing
from paddlekit.tasks.anomaly.memory_bank import TOP_SHARE, MemoryBank
from paddlekit.weights.state import assign


def _unit(maps: paddle.Tensor) -> paddle.Tensor:
    return maps * paddle.rsqrt((maps * maps).sum(1, keepdim=True) + 1e-12)


def _fill(store: paddle.Tensor, rows: np.ndarray) -> None:
    """A small bank is repeated until it fills the store, which changes no distance."""
    assign(store, np.resize(rows, store.shape[::-1]).T)


class PatchNetwork(nn.Layer):
    """`forward` gives the patches' features, with their `levels` side by side."""

    levels: ClassVar[int]
    least_top: ClassVar[int]
    """The fewest patches that an image's distance is the mean of."""

    def __init__(self) -> None:
        super().__init__()
        self.limit = self.create_parameter([1], nn.initializer.Constant(1.0))

    def _new_store(self, width: int, size: int) -> paddle.Tensor:
        return self.create_parameter([width, size], nn.initializer.Normal(std=0.01))

    def remember(self, bank: MemoryBank) -> None:
        raise NotImplementedError

    def distances(self, patches: paddle.Tensor) -> paddle.Tensor:
        """[N, rows, columns], as `memory_bank.patch_distances` gives them."""
        raise NotImplementedError

    def scores(self, patches: paddle.Tensor) -> list[paddle.Tensor]:
        """The scores of the image and of each patch, from 0 to 1. A distance of `limit` is 0.5."""
        distances = self.distances(patches).clip(min=0)
        ranked = paddle.sort(distances.flatten(1), axis=1, descending=True)
        ranks = paddle.cumsum(paddle.ones_like(ranked), axis=1)
        count = (ranks[:, -1:] * TOP_SHARE).clip(min=self.least_top)
        is_top = (ranks <= count + 1e-3).astype("float32")
        worst = (ranked * is_top).sum(1, keepdim=True) / is_top.sum(1, keepdim=True)
        return [worst / (worst + self.limit), distances / (distances + self.limit)]


class MiddleStages(PatchNetwork):
    """Joins a backbone's two middle stages. The first knows too little, and the last is coarse."""

    levels, least_top = 1, 1

    def __init__(self, backbone: str, input_channel: int, store_size: int) -> None:
        super().__init__()
        self._is_transformer = backbone in dinov2.WEIGHTS
        if self._is_transformer:
            self.backbone = dinov2.MiddleMaps(backbone, input_channel)
            width = 2 * self.backbone.width
        else:
            self.backbone = build_backbone(backbone, input_channel)
            width = sum(self.backbone.channels[-3:-1])
        self.store = self._new_store(width, store_size)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        """Each patch is averaged with its neighbours, to steady it against noise and shifts."""
        maps = self.backbone(image)
        finer, coarser = maps if self._is_transformer else maps[-3:-1]
        finer = functional.avg_pool2d(_unit(finer), 3, 1 if self._is_transformer else 2, 1)
        coarser = functional.avg_pool2d(_unit(coarser), 3, 1, 1)
        return _unit(paddle.concat([finer, coarser], axis=1))

    def remember(self, bank: MemoryBank) -> None:
        _fill(self.store, bank.patches)

    def distances(self, patches: paddle.Tensor) -> paddle.Tensor:
        return 1 - fusing.product(patches.transpose([0, 2, 3, 1]), self.store).max(axis=3)


class AllStages(PatchNetwork):
    """Compares each of DINOv2's four stages on its own, and adds up their distances.

    The early ones see faint changes in a steady texture. The later ones see a defect's shape, and
    overlook much of how good parts differ in light and grain. The second and the fourth are
    averaged with their neighbours, against noise, and the others keep the smallest defects.
    """

    levels, least_top = 4, 4

    def __init__(self, backbone: str, input_channel: int, store_size: int) -> None:
        super().__init__()
        self.backbone = dinov2.PatchMaps(backbone, input_channel)
        self.stores = nn.ParameterList(
            [self._new_store(self.backbone.width + 1, store_size) for _ in range(self.levels)]
        )

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        maps = [_unit(own) for own in self.backbone(image)[0].split(self.levels, axis=1)]
        maps[1::2] = [_unit(functional.avg_pool2d(own, 3, 1, 1)) for own in maps[1::2]]
        return paddle.concat(maps, axis=1)

    def remember(self, bank: MemoryBank) -> None:
        for store, rows in zip(self.stores, bank.weighted_rows(), strict=True):
            _fill(store, rows)

    def distances(self, patches: paddle.Tensor) -> paddle.Tensor:
        levels = patches.transpose([0, 2, 3, 1]).split(self.levels, axis=3)
        ones = paddle.ones_like(levels[0][:, :, :, :1])
        total = paddle.zeros_like(ones[:, :, :, 0])
        for number in range(self.levels):
            rows = paddle.concat([levels[number], ones], axis=3)
            total = total - fusing.product(rows, self.stores[number]).max(axis=3)
        return total
