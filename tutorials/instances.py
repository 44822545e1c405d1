"""Train Mask R-CNN on objects with masks, in any format, and draw a result.

python instances.py [DATA]. Without a folder, it runs on generated pictures.
"""

import sys

import paddlekit as pdx
from paddlekit.datasets.generated import generate_instances
from paddlekit.det import transforms

data = sys.argv[1] if len(sys.argv) > 1 else generate_instances("output/instances", train=64)

resize = [
    transforms.ResizeByShort(96, max_size=160),
    transforms.Normalize(),
    transforms.Padding(32),
]
flipping = transforms.Compose([transforms.RandomHorizontalFlip(), *resize])
train_dataset = pdx.datasets.load(data, "train", flipping, shuffle=True)
eval_dataset = pdx.datasets.load(data, "val", transforms.Compose(resize))

model = pdx.det.MaskRCNN(
    num_classes=len(train_dataset.labels) + 1,  # an R-CNN counts the background
    backbone="ResNet18",
    anchor_sizes=[16, 32, 64, 128, 256],
    # Light heads, for a CPU.
    fpn_num_channels=48,
    box_head_channels=128,
    regions_per_image=32,
    train_proposals=100,
    test_post_nms_top_n=50,
    mask_head_channels=32,
    mask_head_convs=1,
)
model.train(
    num_epochs=2,
    train_dataset=train_dataset,
    train_batch_size=2,
    eval_dataset=eval_dataset,
    optimizer="adamw",
    learning_rate=0.0005,
    warmup_steps=10,
    warmup_start_lr=0.00005,
    lr_schedule="cosine",
    save_dir="output/mask_rcnn",
)

image = eval_dataset.file_list[1][0]
result = pdx.load_model("output/mask_rcnn/best_model").predict(image)
print(train_dataset.labels, [(entry["category"], entry["mask"].sum()) for entry in result[:3]])
pdx.det.visualize(image, result, threshold=0.3, save_dir="output/mask_rcnn")
