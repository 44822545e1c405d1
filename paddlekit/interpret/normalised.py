"""NormLIME (Ahern et al., 2019): LIME, weighed by what matters to the class in a whole dataset."""

import json
from pathlib import Path

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import DataError
from paddlekit.inference.pipeline import check_dataset
from paddlekit.inference.protocols import HasPipeline
from paddlekit.interpret.subject import Explanation, Subject
from paddlekit.interpret.surrogate import clusters, region_weights, superpixels
from paddlekit.io import atomic
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import ImageSource
from paddlekit.io.text.encodings import read_json
from paddlekit.runtime import logging

_CLUSTERS = 32


def _region_features(image: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Describe each region by its mean colour, its contrast, and its edges across and down."""
    grey = image.mean(axis=2)
    edges = np.abs(np.stack([np.gradient(grey, axis=axis) for axis in (0, 1)], axis=2))
    inside = (regions == number for number in range(regions.max() + 1))
    return np.array(
        [[*image[i].mean(axis=0), grey[i].std(), *edges[i].mean(axis=0)] for i in inside]
    )


def _global_weights(
    model: HasPipeline, dataset: Dataset, samples: int, batch: int
) -> dict[str, object]:
    """Cluster the dataset's regions by their features, and weigh each cluster for each class."""
    features, shares, classes = [], [], []
    for index in range(len(dataset)):
        logging.info(f"NormLIME: image {index + 1} of {len(dataset)}.")
        subject = Subject(dataset.image(index), model)
        regions = superpixels(subject.image)
        weights = region_weights(subject, regions, samples, batch).clip(0)
        features.append(_region_features(subject.image, regions))
        shares.append(weights**2 / max(weights.sum(), 1e-12))
        classes += [subject.category_id] * len(weights)
    points = np.concatenate(features)
    ranks = points.sum(axis=1).argsort().argsort()
    cluster_ids, centres = clusters(points, ranks * min(_CLUSTERS, len(points)) // len(points))
    sums, counts = np.zeros((2, model.card.num_classes, len(centres)))
    places = np.array(classes), cluster_ids
    np.add.at(sums, places, np.concatenate(shares))
    np.add.at(counts, places, 1)
    return {"centres": centres.tolist(), "weights": (sums / counts.clip(1)).tolist()}


def normlime(
    img_file: ImageSource,
    model: HasPipeline,
    dataset: Dataset | None = None,
    num_samples: int = 3000,
    batch_size: int = 50,
    save_dir: PathLike = "./",
    normlime_weights_file: PathLike | None = None,
    *,
    category_id: int | None = None,
) -> Explanation:
    """Work as `lime`, and weigh each region by how much similar ones matter across a dataset.

    Args:
        img_file: A path, encoded bytes or a BGR array.
        model: A classifier or its export.
        dataset: Its images are all explained first, which is slow.
        num_samples: How many copies with hidden regions are predicted.
        batch_size: How many copies are predicted at once.
        save_dir: Where to write `<stem>_normlime_s<num_samples>.png`.
        normlime_weights_file: A JSON file below `save_dir` that keeps the work on `dataset` for
            later calls.
        category_id: The class to explain. By default the best.

    Example:
        >>> model = pdx.load_model("output/best_model")
        >>> val = pdx.datasets.load("my_photos", "val")
        >>> explanation = pdx.interpret.normlime(val.image(0), model, val, num_samples=10)
    """
    subject = Subject(img_file, model, category_id)
    path = None if normlime_weights_file is None else Path(save_dir, normlime_weights_file)
    if path and path.exists():
        stored = read_json(path)
    else:
        check_dataset(dataset, model.card, "dataset")
        assert dataset is not None
        stored = _global_weights(model, dataset, num_samples, batch_size)
        if path:
            atomic.write_file(path, json.dumps(stored).encode())
    regions = superpixels(subject.image)
    features = _region_features(subject.image, regions)
    try:
        centres = np.array(stored["centres"], float).reshape(-1, features.shape[1])
        weights = np.array(stored["weights"], float).reshape(model.card.num_classes, len(centres))
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"{path} holds no NormLIME weights of this model. Name a new file."
        ) from error
    if not weights[subject.category_id].any():
        raise DataError(
            f"No image of the dataset is taken for class {subject.category_id}. Add some."
        )
    cluster_ids = np.linalg.norm(features[:, None] - centres, axis=2).argmin(axis=1)
    own = region_weights(subject, regions, num_samples, batch_size)
    heat = (own * weights[subject.category_id, cluster_ids])[regions]
    return subject.explained(heat, save_dir, f"normlime_s{num_samples}")
