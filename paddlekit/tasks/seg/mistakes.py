"""The images of which a segmenter got the most pixels wrong."""

from typing import Any

import numpy as np

from paddlekit.tasks.spec import Mistake


def wrong_pixels(details: dict[str, Any]) -> list[Mistake]:
    shares = enumerate(1 - np.array(details["image_accuracy"]))
    return [Mistake(share, n, f"{share:.0%} of pixels wrong") for n, share in shares if share]
