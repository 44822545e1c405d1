from pathlib import Path

import numpy as np
import pytest
from damage_support import drop_checksums
from support import distance, weights

import paddlekit as pdx
from paddlekit.errors import ModelError
from paddlekit.io import pickles

SPARE = {"unused.conv.weight": np.full(3, np.nan), "backbone.top.weight": np.ones(3)}


def place(model, name, state):
    """Put a file where that of the record is looked for."""
    path = model.published_weights(name).manual_path
    path.parent.mkdir(parents=True, exist_ok=True)
    pickles.write(path, state)
    return path


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch):
    monkeypatch.setattr(pdx, "pretrain_dir", "cache")


@pytest.fixture(scope="module")
def source():
    return pdx.cls.MobileNetV3_small_ssld(3)


def test_only_a_published_file_may_have_parts_to_spare(source, capsys):
    model = pdx.cls.MobileNetV3_small_ssld(3)
    path = place(model, "IMAGENET", {**weights(source), **SPARE})
    source.save_model("saved")
    drop_checksums("saved")
    Path("saved/model.pdparams").write_bytes(path.read_bytes())
    for own in (path, "saved"):
        with pytest.raises(ModelError, match="has no place"):
            model.net_initialize(own)
    with pytest.raises(ModelError, match="has no place"):
        pdx.load_model("saved")
    model.net_initialize("IMAGENET")
    assert distance(model, source) == 0
    assert "2 tensors that this network has no place for" in capsys.readouterr().err

    for other in (
        pdx.cls.MobileNetV3_small_ssld(5),
        pdx.seg.PPLiteSeg(2, "MobileNetV3_small_ssld"),
    ):
        other.net_initialize("IMAGENET")
        assert "has no place for" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("added", "removed", "words"),
    [
        ("backbone.stages.1.9.project.conv.weight", None, "has no place"),  # a deeper network
        ("backbone.stem.conv.offsets.weight", None, "has no place"),  # a deformable one
        ("backbone.stem.conv.bias", None, "has no place"),
        ("unused.weight", "backbone.stem.conv.weight", "is missing"),
        ("classifier.weight", "head.weight", "has no place"),
    ],
)
def test_another_network_in_a_published_files_place_is_refused(added, removed, words, source):
    state = {name: array for name, array in weights(source).items() if name != removed}
    place(source, "IMAGENET", {**state, added: np.ones(3)})
    with pytest.raises(ModelError, match=words):
        source.net_initialize("IMAGENET")


def test_an_old_pp_liteseg_file_loads_by_name_and_by_path(capsys):
    source, model = pdx.seg.PPLiteSeg(3), pdx.seg.PPLiteSeg(3)
    # One of PaddleSeg's own names marks the file as its.
    state = {n.replace("merge.", "ppseg_head.cm.conv_out."): a for n, a in weights(source).items()}
    old = ("conv_last.conv.weight", "x2.0.0.conv.weight", "x32.0.1.conv_list.3.bn._mean")
    state.update({f"backbone.{name}": np.ones(3) for name in old})
    for given in ("CITYSCAPES", place(model, "CITYSCAPES", state)):
        model.net_initialize(given)
        assert "3 tensors that PaddleSeg's STDC no longer has" in capsys.readouterr().err
        assert (weights(model)["merge.conv.weight"] == weights(source)["merge.conv.weight"]).all()
    with pytest.raises(ModelError, match="has no place"):
        model.net_initialize(place(model, "CITYSCAPES", {**state, **SPARE}))
