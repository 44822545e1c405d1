"""Reads lines of a way, a precision and a photo, and answers each with transformers' CPU seconds.

python pytorch_owlvit.py WORDS
"""

import functools
import sys
import time
import types

import torch
import transformers
from PIL import Image

REPOSITORY = "google/owlvit-base-patch32"
TEXTS = [f"a photo of a {word}" for word in sys.argv[1].split(",")]
PROCESSOR = transformers.OwlViTProcessor.from_pretrained(REPOSITORY)


@functools.cache
def model_in(dtype):
    kind = transformers.OwlViTForObjectDetection
    return kind.from_pretrained(REPOSITORY, dtype=dtype, attn_implementation="sdpa").eval()


@functools.cache
def image_part(dtype, is_compiled):
    model = model_in(dtype)
    text = model.owlvit.text_model(**PROCESSOR(text=TEXTS, return_tensors="pt")).pooler_output
    queries = model.owlvit.text_projection(text)[None]

    def run(pixels):
        grid = model.image_embedder(pixels)[0]
        cells = grid.flatten(1, 2)
        return model.class_predictor(cells, queries)[0], model.box_predictor(cells, grid)

    return torch.compile(run, options={"freezing": True}) if is_compiled else run


def predict(way, dtype, photo):
    image = Image.open(photo).convert("RGB")
    if way == "usual":
        inputs = PROCESSOR(text=[TEXTS], images=image, return_tensors="pt").to(dtype)
        outputs = model_in(dtype)(**inputs)
    else:
        pixels = PROCESSOR(images=image, return_tensors="pt")["pixel_values"].to(dtype)
        logits, boxes = image_part(dtype, way == "compiled")(pixels)
        outputs = types.SimpleNamespace(logits=logits, pred_boxes=boxes)
    return PROCESSOR.post_process_grounded_object_detection(outputs, 0.1, [image.size[::-1]])


with torch.no_grad():
    for line in sys.stdin:
        way, precision, photo = line.rstrip("\n").split(" ", 2)
        started = time.process_time()
        predict(way, getattr(torch, precision), photo)
        print(time.process_time() - started, flush=True)
