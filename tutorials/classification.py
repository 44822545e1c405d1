"""Fine-tune ResNet18 as a PaddleX script would, export it, and predict from the export.

python classification.py [DATA], a folder with PaddleX's lists. By default on generated pictures.
"""

import sys
from pathlib import Path

import paddlekit as pdx
from paddlekit.cls import transforms
from paddlekit.datasets.generated import generate_shapes

data = Path(sys.argv[1]) if len(sys.argv) > 1 else generate_shapes("output/shapes")

train_transforms = transforms.Compose(
    [
        transforms.RandomCrop(crop_size=64, lower_scale=0.5),
        transforms.RandomHorizontalFlip(),
        transforms.Normalize(),
    ]
)
eval_transforms = transforms.Compose(
    [
        transforms.ResizeByShort(short_size=64),
        transforms.CenterCrop(crop_size=64),
        transforms.Normalize(),
    ]
)
labels = data / "labels.txt"
train_dataset = pdx.datasets.ImageNet(
    data, data / "train_list.txt", labels, train_transforms, shuffle=True
)
eval_dataset = pdx.datasets.ImageNet(data, data / "val_list.txt", labels, eval_transforms)

model = pdx.cls.ResNet18(num_classes=len(train_dataset.labels))
model.train(
    num_epochs=4,
    train_dataset=train_dataset,
    train_batch_size=16,
    eval_dataset=eval_dataset,
    learning_rate=0.01,
    lr_decay_epochs=[3],
    save_dir="output/resnet18",
    use_vdl=True,
)

pdx.load_model("output/resnet18/best_model").export_onnx_model("output/resnet18_onnx")
predictor = pdx.deploy.Predictor("output/resnet18_onnx", use_gpu=False)
print(predictor.predict(eval_dataset.file_list[-1][0], topk=3))
