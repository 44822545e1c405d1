"""Settings for Hypothesis, and the strategies that several properties share."""

import contextlib
import os
import tempfile

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from paddlekit.structures import rotated


def examples(count):
    """The same `count` examples in every run. `PROPERTY_EFFORT=20` tries 20 times as many."""
    return settings(
        max_examples=count * int(os.environ.get("PROPERTY_EFFORT", "1")),
        derandomize=True,
        database=None,
        deadline=None,
        # The first depends on the machine's load. The second is about the working folder, which a
        # property that writes files replaces for each example.
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )


@contextlib.contextmanager
def in_a_new_folder():
    outer = os.getcwd()  # noqa: PTH109
    os.chdir(tempfile.mkdtemp(dir=outer))
    try:
        yield
    finally:
        os.chdir(outer)


def masks(shape=None):
    sides = st.integers(1, 12)
    return arrays(np.uint8, shape or st.tuples(sides, sides), elements=st.integers(0, 1))


@st.composite
def boxes(draw, size=(100, 100), least=1):
    """A box on whole pixels, within an image of that size."""
    left, top = (draw(st.integers(0, side - least)) for side in size)
    right = draw(st.integers(left + least, size[0]))
    return left, top, right, draw(st.integers(top + least, size[1]))


@st.composite
def rotated_boxes(draw, centres=(-30, 30), sides=(2, 40)):
    """The [4, 2] corners of a rectangle. Right angles are common, as their edges may coincide."""
    centre = [draw(st.integers(*centres)) for _ in "xy"]
    lengths = [draw(st.integers(*sides)) for _ in "wh"]
    degrees = draw(st.sampled_from([0, 45, 90]) | st.floats(-180, 180))
    axes = rotated.half_axes(np.array([lengths], float), np.radians([degrees]))
    return rotated.from_axes(np.array([centre], float), *axes)[0]
