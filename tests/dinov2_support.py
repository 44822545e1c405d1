"""A narrow DINOv2 whose generated weights have transformers' names."""

import numpy as np
from safetensors.numpy import save_file

from paddlekit.models.backbones import dinov2
from paddlekit.tasks.cls.search import probes
from paddlekit.weights.pretrained import Weights

WIDTH = 64


def generated_state(width=WIDTH):
    rng = np.random.default_rng(0)
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.mask_token": (1, width),
        "embeddings.position_embeddings": (1, 1370, width),
    }
    layers = {"embeddings.patch_embeddings.projection": (width, 3, 14, 14), "layernorm": (width,)}
    for number in range(12):
        block = f"encoder.layer.{number}"
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{name}"] = width, width
        layers.update({f"{block}.norm{n}": (width,) for n in (1, 2)})
        layers[f"{block}.mlp.fc1"] = 4 * width, width
        layers[f"{block}.mlp.fc2"] = width, 4 * width
        shapes.update({f"{block}.layer_scale{n}.lambda1": (width,) for n in (1, 2)})
    for name, shape in layers.items():
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})
    means = {
        name: name.endswith("lambda1") or ("norm" in name and "weight" in name) for name in shapes
    }
    return {n: rng.normal(means[n], 0.05, shape).astype(np.float32) for n, shape in shapes.items()}


def narrowed(monkeypatch, folder, width=WIDTH):
    path, fetch = folder / f"narrow_dinov2_{width}.safetensors", Weights.fetch
    if not path.exists():
        save_file(generated_state(width), path)
    for name in dinov2.WEIGHTS:
        monkeypatch.setitem(dinov2._WIDTHS, name, width)
    # With these weights no head is ever good enough, so each classifier's search would be long.
    monkeypatch.setattr(probes, "_NOTHING_TO_GAIN", 2)
    monkeypatch.setattr(Weights, "fetch", lambda w: path if "dinov2" in w.repository else fetch(w))
    return path
