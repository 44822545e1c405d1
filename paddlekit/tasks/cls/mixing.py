"""Mixup and cutmix for classifiers: blend each image of a batch with its neighbour."""

import math

import numpy as np


def mix_batch(
    images: np.ndarray,
    targets: np.ndarray,
    mixup_alpha: float,
    cutmix_alpha: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Mix NCHW `images` and their class probabilities. With both alphas set, toss a coin."""
    partners = np.roll(images, 1, axis=0)
    if cutmix_alpha and (not mixup_alpha or rng.random() < 0.5):
        height, width = images.shape[2:]
        side_share = math.sqrt(rng.beta(cutmix_alpha, cutmix_alpha))
        rows, columns = round(height * side_share), round(width * side_share)
        top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
        patch = np.s_[..., top : top + rows, left : left + columns]
        images = images.copy()
        images[patch] = partners[patch]
        share = rows * columns / (height * width)
    else:
        share = rng.beta(mixup_alpha, mixup_alpha)
        images = images * (1 - share) + partners * share
    return images, targets * (1 - share) + np.roll(targets, 1, axis=0) * share
