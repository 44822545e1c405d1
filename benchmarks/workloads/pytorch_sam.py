"""Reads JSON lines of a setting, a photo and its boxes, and answers with transformers' CPU seconds.

Those are for encoding the photo, and for each box.
"""

import functools
import json
import sys
import time

import torch
import transformers
from PIL import Image

REPOSITORY = "facebook/sam2.1-hiera-tiny"
PROCESSOR = transformers.Sam2Processor.from_pretrained(REPOSITORY)


@functools.cache
def model_in(dtype):
    kind = transformers.Sam2Model
    return kind.from_pretrained(REPOSITORY, dtype=dtype, attn_implementation="sdpa").eval()


def timed(model, at_once, photo, boxes):
    started = time.process_time()
    inputs = PROCESSOR(Image.open(photo).convert("RGB"), input_boxes=[boxes], return_tensors="pt")
    encoded = model.get_image_embeddings(inputs["pixel_values"].to(model.dtype))
    between = time.process_time()
    for some in inputs["input_boxes"].split(at_once, dim=1):
        found = model(image_embeddings=encoded, input_boxes=some, multimask_output=False)
        PROCESSOR.post_process_masks(found.pred_masks, inputs["original_sizes"])
    return [between - started, (time.process_time() - between) / len(boxes)]


with torch.no_grad():
    for line in sys.stdin:
        precision, at_once, photo, boxes = json.loads(line)
        model = model_in(getattr(torch, precision))
        print(json.dumps(timed(model, int(at_once), photo, boxes)), flush=True)
