"""Splitting datasets into train, val and test."""

from typing import TYPE_CHECKING

from paddlekit.dataset_tools.splitting import split_folder as split_folder
from paddlekit.paddlex.api.splitting import dataset_split as dataset_split
from paddlekit.paddlex.api.splitting import split_coco_dataset as split_coco_dataset
from paddlekit.paddlex.api.splitting import split_imagenet_dataset as split_imagenet_dataset
from paddlekit.paddlex.api.splitting import split_seg_dataset as split_seg_dataset
from paddlekit.paddlex.api.splitting import split_voc_dataset as split_voc_dataset
from paddlekit.runtime.lazy import lazy_names

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
