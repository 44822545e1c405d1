"""Rotated boxes: their geometry, transforms, loss, metrics, formats and end-to-end graph."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from onnx import helper
from shapely import Polygon
from support import paddle

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.det import transforms as T
from paddlekit.errors import DataError
from paddlekit.export import end_to_end
from paddlekit.inference.decoder import Tiles
from paddlekit.io.imaging.images import write_image
from paddlekit.preprocessing import geometry
from paddlekit.stored.card import ModelCard
from paddlekit.structures import rotated
from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det.nms import Suppression
from paddlekit.tasks.det.tiling import detect_in_tiles
from paddlekit.tasks.obb.decoder import RotatedDetection
from paddlekit.tasks.obb.gaussians import distance, gaussian, shapes_of
from paddlekit.tasks.obb.metrics import score_rotated


def corners_of(*rows):
    """From centres, sides and degrees."""
    boxes = np.array(rows, float).reshape(-1, 5)
    return rotated.from_axes(
        boxes[:, :2], *rotated.half_axes(boxes[:, 2:4], np.radians(boxes[:, 4]))
    )


def objects_at(corners, **others):
    return Instances(
        rotated.extents(corners), np.zeros(len(corners), int), corners=corners, **others
    )


def test_iou_is_shapelys():
    rng = np.random.default_rng(0)
    rows = rng.uniform((0, 0, 1, 1, -180), (40, 40, 50, 30, 180), (60, 5))
    # On a grid, many edges coincide, and many boxes only touch.
    snapped = rng.integers(1, 4, (50, 5)) * (4, 4, 8, 8, 45)
    for offset in (0, 20000):
        corners = corners_of(*rows, *snapped).astype(float) + offset
        shapes = list(map(Polygon, corners))
        shared = np.array(
            [[a.intersection(b, grid_size=1e-7).area for b in shapes] for a in shapes]
        )
        areas = np.array([shape.area for shape in shapes])
        expected = shared / (areas[:, None] + areas - shared)
        np.testing.assert_allclose(rotated.iou(corners[:, None], corners), expected, atol=1e-5)


def test_the_angle_is_clockwise_to_the_long_side():
    falling = rotated.least_rectangle(np.array([[1, 0], [11, 10], [10, 11], [0, 1]], float))
    assert rotated.described(falling[None])[0] == pytest.approx(
        [5.5, 5.5, 200**0.5, 2**0.5, 45], 1e-4
    )
    found = rotated.described(corners_of((0, 0, 4, 10, 0), (0, 0, 4, 10, 30), (0, 0, 10, 4, 170)))
    np.testing.assert_allclose(found[:, 2:], [[10, 4, -90], [10, 4, -60], [10, 4, -10]], atol=1e-3)


MOVES = [
    lambda s, rng: geometry.flip(s, rng.random() < 0.5),
    lambda s, rng: geometry.transpose(s),
    lambda s, rng: geometry.resize(s, tuple(rng.integers(90, 200, 2).tolist())),
    lambda s, rng: geometry.rotate(s, rng.uniform(-180, 180)),
    lambda s, rng: geometry.rotate_whole(s, rng.uniform(-180, 180), [0], 0),
    lambda s, rng: geometry.place(s, *rng.integers(-50, 30, 2).tolist(), (140, 110)),
    lambda s, rng: T.RandomCrop().apply(s, rng),
    lambda s, rng: T.RandomExpand(2, 1, [0, 0, 0]).apply(s, rng),
    lambda s, rng: T.Padding(32).apply(s, rng),
]


@pytest.mark.parametrize("seed", range(60))
def test_after_any_transforms_a_box_encloses_its_pixels(seed):
    rng, image = np.random.default_rng(seed), np.zeros((120, 160, 3), np.uint8)
    corners = corners_of(rng.uniform((40, 40, 40, 14, -90), (120, 80, 90, 30, 90)))
    points = np.indices((160, 120)).reshape(2, -1).T
    inside = [cv2.pointPolygonTest(corners[0], p, False) > 0 for p in (points + 0.5).tolist()]
    image[points[inside, 1], points[inside, 0]] = 255
    sample = Sample.of(image, instances=objects_at(corners))
    for number in rng.integers(len(MOVES), size=4):
        sample = MOVES[number](sample, rng)
    lit = np.argwhere(sample.image[..., 0] > 200)[:, ::-1] + 0.5
    if len(lit) > 30:
        (box,) = sample.objects.corners
        assert min(cv2.pointPolygonTest(box, point, True) for point in lit.tolist()) > -2
        assert 0 < rotated.areas(box) < 4 * (sample.image[..., 0] > 50).sum()


def test_the_loss_has_no_jump_where_the_angle_wraps():
    model, wanted = pdx.det.RotatedFCOS(1), shapes_of(corners_of((0, 0, 30, 10, 89.9)))
    found = shapes_of(corners_of(*[(0, 0, 30, 10, angle) for angle in (89.7, -89.9, 45, 0)]))
    gaps = distance(gaussian(*found.T.astype(float)), gaussian(*wanted.T.astype(float)))
    turns = model.angle_loss(paddle.to_tensor(found[:, 4:]), wanted.repeat(4, 0)).numpy()
    for loss in (gaps, turns):
        assert loss[0] == pytest.approx(loss[1], abs=1e-3) and loss[1] < 0.02 < 0.4 < loss[2]
    square = shapes_of(corners_of((0, 0, 10, 10, 0))).repeat(2, 0)
    either, askew = model.angle_loss(paddle.to_tensor([[-1.0, 0], [0, 1]]), square).numpy()
    assert either < 1e-3 < 0.5 < askew


def records(rows, **fields):
    corners = corners_of(*rows)
    return [
        {
            "image_id": 0,
            "category_id": 1,
            "bbox": [*own.min(0), *np.ptp(own, axis=0)],
            "corners": own.tolist(),
            **fields,
        }
        for own in corners
    ]


def test_ap_goes_by_the_rotated_overlap_and_any_number_of_boxes():
    cars = [(50 * n, 50, 40, 10, 45) for n in range(150)]
    hard = records([(0, 200, 40, 10, 0), (0, 300, 40, 10, 0)], difficult=1)
    truth = {"images": [{"id": 0}], "categories": [{"id": 1, "name": "car"}]}
    truth["annotations"] = [*records(cars), *hard]
    right = [*records(cars, score=0.5), *records([(0, 200, 40, 10, 0)], score=0.9)]
    assert score_rotated(truth, right)[0] == {"obb_map": 1, "obb_ap50": 1}
    crossed = records([(*car[:4], -45) for car in cars], score=0.5)  # with the same upright boxes
    assert score_rotated(truth, crossed)[0]["obb_ap50"] == 0
    shorter = records([(*car[:2], 29, 10, 45) for car in cars], score=0.5)
    assert score_rotated(truth, shorter)[0] == {"obb_map": pytest.approx(0.5), "obb_ap50": 1}


def test_neighbours_at_an_angle_survive_suppression_and_tiles():
    ships = corners_of(*[(90 + 14 * n, 100, 60, 8, 45) for n in range(4)])

    def detect(outputs, window):
        left = round(float(window.image[0, 0, 0]))
        corners, boxes = rotated.cut_to(ships - np.float32([left, 0]), window.size)
        scores = np.full(4, 0.9, np.float32)
        return Instances(boxes, np.zeros(4, int), scores=scores, corners=corners)[boxes.any(axis=1)]

    columns = np.tile(np.arange(240.0)[:, None], (200, 1, 3))
    tiles = Tiles(
        np.array([110, 200]), np.array([4, 0]), 4, lambda ws: [([], Sample.of(w)) for w in ws]
    )
    found = detect_in_tiles(columns, tiles, detect, 0.3)
    assert len(found) == 4 and rotated.iou(ships[:, None], found.corners).max(axis=1).min() > 0.9


def test_the_graph_suppresses_as_numpy_does():
    rng = np.random.default_rng(0)
    shapes = rng.uniform((-9, -9, 4, 4, -1, -1), (70, 70, 40, 20, 1, 1), (1, 150, 6))
    scores = rng.random((1, 150, 2)) ** 4
    shapes[0, :20] = shapes[0, 20:40]
    nodes = [
        helper.make_node(
            "Constant", [], [name], value=helper.make_tensor(name, 1, a.shape, a.ravel())
        )
        for name, a in (("shapes", shapes), ("scores", scores))
    ]
    ends = [helper.make_tensor_value_info(name, 1, None) for name in ("image", "shapes", "scores")]
    network = helper.make_model(
        helper.make_graph(nodes, "fixed", ends[:1], ends[1:]),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    card = ModelCard("RotatedFCOS", "rotated_detector", 2, score_threshold=0.1)
    card.transforms = [{"Resize": {"target_size": 64}}]
    card.postprocess = Suppression("greedy", 0.05, 1000, 1000, 0.3).to_dict()
    decoder = RotatedDetection(card)
    whole = end_to_end.end_to_end(network, decoder)
    photo = np.zeros((90, 130, 3), np.uint8)
    outputs = onnxruntime.InferenceSession(whole.SerializeToString()).run(None, {"image": photo})
    sample = geometry.resize(Sample.of(photo), (64, 64))
    expected = decoder.result([np.float32(shapes[0]), np.float32(scores[0])], sample)
    expected = decoder.select(expected, 1, "model")
    assert 30 < len(expected) < (scores > 0.1).sum() - 20
    np.testing.assert_allclose(outputs[3], expected.corners, atol=1e-2)
    row = expected.to_rows()[0]
    assert row["length"] * row["breadth"] == pytest.approx(
        expected.to_geojson()["features"][0]["properties"]["area"], 1e-3
    )


def yolo_folder(name, rows, settings=""):
    for number in range(4):
        write_image(Path(name, "images", f"{number}.png"), np.full((50, 100, 3), number, np.uint8))
        Path(name, "labels").mkdir(exist_ok=True)
        Path(name, "labels", f"{number}.txt").write_text(rows)
    Path(name, "data.yaml").write_text(f"names: [ship]\n{settings}")
    return name


TURNED = "0 " + " ".join(map(str, (corners_of((50, 25, 40, 10, 30)) / (100, 50)).ravel()))


@pytest.mark.parametrize(
    ("rows", "settings", "task"),
    [
        (TURNED, "", "obb"),
        (TURNED + "\n0 .2 .2 .1 .1", "", "obb"),
        (TURNED, "task: segment", "ins"),
        ("0 .1 .1 .9 .3 .6 .9 .3 .8", "", "ins"),
        ("0 .1 .1 .9 .1 .9 .9 .1 .9", "", "det"),
        (TURNED + "\n0 .1 .1 .9 .3 .6 .9", "", "ins"),
    ],
)
def test_polygons_stay_polygons_unless_asked(rows, settings, task):
    assert pdx.check(yolo_folder("data", rows, settings)).facts["task"] == task
    corners = pdx.datasets.load("data", "all", task="obb")[0].objects.corners
    drawn = np.array(rows.split()[1:9], float).reshape(4, 2) * (100, 50)
    assert Polygon(corners[0]).buffer(1e-3).contains(Polygon(drawn))


@pytest.mark.parametrize("to", ["dota", "yolo", "cvat", "labelstudio"])
def test_each_format_gives_the_boxes_back(to):
    pdx.tools.convert_folder(yolo_folder("data", TURNED), to=to, save_dir="copy")
    objects = pdx.datasets.load("copy", "all")[0].objects
    assert rotated.described(objects.corners)[0] == pytest.approx([50, 25, 40, 10, 30], abs=0.05)


def test_upright_boxes_alone_are_refused():
    with pytest.raises(DataError, match="only upright boxes"):
        pdx.train(yolo_folder("data", "0 .5 .5 .2 .2"), task="obb")


def test_rolabelimg_is_recognised(reference):
    checked = pdx.check(reference / "data/thermal_obb", ignore="DontCare")
    assert checked.facts["task"] == "obb" and not checked.errors


@pytest.mark.slow
@pytest.mark.parametrize("name", ["RotatedFCOS", "PPYOLOE_R"])
def test_each_family_learns_and_its_exports_agree(name):
    data = tasks.named("obb").data.generate(Path("data"))
    model = pdx.train(data, name, backbone="ResNet18", epochs=8, image_size=96, batch_size=8)
    scores = pdx.evaluate(model, data)
    print(json.dumps(scores))
    assert scores["obb_ap50"] > 0.9 and scores["obb_map"] > 0.5
    model.export_inference_model("paddle")
    model.export_onnx_model("onnx")
    model.export_onnx_model("whole", end_to_end=True)
    photo = cv2.resize(cv2.imread("data/val/images/val_002.png"), (201, 187))
    for folder in ("paddle", "onnx", "whole"):
        found = pdx.deploy.Predictor(folder)(photo)
        assert len(found) > 2
        np.testing.assert_allclose(found.corners, model(photo).corners, atol=0.1)
