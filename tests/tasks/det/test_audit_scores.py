"""Which doubts about objects count as likely. The results are made from the labels."""

import numpy as np
import pytest
from labelling_support import NAMES, Colours

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.labels.annotations import Annotation, Object
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.inference.result import with_source
from paddlekit.io.imaging.images import DecodeOptions, write_image
from paddlekit.structures import rotated
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE
from paddlekit.structures.sample import Instances
from paddlekit.tasks.auditing import LIKELY

SIZE = 128, 128


def bar(shift=0):
    """A slanted bar. One that is shifted by 16 does not touch it, but shares most of its box."""
    return np.array([[10, 14], [14, 10], [104, 100], [100, 104]], float) + np.array([shift, 0])


def likely_suspects(task, images, folder):
    """Each image has labels as (class, corners), and guesses as (class, corners, score)."""
    write_image(file := folder / "image.png", np.zeros((*SIZE, 3), np.uint8))
    entries = []
    for labels, _ in images:
        objects = [
            Object(NAMES[n], tuple(rotated.extents(c)), segmentation=[c.ravel().tolist()])
            for n, c in labels
        ]
        entries.append((file, Annotation(SIZE, objects)))
    found = FolderData(ReadContext(), folder, "", LabelKind.OBJECTS, NAMES, {"train": entries})
    auditor, decoder = tasks.named(task).data.auditor(found), Colours("det").decoder
    for index, (_, guesses) in enumerate(images):
        classes, corners, scores = map(np.array, zip(*guesses, strict=True))
        masks = mask_array(Mask(RLE.of_polygons([c.ravel().tolist()], SIZE)) for c in corners)
        shapes = {"obb": {"corners": corners}, "ins": {"masks": masks}}.get(task, {})
        objects = Instances(rotated.extents(corners), classes, scores=scores, **shapes)
        result = with_source(decoder._result_of(objects, SIZE), file, DecodeOptions(3))
        auditor.judge(index, result, decoder)
    suspects = [suspect for suspect in auditor.suspects() if suspect.score >= LIKELY]
    assert all(auditor.picture(suspect).any() for suspect in suspects)
    return [(suspect.image_index, suspect.reason) for suspect in suspects]


def agreeing(count):
    scores = np.linspace(0.7, 0.99, count)
    return [([(n % 2, bar())], [(n % 2, bar(), score)]) for n, score in enumerate(scores)]


def test_a_confusion_that_the_model_often_makes_is_no_likely_fault(tmp_path):
    wrong_label = [(0, bar())], [(1, bar(), 0.9)]
    habit = [([(0, bar())], [(1, bar(), 0.6 + n / 100), (0, bar(), 0.3)]) for n in range(8)]
    found = likely_suspects("det", [wrong_label, *habit, *agreeing(40)], tmp_path)
    assert found == [(0, f"labelled {NAMES[0]}, but looks like {NAMES[1]}")]


def test_an_unlabelled_bar_beside_a_label_is_told_by_its_rotated_box(tmp_path):
    images = [([(0, bar())], [(0, bar(), 0.96), (0, bar(16), 0.95)]), *agreeing(30)]
    assert likely_suspects("obb", images, tmp_path) == [(0, f"shows {NAMES[0]}, which has no box")]
    assert not likely_suspects("det", images, tmp_path)


@pytest.mark.parametrize(("task", "count"), [("ins", 1), ("obb", 1), ("det", 0)])
def test_a_speck_in_the_box_of_a_slanted_label_is_no_part_of_it(task, count, tmp_path):
    speck = np.array([[80, 15], [95, 15], [95, 30], [80, 30]], float)
    images = [([(0, bar())], [(0, bar(), 0.96), (0, speck, 0.95)]), *agreeing(30)]
    assert len(likely_suspects(task, images, tmp_path)) == count
