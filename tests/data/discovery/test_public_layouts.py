import re
from pathlib import Path

import pytest
from discovery_support import read
from public_layouts import LAYOUTS

from paddlekit import tasks
from paddlekit.errors import DataError

# Their labels are in forms that are not read, or leave a choice that only their owner can make.
REFUSED = {
    *("drive", "tiny_imagenet", "dogs_vs_cats", "ham10000", "kitti_objects", "wider_face"),
    *("data_science_bowl", "mot17", "shanghaitech_crowds"),
}


@pytest.mark.parametrize("name", sorted(LAYOUTS.keys() - REFUSED))
def test_it_reads_right(name):
    right = LAYOUTS[name](Path("data"))
    got = read(kind=right.ask and tasks.named(right.ask).data.kind)
    assert (tasks.of_data(got.found).name, got.sizes) == (right.task, right.splits)
    assert right.labels in (None, got.found.labels)
    assert (right.named or "") in got.said


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_it_is_refused_for_the_true_reason(name):
    right = LAYOUTS[name](Path("data"))
    with pytest.raises(DataError, match=re.compile(right.cause)):
        read()


def test_boxes_go_with_the_photo_and_not_with_its_trimap():
    LAYOUTS["oxford_pets"](Path("data"))
    assert {image.parent.name for image, _ in read().found.entries} == {"images"}
