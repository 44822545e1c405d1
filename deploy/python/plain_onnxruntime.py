"""Run a classifier's ONNX export without paddlekit, following the transforms in its model.yml.

python plain_onnxruntime.py MODEL_DIR IMAGE
"""

import os
import sys
from pathlib import Path

import cv2
import numpy as np
import yaml

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

folder = Path(sys.argv[1])
card = yaml.safe_load((folder / "model.yml").read_text(encoding="utf-8"))
image = cv2.imdecode(np.fromfile(sys.argv[2], np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
image = image.astype(np.float32)  # before resizing, which must not round

for ((name, values),) in (entry.items() for entry in card["Transforms"]):
    height, width = image.shape[:2]
    if name == "ResizeByShort" and values["max_size"] <= 0:
        scale = values["short_size"] / min(height, width)
        image = cv2.resize(image, (round(width * scale), round(height * scale)))
    elif name == "Resize":
        method = getattr(cv2, f"INTER_{values['interp']}")
        image = cv2.resize(image, (values["target_size"],) * 2, interpolation=method)
    elif name == "CenterCrop":
        side = values["crop_size"]
        image = image[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
    elif name == "Normalize":
        shares = (image - values["min_val"]) / np.subtract(values["max_val"], values["min_val"])
        image = (shares - values["mean"]) / values["std"]
    else:
        raise ValueError(f"This example has no {name} with {values}.")

session = onnxruntime.InferenceSession(folder / card["export"]["file"])
(scores,) = session.run(None, {"image": image.transpose(2, 0, 1)[None].astype(np.float32)})[0]
print(card["_Attributes"]["labels"][scores.argmax()], f"{scores.max():.5f}")
