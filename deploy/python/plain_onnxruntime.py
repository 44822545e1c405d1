"""Run an end-to-end export of any task, without paddlekit. Prints its results as JSON.

python plain_onnxruntime.py exported/model.onnx IMAGE
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
facts = session.get_modelmeta().custom_metadata_map
photo = np.asarray(ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB"))
names = [output.name for output in session.get_outputs()]
results = dict(zip(names, session.run(None, {"image": photo}), strict=True))

labels, printed = json.loads(facts["labels"]), {"task": facts["task"]}
for name, values in results.items():
    if name == "label_map":
        printed["pixels"] = np.bincount(values.ravel(), minlength=len(labels)).tolist()
    elif name == "mask_runs":  # each is an object's row, y, the first x, and the x after the last
        rows, _, starts, ends = values.T
        printed["pixels"] = np.bincount(rows, ends - starts, len(results["boxes"])).tolist()
    elif name == "masks":
        printed["pixels"] = values.sum(axis=(1, 2)).tolist()
    elif name != "heat_map":
        printed[name] = values.tolist()
print(json.dumps({**printed, "labels": labels}))
