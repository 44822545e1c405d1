"""Run as a script beside transformers: saves what its OWL-ViT gives, in outputs.npz.

The arguments are `tiny`, or else the phrases with commas between them, and then the photos.
"""

import sys

import numpy as np
import owlvit_support as tiny
import torch
import transformers
from PIL import Image, ImageOps

REPOSITORY = "google/owlvit-base-patch32"


def of_tiny_model():
    def tower(width):
        sizes = {"hidden_size": width, "intermediate_size": 4 * width}
        return {**sizes, "num_hidden_layers": tiny.LAYERS, "num_attention_heads": 2}

    text = {"vocab_size": len(tiny.VOCABULARY), "max_position_embeddings": tiny.TOKENS}
    config = transformers.OwlViTConfig(
        text_config=tower(tiny.TEXT_WIDTH) | text | {"bos_token_id": 73, "eos_token_id": 74},
        vision_config=tower(tiny.WIDTH) | {"image_size": tiny.SIDE, "patch_size": tiny.PATCH},
        projection_dim=tiny.TEXT_WIDTH,
    )
    model = transformers.OwlViTForObjectDetection(config).eval()
    model.load_state_dict({name: torch.tensor(own) for name, own in tiny.tiny_state().items()})
    ids = torch.tensor([row + [0] * (tiny.TOKENS - len(row)) for row in tiny.ROWS * 2])
    found = model(ids, torch.tensor(tiny.tiny_images()), ids > 0)
    return {"boxes": found.pred_boxes.numpy(), "logits": found.logits.numpy()}


def of_published_model(phrases, *photos):
    processor = transformers.OwlViTProcessor.from_pretrained(REPOSITORY)
    model = transformers.OwlViTForObjectDetection.from_pretrained(REPOSITORY).eval()
    texts = [f"a photo of a {phrase}" for phrase in phrases.split(",")]
    pixels, boxes, logits = [], [], []
    for photo in photos:
        image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
        inputs = processor(text=[texts], images=image, return_tensors="pt")
        found = model(**inputs)
        pixels.append(inputs["pixel_values"][0].numpy())
        boxes.append(found.pred_boxes[0].numpy())
        logits.append(found.logits[0].numpy())
    return {"pixels": pixels, "boxes": boxes, "logits": logits, "ids": inputs["input_ids"].numpy()}


with torch.no_grad():
    outputs = of_tiny_model() if sys.argv[1] == "tiny" else of_published_model(*sys.argv[1:])
np.savez("outputs.npz", **outputs)
