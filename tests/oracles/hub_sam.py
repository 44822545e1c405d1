"""Run as a script beside transformers: saves what its SAM 2 gives, in outputs.npz.

The arguments are `tiny`, or else a repository and a JSON list of photos, each with its prompts.
"""

import json
import sys

import numpy as np
import sam_support as tiny
import torch
import transformers
from PIL import Image, ImageOps


def outlined(model, photo, side, prompts):
    """Yields the masks and scores for each set of boxes, clicks and negative clicks."""
    pixels = np.asarray(photo.resize((side, side), Image.Resampling.BILINEAR)) / 255
    pixels = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    encoded = model.get_image_embeddings(torch.tensor(pixels).permute(2, 0, 1)[None].float())
    scale = side / torch.tensor(photo.size)
    for boxes, clicks, negative in prompts:
        inputs = {"input_boxes": torch.tensor([boxes]) * scale.repeat(2)} if boxes else {}
        if clicks:
            pairs = list(zip(clicks, negative or [[]] * len(clicks), strict=True))
            inputs["input_points"] = torch.tensor([[on + off for on, off in pairs]]) * scale
            labels = [[1] * len(on) + [0] * len(off) for on, off in pairs]
            inputs["input_labels"] = torch.tensor([labels])
        is_ambiguous = not boxes and inputs["input_labels"].shape[2] == 1
        found = model(image_embeddings=encoded, multimask_output=is_ambiguous, **inputs)
        scores, best = found.iou_scores[0].max(dim=1)
        logits = found.pred_masks[0][torch.arange(len(best)), best][None]
        masks = torch.nn.functional.interpolate(logits, photo.size[::-1], mode="bilinear")[0] > 0
        yield masks.numpy(), scores.numpy()


def of_tiny_model():
    widths = [tiny.WIDTH << stage for stage in range(4)]
    backbone = transformers.Sam2HieraDetConfig(
        hidden_size=tiny.WIDTH,
        image_size=[tiny.SIDE] * 2,
        blocks_per_stage=list(tiny.DEPTHS),
        embed_dim_per_stage=widths,
        window_size_per_stage=list(tiny.WINDOWS),
        global_attention_blocks=list(tiny.GLOBAL_BLOCKS),
    )
    width = tiny.DECODER_WIDTH
    config = transformers.Sam2Config(
        vision_config=transformers.Sam2VisionConfig(
            backbone_config=backbone,
            backbone_channel_list=widths[::-1],
            backbone_feature_sizes=[[tiny.SIDE // stride] * 2 for stride in (4, 8, 16)],
            fpn_hidden_size=width,
        ),
        prompt_encoder_config={"hidden_size": width, "image_size": tiny.SIDE},
        mask_decoder_config={
            "hidden_size": width,
            "mlp_dim": tiny.DECODER_HIDDEN,
            "iou_head_hidden_dim": width,
        },
    )
    model = transformers.Sam2Model(config).eval()
    shapes = {name: list(own.shape) for name, own in model.state_dict().items()}
    model.load_state_dict({n: torch.tensor(own) for n, own in tiny.tiny_state(shapes).items()})
    photo = Image.fromarray(tiny.tiny_photo()[..., ::-1])
    return list(outlined(model, photo, tiny.SIDE, tiny.PROMPTS)), {"shapes": json.dumps(shapes)}


def of_published_model(repository, cases):
    model, found = transformers.Sam2Model.from_pretrained(repository).eval(), []
    for path, prompts in json.loads(cases):
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        found += outlined(model, photo, 1024, prompts)
    return found, {}


with torch.no_grad():
    found, outputs = of_tiny_model() if sys.argv[1] == "tiny" else of_published_model(*sys.argv[1:])
for number, (masks, scores) in enumerate(found):
    outputs |= {f"masks_{number}": masks, f"scores_{number}": scores}
np.savez_compressed("outputs.npz", **outputs)
