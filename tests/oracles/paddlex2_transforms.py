"""Runs the same calls on PaddleX 2.1 and on `paddlekit.v2`. As a script, it saves the former's."""

import sys

import numpy as np


def chains(T):
    return [
        [T.Resize([50, 70], "CUBIC"), T.Normalize()],
        [T.Resize([50, 70], "AREA", keep_ratio=True), T.Padding([64, 80], 1)],
        [T.ResizeByShort(45, 60), T.Padding(im_padding_value=[1, 2, 3], label_padding_value=7)],
        [T.ResizeByShort(90, interp="LANCZOS4"), T.RandomHorizontalFlip(1)],
        [T.ResizeByLong(33, "NEAREST"), T.Padding(48, -1, [3, 5]), T.Normalize([0.5] * 3, [2] * 3)],
        [T.RandomResizeByShort([30]), T.Padding(pad_mode=2, size_divisor=16), T.Resize(24)],
        [T.RandomResize([[31, 47]])],
    ]


def outputs(pdx, scenes):
    T, found = pdx.transforms, {}
    image = np.random.default_rng(0).integers(0, 256, (41, 67, 3), np.uint8)
    for number, steps in enumerate(chains(T)):
        boxes = np.array([[10, 4, 30, 24], [0, 20, 67, 41]], np.float32)
        given = {"image": image, "gt_bbox": boxes, "gt_class": np.array([[0], [1]])}
        sample = T.Compose(steps)(given)
        for key in ("image", "gt_bbox", "scale_factor"):
            found[f"{number} {key}"] = sample[key]
    steps = T.Compose([T.ResizeByShort(32), T.CenterCrop(27), T.RandomVerticalFlip(1)])
    found["crop"] = steps({"image": image})["image"]
    files = scenes, f"{scenes}/train_list.txt", f"{scenes}/labels.txt"
    dataset = pdx.datasets.VOCDetection(*files, T.Compose([T.Resize(48)]), 0)
    for number in range(len(dataset)):
        found.update(
            {f"voc {number} {k}": dataset[number][k] for k in ("image", "gt_bbox", "gt_class")}
        )
    return found


def predicted(model, scenes):
    maps = model.predict([f"{scenes}/JPEGImages/val_001.png"])[0]
    return {"score_map": maps["score_map"], "num_classes": np.array(model.num_classes)}


def saved_segmenter(pdx):
    import paddle

    model, T = pdx.seg.UNet(3), pdx.transforms
    model.labels = ["a", "b", "c"]
    # After a resize it would blend logits, where its exports and we blend probabilities.
    model.test_transforms = T.Compose([T.Padding(80, 1), T.Normalize()])
    model.optimizer = paddle.optimizer.SGD(parameters=model.net.parameters())
    model.save_model("theirs")
    return model


if __name__ == "__main__":
    import paddlex2_shim  # noqa: F401

    # isort: split
    import paddlex

    model = saved_segmenter(paddlex)
    np.savez(sys.argv[2], **outputs(paddlex, sys.argv[1]), **predicted(model, sys.argv[1]))
