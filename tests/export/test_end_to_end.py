"""The steps around a network give the same inside a graph as in Python."""

import json
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from det_support import lively

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.errors import ExportError, ModelError, UsageError
from paddlekit.export import end_to_end
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.probes import texture
from paddlekit.preprocessing import shared
from paddlekit.preprocessing.foreign import ExactCrop, ExactPad, ExactResize
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.stored.card import ModelCard
from paddlekit.structures.sample import Sample
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.ins.decoder import MaskedRegions
from paddlekit.tasks.ins.dynamic_masks import DynamicMasks
from paddlekit.tasks.seg.decoder import Segmentation

D, S = pdx.det.transforms, pdx.seg.transforms
RNG = np.random.default_rng(0)


def session_around(decoder, outputs=None):
    """Its network gives those `outputs`, or else its own input."""
    make, constants = onnx.helper, outputs or []
    names = [f"out{n}" for n in range(len(constants) or 1)]
    nodes = [
        make.make_node("Identity", [f"c{n}" if outputs else "x"], [name])
        for n, name in enumerate(names)
    ]
    ends = ([make.make_tensor_value_info(n, 1, None) for n in part] for part in (["x"], names))
    tensors = [
        onnx.numpy_helper.from_array(np.float32(a)[None], f"c{n}") for n, a in enumerate(constants)
    ]
    graph = make.make_graph(nodes, "network", *ends, tensors)
    network = make.make_model(graph, opset_imports=[make.make_opsetid("", 17)], ir_version=8)
    model = end_to_end._assembled(network, decoder, shows_inside=True)
    return onnxruntime.InferenceSession(model.SerializeToString())


def built(kind, steps, classes=3, **fields):
    chain = kind.transforms.compose(steps)
    entries = kind.transforms.describe(chain)
    return kind(
        ModelCard("M", kind.model_type, classes, transforms=entries, to_rgb=chain.to_rgb, **fields)
    ), chain


GREEDY = Suppression("greedy", 0.05, 30, 20, 0.5).to_dict()


@pytest.mark.parametrize(
    "steps",
    [
        *(
            [D.Resize([64, 48], name)]
            for name in ("LINEAR", "CUBIC", "AREA", "LANCZOS4", "NEAREST")
        ),
        [D.Normalize(), D.ResizeByShort(50, 70), D.Padding(32)],
        [D.Resize([64, 48], keep_ratio=True), D.Normalize(), D.Padding(target_size=[64, 48])],
        [D.SmoothResize(40, 60), D.ResizeByLong(77)],
        [D.SmoothResize([31, 90], interp="CUBIC")],
        [
            S.ResizeByShort(41),
            S.Clip([9, 20, 30], [200, 210, 220]),
            S.Padding(70, [1, 2, 3]),
            S.Normalize(),
        ],
    ],
    ids=lambda steps: repr(steps)[:50],
)
def test_transforms_at_any_size(steps):
    is_seg = isinstance(steps[0], S.SegTransform)
    own, chain = built(Segmentation if is_seg else Detection, steps, postprocess=GREEDY)
    session = session_around(own, None if is_seg else [np.ones((2, 4)), np.ones((2, 3))])
    for width, height in [(131, 97), (23, 37), (53, 211), (307, 29), (1, 1), (64, 48)]:
        photo = texture(RNG, width, height, 3).astype(np.uint8)
        batch = session.run(None, {"image": photo})[
            len(graph_for(own).end_to_end_decoder().output_names)
        ]
        wanted = chain.load(photo[..., ::-1], RNG).image
        assert batch[0].transpose(1, 2, 0).shape == wanted.shape
        leeway = 1.01 if "Smooth" in repr(steps) else 1e-3 * np.abs(wanted).max()
        is_off = np.abs(batch[0].transpose(1, 2, 0) - wanted) > leeway
        is_rounded = is_seg or re.search("NEAREST|Smooth", repr(steps))
        assert is_off.mean() <= (0.05 if is_rounded else 0), (width, height)


def both_results(own, chain, outputs):
    photo, final = np.zeros((97, 131, 3), np.uint8), graph_for(own).end_to_end_decoder()
    found = session_around(own, outputs).run(final.output_names, {"image": photo})
    outputs = [np.float32(output) for output in outputs]
    expected = own.select(own.result(outputs, chain.load(photo, RNG)), 1, "model")
    return expected, final.result(found, Sample.of(photo))


def random_boxes(count):
    corners = RNG.uniform(-10, 80, (count, 2))
    return np.hstack([corners, corners + RNG.uniform(8, 40, (count, 2))])


@pytest.mark.parametrize("method", ["greedy", "matrix", "soft", "ciou", "none"])
@pytest.mark.parametrize("brightness", [0, 0.06, 1])
def test_suppression_and_thresholds(method, brightness):
    settings = {**GREEDY, "method": method, "sigma": 0.5}
    steps = [D.ResizeByLong(80), D.Padding(32)]
    own, chain = built(Detection, steps, postprocess=settings, class_thresholds=[0, 0.8, 0.3])
    expected, found = both_results(own, chain, [random_boxes(90), RNG.random((90, 3)) * brightness])
    assert bool(len(found)) == bool(brightness) and found.boxes.shape == expected.boxes.shape
    assert found.class_ids.tolist() == expected.class_ids.tolist()
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-3)
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-4)


