"""`datasets.load`: any dataset folder, as `paddlekit train` reads it."""

from typing import get_args

from paddlekit.data.context import ReadContext
from paddlekit.data.loading.dataset import Dataset
from paddlekit.data.splits.choosing import with_sound_splits, with_val
from paddlekit.data.splits.drafts import with_drafts_marked
from paddlekit.data.splits.origin import Origin
from paddlekit.errors import DataError
from paddlekit.preprocessing.base import Chain
from paddlekit.runtime import checks
from paddlekit.runtime.names import FormatName, PathLike, SplitName
from paddlekit.tasks import TaskName
from paddlekit.tasks.reading import read_for_task


def load(
    data: PathLike,
    split: SplitName | None = None,
    transforms: Chain | None = None,
    *,
    task: TaskName | None = None,
    format: FormatName | None = None,
    encoding: str | None = None,
    seed: int = 0,
    shuffle: bool | None = None,
    pairs: bool | None = None,
) -> Dataset:
    """One split of a folder in any format, as a dataset for a model's `train` or `evaluate`.

    Args:
        data: A folder of labelled images, in any format that docs/formats.md lists.
        split: 'train', 'val', 'test' or 'all'. Where there is no val split, 'train' and 'val' are
            those that training draws. None is the train split as it stands, or all images.
        transforms: By default those of the model that it is given to. Until then it only
            normalises.
        task: Such as 'cls', 'det' or 'seg'. By default, what the labels are for.
        format: Such as 'voc' or 'yolo', for a folder that can be read in two ways.
        encoding: Of its text files, such as 'gbk'. By default it is guessed.
        seed: Decides which images are held out for val.
        shuffle: Whether each pass has another order. By default it has if `split` is 'train'.
        pairs: True reads the images as pairs, and False singly. By default their names decide.

    Example:
        >>> pdx.datasets.load("my_photos", "train").labels
        ['circle', 'cross', 'triangle']
    """
    spec, whole = read_for_task(data, task, format, context=ReadContext(encoding, pairs=pairs))
    found, shuffle = whole, split == "train" if shuffle is None else shuffle
    if split is None:
        split = "train" if "train" in found.splits else "all"
    elif checks.one_of("split", split, get_args(SplitName)) in ("train", "val"):
        whole = with_sound_splits(whole)
        found = with_val(whole, seed) if split == "val" else whole.with_val_split(seed)
        split = found.scored_split if split == "val" else split  # type: ignore[assignment]
    elif split == "test":
        whole = with_drafts_marked(whole)
        found = whole = whole.without(whole.drafts, [split])
    if split != "all" and split not in found.splits:
        raise DataError(f"{found.root} has no {split} split, only {' and '.join(found.splits)}.")
    chain = spec.transforms.plain() if transforms is None else transforms
    entries = found.splits.get(split, found.entries)
    dataset = spec.data.dataset(found, entries, chain, split=split, shuffle=shuffle)
    dataset.origin = Origin(
        found=whole,
        split=split,
        seed=None if found is whole else seed,
        build=spec.data.dataset,
        stand_in_steps=list(chain.transforms) if transforms is None else None,
        file_list=list(dataset.file_list),
    )
    return dataset
