import pickle
from pathlib import Path

import numpy as np
import pytest
from support import Tiny, distance, drop_checksums, nn, paddle, weights

import paddlekit as pdx
from paddlekit.errors import ModelError
from paddlekit.io import pickles
from paddlekit.paddlex.checkpoints import from_paddlex
from paddlekit.weights.state import read_state, state_of

TABLE = "UnpackBigParamInfor@@"
FILE = Path("split.pdparams")


def save_split(state, path, most):
    """As Paddle does: the slices follow the whole tensors, and the table comes last."""
    content, table = {name: a for name, a in state.items() if a.size <= most}, {}
    for name in [name for name in state if name not in content]:
        parts = np.split(state[name].ravel(), range(most, state[name].size, most))
        slices = {f"{name}@@.{number}": part for number, part in enumerate(parts)}
        content.update(slices)
        table[name] = {"OriginShape": state[name].shape, "slices": list(slices)}
    Path(path).write_bytes(pickle.dumps({**content, TABLE: table}, protocol=2))


def test_split_tensors_load_from_a_file_and_a_folder():
    source, model = Tiny(3), Tiny(3)
    source.save_model("saved")
    save_split(weights(source), "saved/model.pdparams", 50)
    drop_checksums("saved")
    assert len(pickles.read(Path("saved/model.pdparams"))[TABLE]) == 2
    for name, array in paddle.load("saved/model.pdparams", return_numpy=True).items():
        np.testing.assert_array_equal(weights("saved")[name], array)
    model.net_initialize("saved/model.pdparams")
    assert distance(model, source) == distance(pdx.load_model("saved"), source) == 0


@pytest.mark.parametrize("is_split", [False, True])
def test_paddlex_checkpoints_are_matched_in_order_though_split_ones_moved(is_split):
    network = nn.Sequential(nn.Linear(2049, 2048), nn.Linear(2048, 2))
    state = state_of(network)
    theirs = {f"tensor_{number}": array for number, array in enumerate(state.values())}
    save_split(theirs, FILE, 2**22) if is_split else pickles.write(FILE, theirs)
    found = from_paddlex(read_state(FILE), Tiny(3).card, network, FILE)
    assert all(np.array_equal(found[name], state[name]) for name in state)


def entry(shape=(2, 3), slices=("a", "b")):
    return {"w": {"OriginShape": shape, "slices": slices}}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ([1], "not a table"),
        ({"w": 3}, "an entry"),
        ({"w": {}}, "no list of slices"),
        ({"a": entry()["w"]}, "also stored whole"),
        (entry(slices=[["a"]]), "no list of slices"),
        (entry(slices=["a", "lost"]), "lost is missing"),
        (entry(slices=["a", "a"]), "listed twice"),
        (entry(slices=["a", "whole"]), "not flat"),
        (entry(slices=["a", "integers"]), "differs in type"),
        *((entry(shape), "no usable shape") for shape in (None, (-2, -3), (2.0, 3), (1,) * 99)),
        *((entry(shape), "don't fit") for shape in ((2, 2), (10**30, 10**30))),
    ],
)
def test_a_damaged_table_is_refused(table, words):
    parts = {"a": np.ones(3), "b": np.ones(3), "whole": np.ones((1, 3)), "integers": np.arange(3)}
    pickles.write(FILE, {**parts, TABLE: table})
    with pytest.raises(ModelError, match=f"split.pdparams has a damaged table.*{words}"):
        read_state(FILE)


def test_a_small_file_does_not_become_a_large_tensor():
    parts = dict.fromkeys(map(str, range(100)), np.ones(1000))
    pickles.write(FILE, {**parts, TABLE: entry((100, 1000), list(parts))})
    with pytest.raises(ModelError, match="more data than the file holds"):
        read_state(FILE)


def test_a_table_runs_no_code():
    class Shape:
        def __reduce__(self):
            return open, ("made", "w")

    pickles.write(FILE, {TABLE: entry(Shape())})
    with pytest.raises(ModelError, match="not allowed"):
        read_state(FILE)
    assert not Path("made").exists()
