"""A tiny SAM with generated weights under transformers' names, and a stand-in that needs none."""

import zlib

import numpy as np

SIDE, WIDTH, DEPTHS, GLOBAL_BLOCKS, WINDOWS = 256, 8, (1, 2, 3, 2), (5,), (8, 4, 6, 3)
DECODER_WIDTH, DECODER_HIDDEN = 32, 48
# Each has boxes, clicks and negative clicks, on the photo of `tiny_photo`.
PROMPTS = [
    ([[10, 20, 90, 100], [60.5, 5, 150, 64]], None, None),
    (None, [[[40, 50]], [[120, 30]]], None),
    (None, [[[40, 50], [70, 60]]], [[[120, 30]]]),
    ([[10, 20, 90, 100]], [[[40, 50]]], [[[80, 90]]]),
]


def tiny_state(shapes):
    """The weights are large enough for every layer to change the result."""
    state = {}
    for name, shape in shapes.items():
        same = name.replace("prompt_encoder.shared_embedding", "shared_image_embedding")
        values = np.random.default_rng(zlib.crc32(same.encode())).normal(size=shape)
        if "norm" in name and name.endswith("weight"):
            values = 1 + values / 4
        elif name.endswith("weight") and not any(part in name for part in ("token", "_embed.w")):
            values *= np.prod(shape[1:]) ** -0.5
        elif name.endswith(("bias", "proj.weight")):
            values /= 4
        state[name] = values.astype(np.float32)
    return state


def tiny_photo():
    """BGR, of the network's own size, so that no resizing is compared."""
    blocks = np.random.default_rng(0).integers(0, 256, (SIDE // 8, SIDE // 8, 3), np.uint8)
    return blocks.repeat(8, axis=0).repeat(8, axis=1)


class ByColour:
    """Stands in for the network. Its mask is all of the colour under a box's centre, or a click.

    Black is nothing. It sees each crop at the size of SAM's masks, so small things need crops.
    """

    side = 1024

    def __init__(self):
        self.pictures = []

    def encode(self, picture):
        import cv2

        assert picture.dtype == np.uint8 and picture.shape[2] == 3
        self.pictures.append(picture.shape[1::-1])
        return [cv2.resize(picture, (256, 256), interpolation=cv2.INTER_AREA).astype(np.float32)]

    def decode(self, features, points, roles, regions):
        for own, kinds, (x1, y1, x2, y2) in zip(points, roles, regions * 4, strict=True):
            marks = own[np.isin(kinds, (2, 3))] if 2 in kinds else own[:1]
            x, y = (marks.mean(axis=0) // 4).clip(0, 255).astype(int)
            colour = features[0][y, x]
            gaps = np.abs(features[0][y1:y2, x1:x2] - colour).max(axis=2)
            logits = colour.max() * 0.4 - gaps if colour.max() > 20 else -1 - gaps
            yield np.stack([logits] * 4), np.full(4, 0.9)


def stand_in(monkeypatch):
    """Gives every SAM one `ByColour` in place of its network, and returns that."""
    from paddlekit.outlining.sam import SAM

    network, identity = ByColour(), np.random.default_rng().bytes(8).hex()

    def start(self, size="tiny", **_):
        self.size, self.sha256, self._network = size, identity, network

    monkeypatch.setattr(SAM, "__init__", start)
    return network
