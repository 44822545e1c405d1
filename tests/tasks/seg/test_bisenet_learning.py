"""BiSeNetV2 learns real label maps from random weights."""

import pytest

import paddlekit as pdx
from paddlekit.seg import transforms as T

pytestmark = pytest.mark.slow


def test_overfits_8_real_images(reference):
    chain = T.Compose([T.Resize(96), T.Normalize()])
    dataset = pdx.datasets.load(reference / "data/dubai_seg", "val", chain)
    dataset.set_num_samples(8)
    model = pdx.seg.BiSeNetV2(len(dataset.labels))
    settings = {"optimizer": "adamw", "learning_rate": 3e-3, "pretrain_weights": None, "seed": 0}
    model.train(60, dataset, 4, dataset, save_interval_epochs=60, log_interval_steps=40, **settings)
    metrics, details = model.evaluate(dataset, 4, return_details=True)
    pixels = [sum(row) for row in details["confusion_matrix"]]
    print(
        f"Accuracy {metrics['oacc']:.3f}; the commonest class has {max(pixels) / sum(pixels):.3f}"
    )
    assert metrics["oacc"] >= 0.85 > max(pixels) / sum(pixels)
