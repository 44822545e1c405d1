"""Predict with any model folder. An ONNX export needs only the base install.

python predict.py MODEL_DIR IMAGE...
"""

import sys

import numpy as np

import paddlekit as pdx

model_dir, *images = sys.argv[1:]
predictor = pdx.deploy.Predictor(model_dir, use_gpu=False)
for image, result in zip(images, predictor.batch_predict(images), strict=True):
    if predictor.model_type == "segmenter":
        print(image, [predictor.labels[number] for number in np.unique(result["label_map"])])
    else:
        print(image, [(found["category"], round(found["score"], 3)) for found in result])
