"""Splitting datasets into train, val and test."""

from paddlekit.dataset_tools.splitting import split_folder
from paddlekit.paddlex.api.splitting import (
    dataset_split,
    split_coco_dataset,
    split_imagenet_dataset,
    split_seg_dataset,
    split_voc_dataset,
)

__all__ = [
    "dataset_split",
    "split_coco_dataset",
    "split_folder",
    "split_imagenet_dataset",
    "split_seg_dataset",
    "split_voc_dataset",
]