@pytest.mark.parametrize("kind", [MaskedRegions, DynamicMasks])
@pytest.mark.parametrize("brightness", [0, 1])
def test_masks(kind, brightness):
    def blobs(count, side):
        return texture(RNG, side, side, count).transpose(2, 0, 1) / 255

    settings = {**GREEDY, "grids": [4, 3], "least_areas": [2, 8]}
    steps = [D.ResizeByLong(80), D.Padding(target_size=96)]
    own, chain = built(kind, steps, 3 + kind.first_class, postprocess=settings, score_threshold=0.1)
    scores = RNG.random((25, 3)) * brightness
    outputs = [random_boxes(25), scores, blobs(25, 14)]
    if kind is DynamicMasks:
        outputs = [scores, RNG.normal(size=(25, 6)), (blobs(6, 24) - 0.5) * 9]
    expected, found = both_results(own, chain, outputs)
    assert (
        len(found) == len(expected) >= 5 * brightness
        and graph_for(own).result_mismatch(expected, found) is None
    )
    assert found.masks.shape == (len(found), 97, 131)
    assert (found.masks != expected.masks).sum() <= 0.01 * expected.masks.sum()


def test_a_step_that_cannot_go_in_is_named():
    for steps, words in (([D.RandomCrop()], "RandomCrop"), ([np.flipud], "flipud")):
        with pytest.raises(UsageError, match=words):
            end_to_end.check_possible(built(Detection, steps, postprocess=GREEDY)[0])


@pytest.mark.usefixtures("shallow_backbone")
def test_the_file_alone_is_a_model(scenes, monkeypatch, capsys):
    model, image = lively("FCOS", scenes), scenes / "JPEGImages/val_000.png"
    model.card.score_threshold = float(model(image, score_threshold=0).scores[4:6].mean())
    model.export_onnx_model("plain")
    assert main(["export", "plain", "--end-to-end", "--save-dir", "whole"]) == 0
    shutil.move("whole/model.onnx", "alone.onnx")
    onnx.checker.check_model("alone.onnx")

    session = onnxruntime.InferenceSession("alone.onnx")
    facts = session.get_modelmeta().custom_metadata_map
    assert facts["task"] == "det" and json.loads(facts["labels"]) == ["0", "1", "2"]
    assert [(i.name, i.type) for i in session.get_inputs()] == [("image", "tensor(uint8)")]
    photo = np.ascontiguousarray(model(image).image[..., ::-1])
    (boxes,) = session.run(["boxes"], {"image": photo})
    np.testing.assert_allclose(boxes, model(image).boxes, atol=0.05)
    for file in ("alone.onnx", "plain/model.onnx"):
        found = pdx.deploy.Predictor(file)(image, score_threshold=0)
        assert len(found) == len(model(image, score_threshold=0)) > len(boxes) == 5
    assert main(["predict", "alone.onnx", str(image), "--tile", "48"]) == 0
    assert main(["benchmark", "alone.onnx"]) == 0
    shutil.copyfile(image, "photo.onnx")
    with pytest.raises(ModelError, match="not a whole ONNX model"):
        pdx.load_model("photo.onnx")

    plain = pdx.load_model("plain")
    plain.export_onnx_model("half", half=True, end_to_end=True)
    assert len(onnx.load("half/model.onnx").SerializeToString()) < 0.6 * len(
        onnx.load("alone.onnx").SerializeToString()
    )
    assert pdx.load_model("half")(image).scores[0] == pytest.approx(found.scores[0], abs=0.02)

    with monkeypatch.context() as patch:
        patch.setattr(shared.Normalize, "into_graph", lambda self, picture: picture)
        with pytest.raises(ExportError, match="another input"):
            plain.export_onnx_model("wrong", end_to_end=True)
    monkeypatch.setattr(GraphPicture, "to_source", lambda self: self.whole([1.0, 1.0]))
    with pytest.raises(ExportError, match="other objects"):
        plain.export_onnx_model("wrong", end_to_end=True)


OUTPUTS = [np.ones((2, 4)), np.ones((2, 3))]


@pytest.mark.parametrize(
    "steps",
    [
        [ExactResize("stretch", [64, 48], "CUBIC")],
        [ExactResize("fit", [64, 48]), ExactPad([64, 48], fill=[1, 2, 3])],
        [ExactResize("short", [40, 70]), ExactPad(multiple=32, fill=[127.5])],
        [ExactResize("short", [40, 2**31 - 1]), ExactCrop([33, 20])],
        [ExactResize("long", [77, 77], "AREA")],
    ],
    ids=lambda steps: repr(steps)[:40],
)
def test_steps_in_8_bits_give_the_same_pixels_within_a_level(steps):
    decoder, chain = built(Detection, steps, postprocess=GREEDY)
    session, rng = session_around(decoder, OUTPUTS), np.random.default_rng(0)
    for width, height in [(131, 97), (23, 37), (53, 211)]:
        photo = texture(rng, width, height, 3).astype(np.uint8)
        batch = next(part for part in session.run(None, {"image": photo}) if part.ndim == 4)
        wanted = chain.load(photo[..., ::-1], rng).image
        np.testing.assert_allclose(batch[0].transpose(1, 2, 0), wanted, atol=1)


def test_padding_that_moves_the_image_is_refused():
    decoder, _ = built(Detection, [ExactPad([300, 300], place="centre")], postprocess=GREEDY)
    with pytest.raises(UsageError, match="ExactPad can't go into"):
        session_around(decoder, OUTPUTS)


@pytest.mark.parametrize(("rule", "filled"), [("stretch", 96), ("short", 32)])
def test_a_fixed_shape_stretches_only_for_a_model_that_learned_so(rule, filled):
    known = Detection.transforms
    entries = known.describe(known.compose([ExactResize(rule, [40, 80], "CUBIC")]))
    chain = known.build(known.resizing_to(entries, [64, 96]), True)
    image = chain.load(np.full((20, 40, 3), 9, np.uint8), np.random.default_rng(0)).image
    assert image.shape == (96, 64, 3) and np.count_nonzero(image[:, 0, 0]) == filled
