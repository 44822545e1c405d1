"""Whether a label map lies on its image, judged by the image's own edges."""

import cv2
import numpy as np

_SIDE_COMPARED = 256


def edge_contrast(image: np.ndarray, label_map: np.ndarray) -> float:
    """Divides the image's gradient on the label map's borders by its average gradient."""
    size = _SIDE_COMPARED, _SIDE_COMPARED
    grey = cv2.resize(image.mean(axis=2, dtype=np.float32), size, interpolation=cv2.INTER_AREA)
    labels = cv2.resize(label_map, size, interpolation=cv2.INTER_NEAREST_EXACT)
    around = np.ones((3, 3), np.uint8)
    change, is_border = (cv2.morphologyEx(p, cv2.MORPH_GRADIENT, around) for p in (grey, labels))
    return float(change[is_border > 0].mean() / (change.mean() or 1)) if is_border.any() else 1.0
