"""The peer's heads on frozen DINOv2-small, whose features are computed once."""

import os

import torch
from pytorch_recipes import NORMALISE, Listed
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn.functional import cross_entropy, interpolate
from torch.utils.data import DataLoader
from torchvision.io import decode_image
from torchvision.transforms import v2
from transformers import Dinov2Config, Dinov2Model

SIDE, CELLS, TAPS, WIDTH, EPOCHS, BATCH = 224, 16, (3, 6, 9, 12), 64, 12, 8


def dinov2():
    small = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    weights = load_file(os.environ["DINOV2_WEIGHTS"])  # the peers run offline
    return Dinov2Model.from_pretrained(None, config=small, state_dict=weights).eval()


@torch.no_grad()
def encoded(folder, split, target_of, features_of):
    """Images, features and targets of a split, each stacked."""
    network = dinov2()
    rows = Listed(
        folder, split, lambda image, t: (NORMALISE(v2.Resize((SIDE, SIDE))(image)), target_of(t))
    )
    parts = []
    for images, targets in DataLoader(rows, 8):
        blocks = network(images, output_hidden_states=True).hidden_states
        parts.append((images, features_of(lambda n, b=blocks: network.layernorm(b[n])), targets))
    return [torch.cat(column) for column in zip(*parts, strict=True)]


def classes(folder):
    def pooled(block):
        return torch.cat([block(12)[:, 0], block(12)[:, 1:].mean(1)], 1)

    train, val = (encoded(folder, split, int, pooled)[1:] for split in ("train", "val"))
    return LogisticRegression(max_iter=2000).fit(*train).score(*val)


def unit(inputs, outputs, stride=1):
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class DenseHead(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.project = nn.Conv2d(384 * len(TAPS), WIDTH, 1)
        self.stem = nn.Sequential(unit(3, 16, 2), unit(16, 24, 2))
        self.coarse, self.fine = unit(WIDTH, WIDTH), unit(WIDTH + 24, WIDTH)
        self.classify = nn.Conv2d(WIDTH, count, 1)

    def forward(self, images, features, size):
        coarse = self.coarse(interpolate(self.project(features), scale_factor=2, mode="bilinear"))
        pixels = self.stem(images)
        joined = torch.cat([interpolate(coarse, pixels.shape[2:], mode="bilinear"), pixels], 1)
        return interpolate(self.classify(self.fine(joined)), size, mode="bilinear")


def label_maps(folder):
    def maps(block):
        return torch.cat([block(n)[:, 1:] for n in TAPS], 2).mT.unflatten(2, (CELLS, CELLS))

    count = len((folder / "labels.txt").read_text().split())
    (images, features, masks), val = (
        encoded(folder, split, lambda name: decode_image(folder / name)[0].long(), maps)
        for split in ("train", "val")
    )
    head, steps = DenseHead(count), len(images) // BATCH
    optimizer = torch.optim.AdamW(head.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, EPOCHS * steps, pct_start=0.1)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH)[:steps]:
            optimizer.zero_grad()
            logits = head(images[batch], features[batch], masks.shape[1:])
            cross_entropy(logits, masks[batch], ignore_index=255).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        found, truth = head.eval()(*val[:2], val[2].shape[1:]).argmax(1), val[2]
    pairs = (truth * count + found)[truth != 255]
    confusion = torch.bincount(pairs, minlength=count**2).reshape(count, count)
    hits = confusion.diag()
    return (hits / (confusion.sum(0) + confusion.sum(1) - hits)).mean().item()


BY_DATASET = {"clothing_cls": classes, "dubai_seg": label_maps}
