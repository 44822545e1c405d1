"""LIME (Ribeiro et al., 2016): hide random regions, and fit a line to the class's score."""

import cv2
import numpy as np

from paddlekit.inference.protocols import HasPipeline
from paddlekit.interpret.subject import Explanation, Subject
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import ImageSource
from paddlekit.runtime import checks, logging

_CELLS, _KERNEL_WIDTH, _RIDGE = 7, 0.25, 0.1


def superpixels(image: np.ndarray) -> np.ndarray:
    """Number the image's superpixels from 0, by k-means on colour and place, from a grid."""
    height, width = image.shape[:2]
    y, x = np.mgrid[:height, :width] * (_CELLS / np.array([height, width]))[:, None, None]
    smooth = cv2.blur(np.ascontiguousarray(image[..., :4]), (3, 3)).reshape(height, width, -1)
    points = np.dstack([smooth / (smooth.std() or 1), x, y]).reshape(height * width, -1)
    start = np.unique(y.astype(int) * _CELLS + x.astype(int), return_inverse=True)[1]
    return clusters(points, start.ravel())[0].reshape(height, width)


def clusters(points: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's cluster, and the centres. A given start makes k-means deterministic."""
    _, numbers, centres = cv2.kmeans(
        points.astype(np.float32),
        int(start.max()) + 1,
        start.astype(np.int32)[:, None],
        (cv2.TERM_CRITERIA_MAX_ITER, 10, 0),
        1,
        cv2.KMEANS_USE_INITIAL_LABELS,
    )
    return numbers.ravel(), centres


def region_weights(subject: Subject, regions: np.ndarray, samples: int, batch: int) -> np.ndarray:
    """Fit what each region adds to the score. A hidden region takes the image's mean colour."""
    samples = checks.whole_number("num_samples", samples, 2)
    batch = checks.whole_number("batch_size", batch)
    kept = np.random.default_rng(0).random((samples, regions.max() + 1)) < 0.5
    kept[0], blank, scores = True, subject.image.mean(axis=(0, 1)), []
    with logging.progress_bar(samples, "Explaining") as bar:
        for start in range(0, samples, batch):
            shown = kept[start : start + batch][:, regions, None]
            scores.append(subject.scores(np.where(shown, subject.image, blank)))
            bar.update(len(shown))
    distances = 1 - np.sqrt(kept.mean(axis=1))  # cosine, to the whole image
    nearness = np.exp(-0.5 * (distances / _KERNEL_WIDTH) ** 2)
    table = np.c_[kept, np.concatenate(scores)[:, subject.category_id]]
    table = (table - np.average(table, 0, nearness)) * np.sqrt(nearness)[:, None]
    inputs, target = table[:, :-1], table[:, -1]
    return np.linalg.solve(inputs.T @ inputs + _RIDGE * np.eye(kept.shape[1]), inputs.T @ target)


def lime(
    img_file: ImageSource,
    model: HasPipeline,
    num_samples: int = 3000,
    batch_size: int = 50,
    save_dir: PathLike = "./",
    *,
    category_id: int | None = None,
) -> Explanation:
    """Show which regions of an image support a class, by hiding some at random.

    Args:
        img_file: A path, encoded bytes or a BGR array.
        model: A classifier or its export.
        num_samples: How many copies with hidden regions are predicted.
        batch_size: How many copies are predicted at once.
        save_dir: Where to write `<stem>_lime_s<num_samples>.png`.
        category_id: The class to explain. By default the best.

    Example:
        >>> model = pdx.load_model("output/best_model")
        >>> explanation = pdx.interpret.lime("photo.jpg", model, num_samples=50)
    """
    subject = Subject(img_file, model, category_id)
    regions = superpixels(subject.image)
    heat = region_weights(subject, regions, num_samples, batch_size)[regions]
    return subject.explained(heat, save_dir, f"lime_s{num_samples}")
