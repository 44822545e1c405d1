"""From a JPEG to a result in eager PyTorch, by its nearest network to each default model."""

import statistics
import time

import torch
from pytorch_frozen import TAPS, DenseHead
from pytorch_recipes import NORMALISE, pretrained_resnet
from torch import nn
from torchvision.io import decode_image
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops import FrozenBatchNorm2d
from torchvision.transforms import v2
from transformers import Dinov2Model

WIDTH, WARM_UP, ROUNDS = 64, 3, 15


def dinov2():
    return Dinov2Model.from_pretrained("facebook/dinov2-small").eval()


def classes(size):
    network, head = dinov2(), nn.Linear(768, 10)

    def predict(image):
        tokens = network(NORMALISE(v2.Resize((size, size))(image))[None]).last_hidden_state
        return head(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)).softmax(1).topk(1)

    return predict


def label_maps(size):
    network, head, cells = dinov2(), DenseHead(5).eval(), size // 16

    def predict(image):
        pixels = NORMALISE(v2.Resize((cells * 14, cells * 14))(image))[None]
        blocks = network(pixels, output_hidden_states=True).hidden_states
        taps = torch.cat([network.layernorm(blocks[n])[:, 1:] for n in TAPS], 2)
        return head(pixels, taps.mT.unflatten(2, (cells, cells)), image.shape[1:]).softmax(1).max(1)

    return predict


def pyramid(*stages):
    levels = {f"layer{stage}": str(number) for number, stage in enumerate(stages)}
    body = pretrained_resnet(norm_layer=FrozenBatchNorm2d)
    return BackboneWithFPN(body, levels, [32 * 2**stage for stage in stages], WIDTH)


def on_photos(network):
    network = network.eval().to(memory_format=torch.channels_last)
    return lambda image: network([image / 255])


def boxes(size):
    cells = AnchorGenerator(((8,), (16,), (32,), (64,)), ((1.0,),) * 4)
    return on_photos(detection.FCOS(pyramid(2, 3, 4), 3, size, size, anchor_generator=cells))


def masks(size):
    network = detection.MaskRCNN(
        pyramid(1, 2, 3, 4),
        min_size=size,
        max_size=size,
        rpn_pre_nms_top_n_test=600,
        rpn_post_nms_top_n_test=300,
        box_head=detection.faster_rcnn.TwoMLPHead(WIDTH * 7 * 7, 256),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(256, 2),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(WIDTH, (WIDTH, WIDTH), 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(WIDTH, WIDTH, 2),
    )
    return on_photos(network)


BY_MODEL = {"DINOv2_small": classes, "DINOv2Seg": label_maps, "FCOS": boxes, "MaskRCNN": masks}


@torch.inference_mode()
def milliseconds(model, size, image):
    predict, times = BY_MODEL[model](size), []
    for _ in range(WARM_UP + ROUNDS):
        started = time.perf_counter()
        predict(decode_image(image, "RGB"))
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[WARM_UP:])
