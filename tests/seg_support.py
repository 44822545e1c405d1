"""What the tests of segmenters share."""

from pathlib import Path

import numpy as np
from det_support import calibrate, roughen
from PIL import Image
from support import fit, nn, paddle

import paddlekit as pdx
from paddlekit.seg import transforms as T

SMALL = {
    "UNet": {"width": 4, "upsample_mode": "deconv"},
    "DeepLabv3p": {
        "backbone": "MobileNetV2_x0.25",
        "head_channels": 16,
        "pooling_crop_size": [48, 32],
    },
    "BiSeNetV2": {},
    "DINOv2Seg": {},
    "HRNet": {"width": "18_small_v1"},
    "FastSCNN": {"multi_loss_weight": [1.0, 0.4, 0.4]},
    "PPLiteSeg": {"backbone": "MobileNetV2_x0.25"},
}


class Local(pdx.seg.BaseSegmenter):
    """Sees 7 pixels across."""

    def build_net(self):
        return nn.Sequential(
            nn.Conv2D(self.card.input_channel, 8, 3, padding=1),
            nn.ReLU(),
            nn.Conv2D(8, self.num_classes, 5, padding=2),
        )


def small(name, **changes):
    return getattr(pdx.seg, name)(**{"num_classes": 4, **SMALL[name], **changes})


def map_set(root, split, *steps, **options):
    lists = Path(root, f"{split}_list.txt"), Path(root, "labels.txt")
    chain = T.Compose([*steps, T.Normalize()])
    return pdx.datasets.SegDataset(root, *lists, chain, shuffle=split == "train", **options)


def fit_segmenter(model, root, epochs=1, train_set=None, **settings):
    usual = {"train_batch_size": 4, "eval_dataset": map_set(root, "val")}
    return fit(model, root, epochs, train_set or map_set(root, "train"), **{**usual, **settings})


def lively(model, root):
    """Random weights whose classes differ from place to place."""
    model.net_initialize(seed=1)
    roughen(model.net)
    for name in model.head_names():
        tensor = model.net.state_dict()[name]
        centred = tensor.numpy() - tensor.numpy().mean(axis=min(1, tensor.ndim - 1), keepdims=True)
        tensor.set_value(centred * 20 * (tensor.ndim > 1))
    model.test_transforms = T.Compose([T.Normalize()])
    images = [model.test_transforms(path)[0] for path in sorted((root / "JPEGImages").iterdir())]
    model.net.eval()
    calibrate(model.net, lambda: model.net(paddle.to_tensor(np.stack(images))))
    return model


def assert_same_maps(found, expected):
    """Labels may differ only where two classes tie within rounding."""
    np.testing.assert_allclose(found["score_map"], expected["score_map"], atol=2e-4)
    second, best = np.moveaxis(np.sort(expected["score_map"])[..., -2:], 2, 0)
    assert (found["label_map"] == expected["label_map"])[best - second > 4e-4].all()


def write_set(masks, labels=("a", "b", "c"), suffix=".png", root=Path("set")):
    """A listed dataset with these masks, each an array or a PIL image, and noise for images."""
    root.mkdir(exist_ok=True)
    lines, rng = [], np.random.default_rng(0)
    for number, mask in enumerate(masks):
        picture = mask if isinstance(mask, Image.Image) else Image.fromarray(mask)
        picture.save(root / f"m{number}{suffix}")
        Image.fromarray(rng.integers(0, 256, (*picture.size[::-1], 3), np.uint8)).save(
            root / f"i{number}.png"
        )
        lines.append(f"i{number}.png m{number}{suffix}\n")
    for split in ("train", "val"):
        (root / f"{split}_list.txt").write_text("".join(lines))
    if labels:
        (root / "labels.txt").write_text("\n".join(labels))
    return root
