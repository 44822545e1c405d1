"""PaddleX's functions that build, arrange and show the transforms for a type of model."""

import contextlib
from pathlib import Path

import numpy as np

from paddlekit import tasks
from paddlekit.data.loading.dataset import Dataset
from paddlekit.io import atomic
from paddlekit.io.atomic import PathLike
from paddlekit.preprocessing.base import Arrange, Chain, global_rng, step_name
from paddlekit.preprocessing.transform_set import Entries
from paddlekit.runtime import checks, logging, stack
from paddlekit.viz.samples import draw_sample


def build_transforms(model_type: str, transforms_info: Entries, to_rgb: bool = True) -> Chain:
    """Build a `Compose` from the `Transforms` entries of a model.yml.

    Args:
        model_type: 'classifier', 'detector' or 'segmenter'.
        transforms_info: A list of {name: arguments}.
        to_rgb: Whether images are turned from BGR to RGB first.

    Example:
        >>> entries = [{"CenterCrop": {"crop_size": 32}}]
        >>> steps = pdx.transforms.build_transforms("classifier", entries)
    """
    return tasks.of_model_type(model_type).transforms.build(transforms_info, to_rgb)


def arrange_transforms(
    model_type: str, class_name: str, transforms: Chain, mode: str = "train", input_channel: int = 3
) -> None:
    """End `transforms`, in place, with the Arrange step for this type of model and mode.

    Args:
        model_type: 'classifier', 'detector' or 'segmenter'.
        class_name: The model's class, such as 'YOLOv3'.
        transforms: A `Compose`.
        mode: 'train', 'eval' or 'test'.
        input_channel: The bands in an image.

    Example:
        >>> steps = pdx.cls.transforms.Compose([pdx.cls.transforms.Normalize()])
        >>> pdx.transforms.arrange_transforms("classifier", "ResNet18", steps, "test")
    """
    tasks.of_model_type(model_type).transforms.arrange(class_name, transforms, mode, input_channel)


def visualize(dataset: Dataset, img_count: int = 3, save_dir: PathLike = "vdl_output") -> None:
    """Log images with their labels for VisualDL, as they are after each transform.

    Args:
        dataset: A dataset with its transforms.
        img_count: How many images.
        save_dir: The log goes to its folder `image_transforms`.

    Example:
        >>> pdx.transforms.visualize(pdx.datasets.load("my_photos"), img_count=1)
    """
    stack.require("visualdl")
    from visualdl import LogWriter

    folder, rng = Path(save_dir, "image_transforms"), global_rng()
    atomic.check_folder_path(folder)
    steps = [step for step in dataset.transforms.transforms if not isinstance(step, Arrange)]
    indices = dataset.order(rng)[: checks.whole_number("img_count", img_count)]
    with contextlib.closing(LogWriter(str(folder))) as writer:
        for number, index in enumerate(indices):
            seed, chain = int(rng.integers(2**31)), dataset.transforms.copy()
            for count, name in enumerate(["source", *map(step_name, steps)]):
                chain.transforms = steps[:count]  # one seed, so that earlier steps draw alike
                sample = dataset.load(index, chain, np.random.default_rng(seed), 1)
                picture = draw_sample(sample, dataset.labels, chain.to_rgb)
                writer.add_image(f"{count}. {name}", picture[..., ::-1], number)
    logging.info(f"Wrote {folder}. Show it with: visualdl --logdir {folder} --disable-telemetry")
