"""Segmenters learn real masks, and their trained weights survive export."""

import cv2
import pytest
from seg_support import assert_same_maps

import paddlekit as pdx
from paddlekit.seg import transforms as T

pytestmark = pytest.mark.slow

FORMS = {
    "UNet": {"width": 16},
    "DeepLabv3p": {"backbone": "MobileNetV2_x0.5", "head_channels": 64},
    "HRNet": {"width": "18_small_v1"},
    "FastSCNN": {"multi_loss_weight": [1.0, 0.4]},
    "PPLiteSeg": {},
    "BiSeNetV2": {},
}


@pytest.mark.parametrize("name", FORMS)
def test_overfits_4_real_images(name, reference):
    root, chain = reference / "data/dubai_seg", T.Compose([T.Resize(128), T.Normalize()])
    dataset = pdx.datasets.SegDataset(root, root / "train_list.txt", root / "labels.txt", chain)

    def share(entry, number):
        mask = dataset.masks[entry[0]]
        return mask.counts[mask.ids == number].sum()

    # For each class but the commonest, the image with the most of it.
    dataset.file_list = [
        max(dataset.file_list, key=lambda e: share(e, n) * (share(e, 0) > 5000))
        for n in range(1, 5)
    ]
    model = getattr(pdx.seg, name)(5, **FORMS[name])
    settings = {"optimizer": "adamw", "lr_schedule": "cosine", "warmup_steps": 10, "seed": 0}
    model.train(200, dataset, 4, dataset, 200, 100, "output", None, learning_rate=6e-3, **settings)
    metrics = model.evaluate(dataset)
    print(f"{name}: mIoU {metrics['miou']:.3f}")
    assert metrics["miou"] >= 0.85, metrics["category_iou"]

    model.test_transforms = T.Compose([T.Normalize()])
    first = cv2.imread(dataset.file_list[0][0])
    model.export_inference_model("paddle")
    model.export_onnx_model("onnx")
    for kind in ("paddle", "onnx"):
        predictor = pdx.deploy.Predictor(kind)
        for image in (first, first[:131, :177]):
            assert_same_maps(predictor.predict(image), model.predict(image))
