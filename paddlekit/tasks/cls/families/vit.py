"""The Vision Transformer (Dosovitskiy et al., 2021)."""

from typing import ClassVar

import numpy as np
import paddle
from paddle import nn

from paddlekit.nn.layers import Conv2D, resized_to
from paddlekit.nn.transformer import TransformerBlock, linear
from paddlekit.tasks.cls.model import BaseClassifier
from paddlekit.weights.pretrained import Weights
from paddlekit.weights.renaming import Rules, renamed
from paddlekit.weights.state import State

_WIDTH, _HEADS, _DEPTH, _PATCH, _PUBLISHED_CELLS, _EPSILON = 768, 12, 12, 16, 14, 1e-12

_FROM_TRANSFORMERS: Rules = (
    (r"^vit\.embeddings\.cls_token", "token"),
    (r"^vit\.embeddings\.position_embeddings", "positions"),
    (r"^vit\.embeddings\.patch_embeddings\.projection\.", "patches."),
    (r"^vit\.encoder\.layer\.", "blocks."),
    (r"\.attention\.attention\.", "."),
    (r"\.attention\.output\.dense\.", ".mix."),
    (r"\.intermediate\.dense\.", ".widen."),
    (r"\.output\.dense\.", ".narrow."),
    (r"\.layernorm_", ".norm_"),
    (r"^vit\.layernorm\.", "norm."),
    (r"^classifier\.", "head."),
)


class _ViT(nn.Layer):
    def __init__(self, input_channel: int, num_classes: int) -> None:
        super().__init__()
        small, side = nn.initializer.Normal(std=0.02), _PUBLISHED_CELLS
        self.patches = Conv2D(input_channel, _WIDTH, _PATCH, _PATCH)
        self.token = self.create_parameter([1, 1, _WIDTH], small)
        self.positions = self.create_parameter([1, _WIDTH, side, side], small)
        self.blocks = nn.Sequential(
            *(TransformerBlock(_WIDTH, _HEADS, _EPSILON) for _ in range(_DEPTH))
        )
        self.norm, self.head = nn.LayerNorm(_WIDTH, _EPSILON), linear(_WIDTH, num_classes)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        patches = self.patches(image)
        cells = (patches + resized_to(self.positions, patches)).flatten(2).transpose([0, 2, 1])
        tokens = paddle.concat([paddle.zeros_like(cells[:, :1]) + self.token, cells], axis=1)
        return self.head(self.norm(self.blocks(tokens)[:, 0]))


def _from_transformers(state: State) -> State:
    ours = {n: a.T if a.ndim == 2 else a for n, a in renamed(state, _FROM_TRANSFORMERS).items()}
    if (
        np.shape(ours.get("positions", ())) == (1, _PUBLISHED_CELLS**2 + 1, _WIDTH)
        and "token" in ours
    ):
        ours["token"] = ours["token"] + ours["positions"][:, :1]
        ours["positions"] = ours["positions"][0, 1:].T.reshape(1, _WIDTH, _PUBLISHED_CELLS, -1)
    return ours


class ViT_B16(BaseClassifier):
    """ViT-Base with patches of 16. It takes any size, by resampling its position embeddings."""

    weights: ClassVar = {
        "IMAGENET": Weights(
            "google/vit-base-patch16-224",
            "Apache-2.0",
            _from_transformers,
            mean=(0.5,) * 3,
            std=(0.5,) * 3,
            sizing=({"SmoothResize": {"size": [224, 224]}},),
            accuracy="top-1 81.2",
            revision="3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
            sha256="1cea07110a4a47edc51420b2dda6f3b8b58e7256e8f44b4ea6aa9696162ccb5d",
        )
    }
    lr_scale = 0.03

    def build_net(self) -> nn.Layer:
        return _ViT(self.card.input_channel, self.num_classes)

    def convert_state(self, state: State) -> State:
        return _from_transformers(state) if "vit.layernorm.weight" in state else state
