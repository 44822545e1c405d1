"""DINOv2 (Oquab et al., 2023): a transformer whose features serve most images as they are."""

import itertools
import statistics
import timeit

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.nn import feature_cache
from paddlekit.nn.backbone import Backbone
from paddlekit.nn.cpu import fusing, kernels, precision, resizing
from paddlekit.nn.cpu.fusing import Map, run
from paddlekit.nn.layers import Conv2D, ConvNorm, Series, resized_to
from paddlekit.nn.programs import use_all_cores
from paddlekit.nn.transformer import TransformerBlock
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.renaming import Rules, renamed
from paddlekit.weights.state import State
from paddlekit.weights.training_data import WEB_IMAGES

PATCH, STRIDE = 14, 16
PRETRAINED_PARTS = ("backbone.stem", "backbone.stages", "backbone.norm")

_WIDTHS = {"DINOv2_small": 384, "DINOv2_base": 768}
_STAGES, _BLOCKS_IN_STAGE, _HEAD_WIDTH, _PUBLISHED_CELLS, _EPSILON = 4, 3, 64, 37, 1e-6
# The last block's rate as a share of the new layers', and each block's of the one above it.
_TOP_RATE, _RATE_DECAY = 0.02, 0.8
_DETAIL_WIDTHS, _PYRAMID_WIDTHS = (16, 32, 48), (48, 64, 128, 128)
_DROPPED_SHARE = 0.2  # of the patches' channels; a head would learn a few hundred images by heart

Maps = list[paddle.Tensor]

_FROM_TRANSFORMERS: Rules = (
    (r"^(dinov2\.)?", "backbone."),
    (r"embeddings\.cls_token", "stem.token"),
    (r"embeddings\.position_embeddings", "stem.positions"),
    (r"embeddings\.patch_embeddings\.projection", "stem.patches"),
    (r"encoder\.layer\.(\d+)", lambda m: "stages.{}.{}".format(*divmod(int(m[1]), 3))),
    (r"\.attention\.attention\.", "."),
    (r"\.attention\.output\.dense\.", ".mix."),
    (r"\.mlp\.fc1\.", ".widen."),
    (r"\.mlp\.fc2\.", ".narrow."),
    (r"\.layer_scale1\.lambda1", ".attention_scale"),
    (r"\.layer_scale2\.lambda1", ".dense_scale"),
    (r"\.norm1\.", ".norm_before."),
    (r"\.norm2\.", ".norm_after."),
    (r"\.layernorm\.", ".norm."),
)


def is_from_transformers(state: State) -> bool:
    return any(name.endswith("encoder.layer.0.layer_scale1.lambda1") for name in state)


def from_transformers(state: State) -> State:
    named = renamed(state, _FROM_TRANSFORMERS, unused=r".*mask_token|classifier\.")
    ours = {name: array.T if array.ndim == 2 else array for name, array in named.items()}
    token, positions = (ours.get(f"backbone.stem.{name}") for name in ("token", "positions"))
    side = _PUBLISHED_CELLS
    if token is None or positions is None or positions.shape != (1, side**2 + 1, token.size):
        return ours  # loading them says what does not fit
    return {
        **ours,
        "backbone.stem.token": token + positions[:, :1],
        "backbone.stem.positions": positions[0, 1:].T.reshape(1, -1, side, side),
    }


