"""Train and evaluate on two GPUs, or without any on two CPU processes.

python several_devices.py [DATA]. Without a folder, it runs on generated pictures.
"""

import sys

import paddlekit as pdx
from paddlekit.datasets.generated import generate_shapes

data = sys.argv[1] if len(sys.argv) > 1 else generate_shapes("output/shapes", train=16)

# The batch is the total over both. No main guard or launcher is needed.
model = pdx.train(
    data, "ResNet18", epochs=2, image_size=48, batch_size=16, devices=2, save_dir="output/shared"
)
val_set = pdx.datasets.load(data, "val", model.test_transforms)
print(model.labels, model.evaluate(val_set, batch_size=8, devices=2))
