"""Makes a training image by pasting objects onto a background."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from paddlekit.data.formats.voc import voc_xml
from paddlekit.data.labels.annotations import Object, finite_numbers
from paddlekit.errors import UsageError
from paddlekit.io import atomic
from paddlekit.io.imaging.images import read_image, source_name, write_image
from paddlekit.preprocessing.base import global_rng
from paddlekit.runtime import logging
from paddlekit.structures import boxes as box_ops

_PLACES_TRIED = 200


def _field(record: Any, key: str, owner: str) -> Any:
    if not isinstance(record, Mapping) or key not in record:
        raise UsageError(f"{owner} must be a dict with {key!r}. See paste_objects' docstring.")
    return record[key]


def _cut(image: np.ndarray, polygon: Any) -> tuple[np.ndarray, np.ndarray]:
    """The polygon's pixels, and its mask with a soft edge."""
    mask = np.zeros(image.shape[:2], np.uint8)
    cv2.fillPoly(mask, [np.rint(np.reshape(polygon, (-1, 2))).astype(np.int32)], 255)
    x, y, width, height = cv2.boundingRect(mask)
    if min(width, height) < 2:
        raise UsageError(f"The polygon {polygon!r:.100} covers no area of its image.")
    window = np.s_[y : y + height, x : x + width]
    return image[window], np.minimum(mask, cv2.blur(mask, (3, 3)))[window][..., None] / 255


def paste_objects(
    templates: Sequence[Mapping[str, Any]],
    background: Mapping[str, Any],
    save_dir: atomic.PathLike = "dataset_clone",
) -> tuple[Path, Path]:
    """Paste each template's objects at random free places, and return the image and XML written.

    Args:
        templates: A list of {'image': a path or BGR array, 'annos': a list}. Each anno is
            {'polygon': [[x, y], ...], 'category': name}.
        background: One such dictionary, whose annos have 'bbox': [x1, y1, x2, y2] for 'polygon'.
        save_dir: The VOC folder that the new image is added to.

    Example:
        >>> chip = {"polygon": [[5, 5], [20, 5], [20, 20]], "category": "chip"}
        >>> written = pdx.det.paste_objects(
        ...     [{"image": "photo.jpg", "annos": [chip]}], {"image": "photo.jpg", "annos": []}
        ... )
    """
    source, rng = _field(background, "image", "background"), global_rng()
    canvas, objects = read_image(source).astype(np.float32), []
    size = np.array(canvas.shape[1::-1])
    for anno in background.get("annos") or ():
        x1, y1, x2, y2 = finite_numbers(_field(anno, "bbox", "An anno"), "bbox", "background")
        objects.append(Object(str(_field(anno, "category", "An anno")), (x1, y1, x2 + 1, y2 + 1)))
    for template in templates:
        image = read_image(_field(template, "image", "A template"))
        if image.max() > 255 or canvas.max() > 255:
            raise UsageError("paste_objects writes JPEG files, so it takes 8-bit images only.")
        for anno in _field(template, "annos", "A template"):
            name = str(_field(anno, "category", "An anno"))
            pixels, alpha = _cut(image, _field(anno, "polygon", "An anno"))
            extent = np.array(pixels.shape[1::-1])
            corners = rng.integers((size - extent).clip(0) + 1, size=(_PLACES_TRIED, 2))
            places = np.hstack([corners, corners + extent])
            taken = np.reshape([item.box for item in objects], (-1, 4))
            free = places[box_ops.intersections(places[:, None], taken).sum(axis=1) == 0]
            if (extent > size).any() or not len(free):
                logging.warning(f"{source_name(source)} has no room for a {name}; left out.")
                continue
            x1, y1, x2, y2 = free[0].tolist()
            canvas[y1:y2, x1:x2] += alpha * (pixels - canvas[y1:y2, x1:x2])
            objects.append(Object(name, (x1, y1, x2, y2)))
    picture = np.rint(canvas).astype(np.uint8)
    # Named after its content, so that pasting again never overwrites an earlier result.
    digest = hashlib.sha256(picture.tobytes() + repr(objects).encode()).hexdigest()[:12]
    stem = f"{Path(source).stem[:200] if isinstance(source, str | Path) else 'pasted'}_{digest}"
    photo = Path(save_dir, "JPEGImages_clone", f"{stem}.jpg")
    xml = Path(save_dir, "Annotations_clone", f"{stem}.xml")
    write_image(photo, picture)
    atomic.write_file(xml, voc_xml(photo.name, tuple(size.tolist()), objects))
    return photo, xml
