"""Train YOLOv3 as a PaddleX script would, with anchors that fit the data, and draw a result.

python detection.py [DATA], a VOC folder with PaddleX's lists. By default on generated pictures.
"""

import sys
from pathlib import Path

import paddlekit as pdx
from paddlekit.datasets.generated import generate_scenes
from paddlekit.det import transforms

data = Path(sys.argv[1]) if len(sys.argv) > 1 else generate_scenes("output/scenes")

train_transforms = transforms.Compose(
    [
        transforms.Mosaic(scaling=[0.8, 1.0], mosaic_epoch=2, prob=0.5),
        transforms.RandomHorizontalFlip(),
        transforms.Resize(target_size=96),
        transforms.Normalize(),
    ]
)
eval_transforms = transforms.Compose([transforms.Resize(target_size=96), transforms.Normalize()])
labels = data / "labels.txt"
train_dataset = pdx.datasets.VOCDetection(
    data, data / "train_list.txt", labels, train_transforms, shuffle=True
)
eval_dataset = pdx.datasets.VOCDetection(data, data / "val_list.txt", labels, eval_transforms)

model = pdx.det.YOLOv3(
    num_classes=len(train_dataset.labels),
    backbone="ResNet18",
    anchors=pdx.det.cluster_anchors(train_dataset, num_anchors=9, image_size=96),
    train_random_shapes=[96, 128],
    neck_channels=128,
)
model.train(
    num_epochs=6,
    train_dataset=train_dataset,
    train_batch_size=8,
    eval_dataset=eval_dataset,
    save_interval_epochs=2,
    optimizer="adamw",
    learning_rate=0.002,
    warmup_steps=10,
    lr_decay_epochs=[5],
    save_dir="output/yolov3",
)

image = eval_dataset.file_list[1][0]
result = pdx.load_model("output/yolov3/best_model").predict(image)
print(result[0])
pdx.det.visualize(image, result, threshold=0.2, save_dir="output/yolov3")
pdx.det.draw_pr_curve("output/yolov3/best_model/eval_details.json", save_dir="output/yolov3")
