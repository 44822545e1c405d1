"""Train a classifier, and export it in int8 within a budget of accuracy.

python int8.py [DATA]. Without a folder, it runs on generated pictures.
"""

import sys

import paddlekit as pdx
from paddlekit.datasets.generated import generate_shapes

data = sys.argv[1] if len(sys.argv) > 1 else generate_shapes("output/shapes", train=32)

model = pdx.train(data, "ResNet18", epochs=4, image_size=48, batch_size=16, save_dir="output/float")

# It calibrates on the first set, and measures the cost on the second.
train_set, val_set = (pdx.datasets.load(data, split) for split in ("train", "val"))
print(
    model.export_quant_model(
        train_set, "output/int8", batch_num=32, eval_dataset=val_set, max_drop=3
    )
)
print(pdx.deploy.Predictor("output/int8").predict(val_set.file_list[-1][0], topk=3))
