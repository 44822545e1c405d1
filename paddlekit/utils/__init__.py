"""The helpers that PaddleX offers under this name."""

from paddlekit.io.archives import decompress, download_and_decompress
from paddlekit.io.downloads import download
from paddlekit.paddlex.api.utilities import path_normalization, seconds_to_hms
from paddlekit.runtime import logging

__all__ = [
    "decompress",
    "download",
    "download_and_decompress",
    "logging",
    "path_normalization",
    "seconds_to_hms",
]
