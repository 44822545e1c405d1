"""Train a classifier, halve its FLOPs, and fine-tune what is left.

python pruning.py [DATA]. Without a folder, it runs on generated pictures.
"""

import sys

import paddlekit as pdx
from paddlekit.datasets.generated import generate_shapes

data = sys.argv[1] if len(sys.argv) > 1 else generate_shapes("output/shapes", train=32)

pdx.train(data, "ResNet18", epochs=4, image_size=48, batch_size=16, save_dir="output/full")
pruned = pdx.prune("output/full/best_model", data, flops=0.5, save_dir="output/pruned")
print(pruned.labels, pruned.card.pruning)
