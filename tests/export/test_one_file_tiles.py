"""One ONNX file cuts a large photo into windows, and joins them, as the Python pipeline does.

The photos' pixels hold their own coordinates, from which a stand-in network reads what it is shown.
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from counts_support import decoder

from paddlekit.export import end_to_end
from paddlekit.export.tiles import with_tile
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.pipeline import Pipeline, Query
from paddlekit.inference.scales import training_record
from paddlekit.onnx_builder import Graph, Value
from paddlekit.structures.sample import Sample
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.ins import graph_masks
from paddlekit.tasks.ins.decoder import MaskedRegions
from paddlekit.tasks.obb.decoder import RotatedDetection
from paddlekit.tasks.seg.decoder import Segmentation

SIDE = 64
KINDS = [Detection, MaskedRegions, RotatedDetection]
WINDOWS = {"tile": SIDE, "tile_overlap": 20}
LEARNED = training_record([(SIDE, 48)])


def photo_of(width, height):
    x, y = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    return np.float32(np.dstack([x, y, x * 0]))


def network_of(write):
    graph, make = Graph(), onnx.helper
    outputs = [own.unsqueeze(0) for own in write(Value(graph, "x", np.float32).take(0))]
    ends = (
        [make.make_tensor_value_info(name, 1, None) for name in names]
        for names in (["x"], [own.name for own in outputs])
    )
    constants = [onnx.numpy_helper.from_array(a, name) for name, a in graph.constants.items()]
    inner = make.make_graph(graph.nodes, "stand-in", *ends, constants)
    model = make.make_model(inner, opset_imports=[make.make_opsetid("", 17)], ir_version=8)
    return onnx.compose.add_prefix(model, "network/")


def finder(kind, seed, count, reach, sides=(6, 30), liked=14):
    """Sees what is visible of each box, a little otherwise in each window, best at one size."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, reach, (count, 2))
    boxes = np.hstack([corners, corners + np.exp(rng.uniform(*np.log(sides), (count, 2)))])
    chances = rng.uniform(0.3, 1, (count, 2)) * (rng.random((count, 2)) < 0.6)

    def write(planes):
        graph, constant = planes.graph, planes.graph.constant
        first, second = (planes.slice(0, 2).take(n, 1).take(n, 1) for n in (3, 5))
        step = (second - first).maximum(0.01) / 2
        origin = (first - step * 3.5).op("Round")
        noise = (constant(rng.normal(size=(count, 6, 2))) @ origin + rng.normal(size=6)).op("Sin")
        seen = (constant(boxes) - origin.take([0, 1, 0, 1])) / step.take([0, 1, 0, 1])
        full = (seen.slice(2, 4, 1) - seen.slice(0, 2, 1)).max(1).unsqueeze(1)
        frame = planes.op("Shape").take([2, 1, 2, 1]).cast(np.float32)
        seen = (seen + noise.slice(0, 4, 1) * 0.6).maximum(0).minimum(frame)
        low, size = seen.slice(0, 2, 1), seen.slice(2, 4, 1) - seen.slice(0, 2, 1)
        misfit = (full / liked).op("Log")
        scores = (misfit * misfit * -0.5).op("Exp") * (noise.slice(4, 6, 1) * 0.1 + 0.9) * chances
        scores = (size.min(1) > 2).unsqueeze(1).where(scores, 0)
        if kind is RotatedDetection:
            turns = rng.uniform(-0.5, 0.5, count)
            vectors = np.stack([np.cos(turns), np.sin(turns)], 1)
            return [graph.concat(low + size / 2, size, vectors, axis=1), scores]
        if kind is MaskedRegions:
            return [seen, scores, step.take(0) * 0 + rng.uniform(0.3, 1, (count, 4, 4))]
        return [seen, scores]

    return network_of(write)


class Both:
    """A model as one file in ONNX Runtime, and in the Python pipeline."""

    def __init__(self, kind, network, classes=2, **fields):
        self.own = decoder(kind, SIDE, classes, pixel_type="float32", **fields)
        self.file = self.session(end_to_end._assembled(network, self.own))
        plain = self.session(network)

        def run(images):
            rows = [plain.run(None, {"network/x": image[None]}) for image in images]
            return [np.concatenate(parts) for parts in zip(*rows, strict=True)]

        self.pipeline = Pipeline(self.own, run)

    @staticmethod
    def session(model):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(model.SerializeToString(), options)

    def in_python(self, size, **asked):
        return next(self.pipeline.results([photo_of(*size)[..., ::-1]], Query(**asked)))

    def in_file(self, size):
        photo, final = photo_of(*size), graph_for(self.own).end_to_end_decoder()
        return final.result(self.file.run(None, {"image": photo}), Sample.of(photo))

    def same_objects(self, size):
        expected, found = self.in_python(size), self.in_file(size)
        assert found.class_ids.tolist() == expected.class_ids.tolist()
        np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-3)
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)
        for field in self.own.fields if len(found) else ():
            pair = (own.fields[field.name] for own in (expected, found))
            assert field.is_close(*pair, 0.05), field.name
        return found


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("overview", [False, True])
def test_a_model_with_windows_gives_the_same_objects_from_one_file(kind, overview):
    network = finder(kind, overview, 170, 260, (6, 70 if overview else 30))
    recipe = {**WINDOWS, "tile_overview": overview}
    both = Both(kind, network, recipe=recipe, class_thresholds=[0.3, 0.45])
    assert len(both.same_objects((256, 200))) > 40
    for size in [(64, 64), (65, 64), (50, 40), (30, 256), (128, 32), (9, 9)]:
        both.same_objects(size)


