"""Both sides of a comparison with an official network."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
from det_support import calibrate, roughen
from support import TESTS, paddle, run_script

from paddlekit.structures.sample import Instances, Sample

VERSIONS = {"paddleclas": "2.6.0", "paddledet": "2.6.0", "paddleseg": "2.8.0"}
TOLERANCE = 1e-4


def record(network, run):
    """In the oracle's process: save calibrated random weights, and what they give."""
    images = paddle.to_tensor(np.load("images.npy"))
    network.eval()
    roughen(network)
    calibrate(network, lambda: run(images))
    with paddle.no_grad():
        outputs = run(images)
    paddle.save(network.state_dict(), "model.pdparams")
    np.savez("outputs.npz", **{key: value.numpy() for key, value in outputs.items()})


def tame(layer, spread):
    """On its first call, scale a last layer, so that no score saturates and no box collapses."""

    def once(layer, inputs, output):
        hook.remove()
        axes = [axis for axis in range(output.ndim) if axis != 1]
        mean = output.mean(axes, keepdim=True)
        factor = spread / (output - mean).std()
        layer.weight.set_value(layer.weight * factor)
        layer.bias.set_value((layer.bias - mean.flatten()) * factor)
        return (output - mean) * factor

    hook = layer.register_forward_post_hook(once)


def run_official(package, name, shape, peer):
    packages = peer(package, f"--no-deps {package}=={VERSIONS[package]}")
    images = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    np.save("images.npy", images)
    run_script(
        (TESTS / f"oracles/{package}.py").read_text("utf-8"),
        name,
        PYTHONPATH=f"{TESTS}{os.pathsep}{packages}",
    )
    return images, np.load("outputs.npz")


def publish(weights, mirror):
    """Serve the oracle's file where the official one is."""
    target = mirror.root / weights.address.partition("://")[2]
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.name.endswith(".tar.gz"):
        with tarfile.open(target, "w:gz", compresslevel=1) as archive:
            archive.add("model.pdparams", "folder/model.pdparams")
        Path("model.pdparams").unlink()
    else:
        shutil.move("model.pdparams", target)


def relative_error(found, expected):
    """Against how far the outputs vary, so that a large constant hides nothing."""
    return np.abs(found - expected).max() / np.ptp(expected)


def two_scenes():
    """Objects for two images of at least 320x256, the second with fewer."""
    boxes = np.float32(
        [[11.3, 20.1, 130.2, 101.7], [160.4, 30.9, 301.1, 215.2], [33, 141.5, 110, 240]]
    )
    return [
        Instances(boxes, np.array([0, 3, 1])),
        Instances(boxes[:2] * 0.81 + 7, np.array([4, 4])),
    ]


def batch_of(model, images, objects):
    pairs = zip(images, objects, strict=True)
    samples = [Sample.of(image.transpose(1, 2, 0), instances=own) for image, own in pairs]
    return model.collate(samples, np.random.default_rng(0), None)
