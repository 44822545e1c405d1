"""A backbone of six convolutions, for tests of what is built on a backbone.

Tracing, converting and pruning take time for each layer, and published backbones have dozens.
"""

from support import nn

import paddlekit as pdx
from paddlekit.models.backbones import BACKBONES
from paddlekit.nn.backbone import Backbone, ClassifierNetwork
from paddlekit.nn.layers import ConvNorm

REPLACED = "PPLCNet_x0.75"
_BLOCKS = (16, 32, 2), (32, 48, 2), (48, 48, 1), (48, 64, 2), (64, 64, 2)  # in, out, stride


def shallow(input_channel=3):
    stem, *blocks = (
        ConvNorm(inputs, outputs, 3, stride, activation=nn.functional.relu)
        for inputs, outputs, stride in ((input_channel, 16, 2), *_BLOCKS)
    )
    return Backbone(stem, 2, blocks)


def replace_backbone(monkeypatch):
    """Models that name `REPLACED` get the shallow backbone, though only in this process."""
    monkeypatch.setitem(BACKBONES, REPLACED, shallow)


class ShallowClassifier(pdx.cls.BaseClassifier):
    def build_net(self):
        backbone = shallow(self.card.input_channel)
        return ClassifierNetwork(backbone, backbone.channels[-1], self.num_classes)