@pytest.mark.parametrize("kind", KINDS)
def test_an_ordinary_model_chooses_the_scale_of_a_large_photo_as_python_does(kind):
    both = Both(
        kind, finder(kind, 0, 150, 320, (6, 50)), training_data=LEARNED, score_threshold=0.4
    )
    scene = 320, 240
    assert len(both.same_objects(scene)) > 2 * len(both.in_python(scene, tile=None))
    for size in [(64, 48), (80, 60), (128, 96), (96, 320), (512, 96), (9, 9)]:
        both.same_objects(size)


@pytest.mark.parametrize("kind", KINDS)
def test_tiles_given_to_an_export_are_those_of_predict(kind):
    network, fields = finder(kind, 1, 120, 260, (6, 90)), {"score_threshold": 0.3}
    ordinary = decoder(kind, SIDE, 2, training_data=LEARNED)
    both = Both(kind, network, recipe=with_tile(ordinary, 80).recipe, **fields)
    expected = both.in_python((256, 200), tile=80)
    assert len(both.same_objects((256, 200))) == len(expected) > 20
    for size in [(80, 80), (40, 30), (128, 32)]:
        both.same_objects(size)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fields", [{"recipe": WINDOWS}, {"training_data": LEARNED}])
def test_an_empty_photo_gives_no_rows_and_the_runtime_prints_nothing(kind, fields, capfd):
    both = Both(kind, finder(kind, 0, 3, 10**6), score_threshold=0.4, **fields)
    assert len(both.in_file((200, 150))) == len(both.in_file((64, 48))) == 0
    assert not capfd.readouterr().err


def test_masks_come_as_runs_and_as_planes_while_those_are_small(monkeypatch):
    def outputs(size, **fields):
        both = Both(MaskedRegions, finder(MaskedRegions, 0, 90, 200, (6, 50)), **fields)
        names = [output.name for output in both.file.get_outputs()]
        assert names == list(graph_for(both.own).end_to_end_names())
        return dict(zip(names, both.file.run(None, {"image": photo_of(*size)}), strict=True))

    found = outputs((200, 150), training_data=LEARNED)
    drawn = np.zeros((len(found["boxes"]), 150, 200), np.uint8)
    for row, y, first, end in found["mask_runs"]:
        drawn[row, y, first:end] += 1
    assert len(drawn) > 10 and drawn.max() == 1 and np.array_equal(drawn, found["masks"])
    assert "masks" not in outputs((200, 150), recipe=WINDOWS)
    monkeypatch.setattr(graph_masks, "_MOST_PLANE_BYTES", drawn.size - 1)
    assert outputs((200, 150), training_data=LEARNED)["masks"].shape == (len(drawn), 0, 0)


def test_a_camera_with_more_pixels_is_taken_whole():
    network = finder(Detection, 0, 12, 200, (60, 80))
    both = Both(Detection, network, training_data=LEARNED, score_threshold=0.2)
    found, whole = both.same_objects((320, 240)), both.in_python((320, 240), tile=None)
    assert len(found) == len(whole) > 4


def stripes(planes):
    """Three classes that depend on the place, and slightly on the window."""
    x, y = planes.take(0), planes.take(1)
    shift = (x.take(0).take(0) + y.take(0).take(0) * 3).op("Sin")
    waves = (
        (x * a + y * b + shift).op("Sin").unsqueeze(0) for a, b in [(0.3, 0), (0, 0.2), (0.1, 0.1)]
    )
    step = x.take(0).take(3) - x.take(0).take(2)
    return [(planes.graph.concat(*waves) * 8 / (step * step).maximum(1)).op("Softmax", axis=0)]


@pytest.mark.parametrize(
    "fields", [{"recipe": {"tile": 64}}, {"recipe": {"tile": 100}}, {"training_data": LEARNED}]
)
def test_a_segmenter_gives_the_same_map_from_one_file(fields):
    both = Both(Segmentation, network_of(stripes), 3, **fields)
    for size in [(320, 240), (64, 48), (97, 131), (512, 96), (40, 300), (9, 9)]:
        expected, found = both.in_python(size).label_map, both.in_file(size).label_map
        assert found.shape == size[::-1] and np.mean(found != expected) < 0.002, size
    whole = both.in_python((320, 240), tile=None).label_map
    assert np.mean(both.in_file((320, 240)).label_map != whole) > 0.1
