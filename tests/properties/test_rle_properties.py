"""Run-length masks say the same as the pixels that they stand for."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from property_support import examples, masks

from paddlekit.structures.rle import RLE, Patch


def encoded(mask):
    return RLE.of_patch(Patch(0, 0, mask), mask.shape[::-1])


def decoded(rle):
    return rle.patch().dense(rle.size)


@examples(100)
@given(masks(), st.lists(st.integers(0, 3), min_size=4, max_size=4))
def test_a_patch_anywhere_in_its_image_comes_back(pixels, margins):
    left, top, right, bottom = margins
    whole = np.pad(pixels, ((top, bottom), (left, right)))
    rle = RLE.of_patch(Patch(left, top, pixels), whole.shape[::-1])
    np.testing.assert_array_equal(decoded(rle), whole)
    # COCO's runs go down the columns and start with zeros. Only the first may be empty.
    values = np.arange(len(rle.lengths)) % 2
    np.testing.assert_array_equal(np.repeat(values, rle.lengths), whole.T.ravel())
    assert rle.area == pixels.sum() and rle.lengths[1:].all()


@examples(100)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 40) | st.integers(1, 10**6), min_size=1))
def test_both_of_cocos_forms_come_back(first, others):
    lengths = [first, *others]
    rle = RLE.of_coco({"size": [sum(lengths), 1], "counts": lengths})
    again = RLE.of_coco(rle.to_coco())
    assert again.size == (1, sum(lengths)) and again.lengths.tolist() == lengths


@examples(50)
@given(st.lists(masks((5, 7)), max_size=4))
def test_a_union_has_the_pixels_of_its_parts(parts):
    union = RLE.union([encoded(part) for part in parts], (7, 5))
    np.testing.assert_array_equal(decoded(union), np.any([np.zeros((5, 7)), *parts], axis=0))


@examples(100)
@given(masks(), st.data())
def test_damaged_text_is_refused_or_still_fills_its_image(mask, data):
    coco = encoded(mask).to_coco()
    text, place = coco["counts"], data.draw(st.integers(0, len(coco["counts"]) - 1))
    text = (
        text[:place]
        + data.draw(st.text(st.characters(codec="ascii"), max_size=2))
        + text[place + 1 :]
    )
    try:
        rle = RLE.of_coco({**coco, "counts": text})
    except ValueError:
        return
    assert rle.lengths.sum() == mask.size and decoded(rle).sum() == rle.area
