"""Train DeepLabv3+ on label maps or polygons, and predict an image in tiles.

python segmentation.py [DATA]. Without a folder, it runs on generated pictures.
"""

import sys

import paddlekit as pdx
from paddlekit.datasets.generated import generate_label_maps
from paddlekit.seg import transforms

data = sys.argv[1] if len(sys.argv) > 1 else generate_label_maps("output/label_maps", train=64)

cropping = transforms.Compose(
    [transforms.RandomHorizontalFlip(), transforms.RandomPaddingCrop(96), transforms.Normalize()]
)
whole = transforms.Compose([transforms.Normalize()])
train_dataset = pdx.datasets.load(data, "train", cropping, task="seg", shuffle=True)
eval_dataset = pdx.datasets.load(data, "val", whole, task="seg")

model = pdx.seg.DeepLabv3p(len(train_dataset.labels), backbone="ResNet18", head_channels=64)
model.train(
    num_epochs=3,
    train_dataset=train_dataset,
    train_batch_size=8,
    eval_dataset=eval_dataset,
    optimizer="adamw",
    learning_rate=0.002,
    save_dir="output/deeplab",
)

image = eval_dataset.file_list[1][0]
best = pdx.load_model("output/deeplab/best_model")
result = best.overlap_tile_predict(image, tile_size=[64, 64], pad_size=[16, 16])
print({name: int((result["label_map"] == n).sum()) for n, name in enumerate(best.labels)})
pdx.seg.visualize(image, result, save_dir="output/deeplab")
