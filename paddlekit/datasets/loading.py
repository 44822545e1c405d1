"""`datasets.load`: any dataset folder, as `paddlekit train` reads it."""

from paddlekit.datasets.base import Dataset
from paddlekit.datasets.layouts import model_type_of, read_folder
from paddlekit.errors import DataError
from paddlekit.transforms import classification, detection, segmentation
from paddlekit.transforms.base import Chain
from paddlekit.utils import checks
from paddlekit.utils.atomic import PathLike

_STEPS = {"classifier": classification, "detector": detection, "segmenter": segmentation}


def plain_transforms(model_type: str) -> Chain:
    steps = _STEPS[model_type]
    return steps.Compose([steps.Normalize()])


def load(
    data: PathLike,
    split: str | None = None,
    transforms: Chain | None = None,
    *,
    task: str | None = None,
    format: str | None = None,
    seed: int = 0,
    shuffle: bool = False,
) -> Dataset:
    """One split of a folder in any format: 'train', 'val', 'test' or 'all'.

    Where there is no val split, 'train' and 'val' are those that training draws with `seed`. None
    is the train split as it stands, or all images. `transforms` only normalise by default.
    """
    found = read_folder(data, model_type_of(task), format)
    if split is None:
        split = "train" if "train" in found.splits else "all"
    elif checks.one_of("split", split, ("train", "val", "test", "all")) != "all":
        found = found.with_val_split(seed)
    if split != "all" and split not in found.splits:
        raise DataError(f"{found.root} has no {split} split, only {' and '.join(found.splits)}.")
    chain = plain_transforms(found.model_type) if transforms is None else transforms
    return found.dataset(found.splits.get(split, found.entries), chain, shuffle, split)
