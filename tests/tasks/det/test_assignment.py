"""Which box a cell learns where boxes overlap, which they never do in the generated scenes."""

import numpy as np
import pytest

from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.det.assignment import (
    Grid,
    match_adaptively,
    match_aligned,
    match_by_cost,
    match_centres,
)

GRID = Grid((64, 64), (8,))
NESTED = np.array([[4, 4, 52, 52], [16, 16, 40, 40]], np.float32)
MIDDLE = 3 * 8 + 3  # the cell at the centre of both boxes
ORDERS = pytest.mark.parametrize("order", [[0, 1], [1, 0]])


def box_of(matches, boxes, slot):
    assert len(set(matches["slots"])) == len(matches["slots"])
    (number,) = matches["objects"][matches["slots"] == slot]
    return boxes[number].tolist()


@ORDERS
@pytest.mark.parametrize("predicted", NESTED.tolist())
def test_aligned_gives_a_contested_cell_the_box_that_it_predicts_best(predicted, order):
    guesses, boxes = np.tile(GRID.points, 2) + np.array([-2, -2, 2, 2]), NESTED[order]
    guesses[MIDDLE] = predicted
    matches = match_aligned(boxes, GRID, guesses, np.ones((2, len(guesses))))
    assert box_of(matches, boxes, MIDDLE) == predicted


def test_aligned_takes_the_best_cells_and_the_best_one_learns_its_iou():
    box = NESTED[:1]
    guesses = box + np.random.default_rng(0).uniform(-6, 6, (len(GRID.points), 4))
    matches = match_aligned(box, GRID, guesses, np.ones((1, len(guesses))), 3)
    slots, targets = matches["slots"], matches["quality"]
    is_inside = ((GRID.points > 4) & (GRID.points < 52)).all(axis=1)
    overlaps = np.where(is_inside, box_ops.iou(guesses, box), 0)
    assert slots[np.argsort(-targets)].tolist() == np.argsort(-overlaps)[:3].tolist()
    assert targets.max() == pytest.approx(overlaps.max())


@ORDERS
def test_centres_give_a_contested_cell_the_smaller_box(order):
    boxes = NESTED[order]
    assert box_of(match_centres(boxes, GRID)._asdict(), boxes, MIDDLE) == NESTED[1].tolist()


@ORDERS
def test_atss_gives_a_contested_cell_the_box_that_fits_its_anchor(order):
    """An anchor's side is five cells, or 40 pixels."""
    boxes = NESTED[order]
    assert box_of(match_adaptively(boxes, GRID)._asdict(), boxes, MIDDLE) == NESTED[0].tolist()


def by_cost(boxes, predicted):
    cells = len(GRID.points)
    predicted = np.broadcast_to(np.float32(predicted), (cells, 4))
    scores = np.full((len(boxes), cells), 0.5)
    return match_by_cost(np.float32(boxes), GRID, predicted, scores, np.zeros(cells))._asdict()


@ORDERS
@pytest.mark.parametrize("predicted", NESTED.tolist())
def test_simota_gives_a_contested_cell_the_box_that_costs_it_least(predicted, order):
    everywhere = np.tile(np.float32([60, 60, 64, 64]), (64, 1))
    everywhere[MIDDLE] = predicted
    assert box_of(by_cost(NESTED[order], everywhere), NESTED[order], MIDDLE) == predicted


@pytest.mark.parametrize(("right", "count"), [(52, 10), (30, 5), (5, 1)])
def test_simota_takes_as_many_cells_as_the_ten_best_ious_sum_to(right, count):
    slots = by_cost(NESTED[:1], [4, 4, right, 52])["slots"]
    assert len(slots) == count and np.abs(GRID.points[slots] - 28).max() < 20


def test_simota_gives_a_box_between_the_cells_one_of_them_and_no_box_none():
    assert by_cost([[30, 30, 33, 33]], [0, 0, 9, 9])["objects"].tolist() == [0]
    assert by_cost(np.zeros((0, 4)), [0, 0, 9, 9])["slots"].tolist() == []
