"""Train YOLOv3 as a PaddleX script would, with anchors that fit the data, and draw a result.

It runs on generated pictures. For your own, point `data` at a VOC folder with the same lists.
"""

import paddlekit as pdx
from paddlekit.datasets.generated import generate_scenes
from paddlekit.det import transforms

data = generate_scenes("output/scenes")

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

image = data / "JPEGImages/val_001.png"
result = pdx.load_model("output/yolov3/best_model").predict(image)
print(result[0])
pdx.det.visualize(image, result, threshold=0.2, save_dir="output/yolov3")
pdx.det.draw_pr_curve("output/yolov3/best_model/eval_details.json", save_dir="output/yolov3")
