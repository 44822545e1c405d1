"""Train a classifier, halve its FLOPs, and export that to ONNX in float and in int8.

python compression.py [DATA]. Without a folder, it runs on generated pictures.
"""

import sys

import paddlekit as pdx
from paddlekit.datasets.generated import generate_shapes

data = sys.argv[1] if len(sys.argv) > 1 else generate_shapes("output/shapes", train=32)

pdx.train(data, "ResNet18", epochs=4, image_size=48, batch_size=16, save_dir="output/full")
pruned = pdx.prune("output/full/best_model", data, flops=0.5, save_dir="output/pruned")
pruned.export_onnx_model("output/float")

# It calibrates on the first set, and measures the cost on the second.
train_dataset, eval_dataset = (pdx.datasets.load(data, split) for split in ("train", "val"))
cost = pruned.export_quant_model(
    train_dataset, "output/int8", batch_num=32, eval_dataset=eval_dataset, max_drop=3
)
print(cost)
print(pdx.deploy.Predictor("output/int8").predict(eval_dataset.file_list[-1][0], topk=3))