WEIGHTS = {
    "DINOv2_small": Weights(
        "facebook/dinov2-small",
        "Apache-2.0",
        from_transformers,
        data=WEB_IMAGES,
        accuracy="linear top-1 81.1",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "DINOv2_base": Weights(
        "facebook/dinov2-base",
        "Apache-2.0",
        from_transformers,
        data=WEB_IMAGES,
        accuracy="linear top-1 84.5",
        revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        sha256="d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    ),
}


def gflop(name: str, side: float) -> float:
    """The work of encoding one square image."""
    width, tokens = _WIDTHS[name], (side // PATCH) ** 2 + 1
    return _STAGES * _BLOCKS_IN_STAGE * (24 * width + 4 * tokens) * width * tokens / 1e9


def seconds_for_a_patch(name: str) -> float:
    """What the frozen layers take on this CPU, from a few trials of one block."""
    width, patches = _WIDTHS[name], 256
    block = TransformerBlock(width, width // _HEAD_WIDTH, _EPSILON, layer_scale=True)
    use_all_cores()
    with paddle.no_grad():
        tokens = paddle.ones([1, patches, width])
        seconds = statistics.median(timeit.repeat(lambda: block(tokens), number=1, repeat=9))
    return seconds * _STAGES * _BLOCKS_IN_STAGE / patches


class _Stem(nn.Layer):
    """The class token, and a token for each whole patch of the image."""

    def __init__(self, input_channel: int, width: int) -> None:
        super().__init__()
        small, side = nn.initializer.Normal(std=0.02), _PUBLISHED_CELLS
        self.patches = Conv2D(input_channel, width, PATCH, PATCH)
        self.token = self.create_parameter([1, 1, width], small)
        self.positions = self.create_parameter([1, width, side, side], small)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        patches = self.patches(image)
        positions = self._positions_at(patches.shape[2], patches.shape[3])
        # Flattened first: oneDNN would fuse the sum into a product before it, and lose the batch.
        cells = (patches.flatten(2) + positions.flatten(2)).transpose([0, 2, 1])
        return paddle.concat([paddle.zeros_like(cells[:, :1]) + self.token, cells], axis=1)

    def _positions_at(self, rows: int, columns: int) -> paddle.Tensor:
        """Resizes bicubically, with a matrix for each axis.

        Resizing all the channels themselves takes ONNX Runtime 20 ms, and Paddle several.
        """
        side = _PUBLISHED_CELLS
        identity = paddle.assign(np.eye(side, dtype=np.float32)[None, None])
        down = functional.interpolate(identity, size=[rows, side], mode="bicubic")
        across = functional.interpolate(identity, size=[side, columns], mode="bicubic")
        return paddle.matmul(down, paddle.matmul(self.positions, across))


class AsMap(nn.Layer):
    """The patches' tokens as [N, width, rows, columns]. It is a layer so that Grad-CAM sees it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, tokens: paddle.Tensor, rows: int, columns: int) -> paddle.Tensor:
        return tokens[:, 1:].transpose([0, 2, 1]).reshape([0, self.width, rows, columns])


class Encoder(nn.Layer):
    """Gives the normalised tokens after each of its four stages, the class token first.

    Its learning rate falls with depth, since a new head's rate would erase what it knows.
    """

    def __init__(self, name: str, input_channel: int) -> None:
        nn.Layer.__init__(self)
        self.width = width = _WIDTHS[name]
        self.stem = _Stem(input_channel, width)
        blocks = [
            TransformerBlock(width, width // _HEAD_WIDTH, _EPSILON, layer_scale=True)
            for _ in range(_STAGES * _BLOCKS_IN_STAGE)
        ]
        starts = range(0, len(blocks), _BLOCKS_IN_STAGE)
        self.stages = nn.LayerList(nn.Sequential(*blocks[n : n + _BLOCKS_IN_STAGE]) for n in starts)
        self.norm = nn.LayerNorm(width, _EPSILON)
        downwards: list[nn.Layer] = [*reversed(blocks), self.stem]
        depths = [(0, self.norm), *enumerate(downwards)]
        for depth, layer in depths:
            for parameter in layer.parameters():
                parameter.optimize_attr = {"learning_rate": _TOP_RATE * _RATE_DECAY**depth}

    def forward(self, image: paddle.Tensor) -> Maps:
        return [self.norm(tokens) for tokens in self.states(image)]

    def states(self, image: paddle.Tensor) -> Maps:
        """The tokens after each stage, before the last LayerNorm."""
        states = self._frozen_states(image) if paddle.in_dynamic_mode() else []
        tokens = states[-1] if states else self.stem(self.fitted(image))
        for number in range(len(states), _STAGES):
            tokens = self.stages[number](tokens)
            states.append(tokens)
        return states

    def fitted(self, image: paddle.Tensor) -> paddle.Tensor:
        """The image that is cut into patches."""
        return image

    def frozen_parts(self) -> list[nn.Layer]:
        """All that is frozen below the first layer that learns."""
        parts = self.stem, *self.stages, self.norm
        return list(itertools.takewhile(feature_cache.is_frozen, parts))

    def keeps_results(self) -> bool:
        """Whether what is made of its tokens can be kept, in place of the tokens."""
        return feature_cache.is_on() and self.norm in self.frozen_parts()

    def _frozen_states(self, image: paddle.Tensor) -> Maps:
        stages = self.frozen_parts()[1 : 1 + _STAGES] if feature_cache.is_on() else []

        def compute(one: paddle.Tensor) -> Maps:
            states = [self.stem(self.fitted(one))]
            for stage in stages:
                states.append(stage(states[-1]))
            return states[1:]

        return feature_cache.cached(self, compute, image) if stages else []


def _cells(image: paddle.Tensor) -> list[int]:
    """At least two each way: Paddle and ONNX resample the positions to a single row differently."""
    sides = [image.shape[2], image.shape[3]]
    at_least = [max(s, 2 * STRIDE) if isinstance(s, int) else s.clip(2 * STRIDE) for s in sides]
    return [(side + STRIDE - 1) // STRIDE for side in at_least]


class PatchMaps(Encoder):
    """Gives one map, at stride 16, of the four stages' tokens side by side.

    The image is shrunk by 14/16 first, so that a patch is a cell of that map at any size.
    """

    def __init__(self, name: str, input_channel: int) -> None:
        super().__init__(name, input_channel)
        self.channels, self.strides = [_STAGES * self.width], [STRIDE]
        self.as_map = AsMap(self.channels[0])

    def fitted(self, image: paddle.Tensor) -> paddle.Tensor:
        size = [cells * PATCH for cells in _cells(image)]
        return functional.interpolate(image, size=size, mode="bilinear")

    def forward(self, image: paddle.Tensor) -> Maps:
        return [self.patch_map(image)]

    def patch_map(self, image: paddle.Tensor) -> paddle.Tensor:
        if paddle.in_dynamic_mode() and self.keeps_results() and fusing.applies(image):
            return self.kept_map(image).nchw
        rows, columns = _cells(image)
        return self.as_map(self._tokens(image), rows, columns)

    def kept_map(self, image: paddle.Tensor) -> Map:
        """Gives the map from the cache of features, which holds it as the kernels take it."""

        def compute(one: paddle.Tensor) -> Maps:
            cells = self._tokens(one)[:, 1:].reshape([1, *_cells(one), -1])
            return [kernels.cast(cells, precision.activations())]

        return Map(nhwc=feature_cache.cached(self, compute, image)[0])

    def _tokens(self, image: paddle.Tensor) -> paddle.Tensor:
        return paddle.concat([self.norm(state) for state in self.states(image)], axis=2)


def _conv(inputs: int, outputs: int, kernel_size: int = 3, stride: int = 1) -> ConvNorm:
    return ConvNorm(inputs, outputs, kernel_size, stride, activation=functional.relu)


class _Pyramid(nn.Layer):
    """Doubles the patches' map twice. Thin layers on the pixels give back what patches blur."""

    def __init__(self, input_channel: int, patch_width: int, has_stride_32: bool) -> None:
        super().__init__()
        (half, quarter, eighth), widths = _DETAIL_WIDTHS, _PYRAMID_WIDTHS
        self.pixels_4 = Series(_conv(input_channel, half, 3, 2), _conv(half, quarter, 3, 2))
        self.pixels_4[0].conv.reads_image = True
        self.pixels_8 = _conv(quarter, eighth, 3, 2)
        self.level_16 = _conv(patch_width, widths[2], 1)
        self.level_8 = _conv(widths[2] + eighth, widths[1])
        self.level_4 = _conv(widths[1] + quarter, widths[0])
        self.level_32 = _conv(widths[2], widths[3], 3, 2) if has_stride_32 else None

    def forward(self, image: paddle.Tensor, patches: paddle.Tensor) -> Maps:
        if paddle.in_dynamic_mode() and fusing.applies(image):
            return fusing.tensors_of(self.from_maps(Map(image), Map(patches)))
        quarter, at_16 = self.pixels_4(image), self.level_16(patches)
        eighth = self.pixels_8(quarter)
        at_8 = self.level_8(paddle.concat([resized_to(at_16, eighth), eighth], axis=1))
        at_4 = self.level_4(paddle.concat([resized_to(at_8, quarter), quarter], axis=1))
        maps = [at_4, at_8, at_16]
        return maps if self.level_32 is None else [*maps, self.level_32(at_16)]

    def from_maps(self, image: Map, patches: Map) -> list[Map]:
        def joined(coarse: Map, fine: Map) -> Map:
            return fusing.joined([resizing.resized(coarse, fine.nhwc.shape[1:3]), fine])

        quarter, at_16 = run(self.pixels_4, image), run(self.level_16, patches)
        at_8 = run(self.level_8, joined(at_16, run(self.pixels_8, quarter)))
        maps = [run(self.level_4, joined(at_8, quarter)), at_8, at_16]
        return maps if self.level_32 is None else [*maps, run(self.level_32, at_16)]


class PyramidBackbone(PatchMaps, Backbone):
    """Gives maps at strides 4 to 32 like a convolutional backbone, so any head can take it."""

    fresh_parts = ("pyramid.",)

    def __init__(self, name: str, input_channel: int, has_stride_32: bool = True) -> None:
        super().__init__(name, input_channel)
        self.pyramid = _Pyramid(input_channel, self.channels[0], has_stride_32)
        levels = 4 if has_stride_32 else 3
        self.channels, self.strides = list(_PYRAMID_WIDTHS[:levels]), [4, 8, 16, 32][:levels]

    def forward(self, image: paddle.Tensor) -> Maps:
        if paddle.in_dynamic_mode() and self._can_fuse(image):
            return fusing.tensors_of(self.pyramid.from_maps(Map(image), self.kept_map(image)))
        return self.pyramid(image, self.patch_map(image))

    def _can_fuse(self, image: paddle.Tensor) -> bool:
        return self.keeps_results() and fusing.applies(image) and fusing.is_plain(self.pyramid)


class _CoarsePyramid(nn.Layer):
    def __init__(self, patch_width: int) -> None:
        super().__init__()
        self.level_16 = _conv(patch_width, _PYRAMID_WIDTHS[2], 1)
        self.level_32 = _conv(*_PYRAMID_WIDTHS[2:], 3, 2)

    def forward(self, patches: paddle.Tensor) -> Maps:
        if self.training:
            patches = functional.dropout2d(patches, _DROPPED_SHARE)
        at_16 = self.level_16(patches)
        return [at_16, self.level_32(at_16)]


class CoarseBackbone(PatchMaps, Backbone):
    """Gives maps at strides 16 and 32 from the patches alone, which is enough for large objects."""

    fresh_parts = ("pyramid.",)

    def __init__(self, name: str, input_channel: int) -> None:
        super().__init__(name, input_channel)
        self.pyramid = _CoarsePyramid(self.channels[0])
        self.channels, self.strides = list(_PYRAMID_WIDTHS[2:]), [16, 32]

    def forward(self, image: paddle.Tensor) -> Maps:
        return self.pyramid(self.patch_map(image))


class MiddleMaps(PatchMaps):
    """Gives the second and the third stage's tokens as two maps. The fourth does not run."""

    def __init__(self, name: str, input_channel: int) -> None:
        super().__init__(name, input_channel)
        self.channels, self.strides = [self.width] * 2, [STRIDE] * 2
        self.as_map = AsMap(self.width)

    def forward(self, image: paddle.Tensor) -> Maps:
        second = self.stages[1](self.stages[0](self.stem(self.fitted(image))))
        rows, columns = _cells(image)
        return [self.as_map(self.norm(x), rows, columns) for x in (second, self.stages[2](second))]
