"""Train a model, export it to ONNX, and use the export, which needs no Paddle.

python onnx_export.py [DATA]. Without a folder, it runs on generated pictures.
"""

import sys

import paddlekit as pdx
from paddlekit.datasets.generated import generate_shapes

data = sys.argv[1] if len(sys.argv) > 1 else generate_shapes("output/shapes", train=16)

model = pdx.train(data, "ResNet18", epochs=3, image_size=48, save_dir="output/trained")
model.export_onnx_model("output/onnx")  # writes nothing unless it gives the model's results

exported = pdx.load_model("output/onnx")
val_set = pdx.datasets.load(data, "val", model.test_transforms)
print(exported.evaluate(val_set))
print(pdx.deploy.Predictor("output/onnx", use_gpu=False).predict(val_set.file_list[-1][0], topk=3))
