"""Stand-ins for networks, which find generated discs exactly, and the images that they are for."""

from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime

from paddlekit.export import end_to_end
from paddlekit.inference.export_graph import graph_for
from paddlekit.inference.methods import GivesResults
from paddlekit.inference.pipeline import Pipeline
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.det.nms import Suppression

RADIUS = 4


def grid(columns, rows, step=16, seed=0):
    """The centres of that many discs, and the width and height of the image that holds them."""
    places = np.stack(np.meshgrid(range(columns), range(rows)), axis=-1).reshape(-1, 2)
    jitter = np.random.default_rng(seed).integers(-2, 3, places.shape)
    return places * step + step // 2 + jitter, (columns * step, rows * step)


def discs(centres, size, radius=RADIUS):
    image = np.full((size[1], size[0], 3), 40, np.uint8)
    for x, y in centres:
        cv2.circle(image, (int(x), int(y)), radius, (230, 230, 230), -1)
    return image


def boxes_around(centres, radius=RADIUS):
    return np.hstack([centres - radius, centres + radius + 1]).astype(np.float32)


def patches_in(plane):
    """The bright patches' boxes, and their scores. Only one of the discs' own size scores well."""
    _, ids, extents, _ = cv2.connectedComponentsWithStats((plane > 127).astype(np.uint8))
    corner, sides = extents[1:, :2], extents[1:, 2:4]
    misfit = np.abs(np.log(sides / (2 * RADIUS + 1))).max(axis=1, initial=0)
    return ids, np.hstack([corner, corner + sides]), 0.9 * np.exp(-3 * misfit**2)


def disc_finder(rows):
    """A detector's graph with that many rows for each image. Any further discs are lost."""

    def run(images):
        boxes, scores = (np.zeros((len(images), rows, width), np.float32) for width in (4, 1))
        for number, image in enumerate(images):
            found, own = (part[:rows] for part in patches_in(image[0])[1:])
            boxes[number, : len(own)], scores[number, : len(own), 0] = found, own
        return [boxes, scores]

    return run


def limits(method="greedy", keep_topk=100, topk=1000):
    return Suppression(method, 0.02, topk, keep_topk, 0.5, 0.5).to_dict()


def decoder(kind, side, classes=1, **fields):
    """Of a model that brings each image's long side to `side`."""
    fields = {"postprocess": limits(), "decoding": kind.decoding, **fields}
    steps = [{"ResizeByLong": {"long_size": side}}]
    count = classes + kind.first_class
    return kind(ModelCard("StandIn", kind.model_type, count, transforms=steps, **fields))


class Model(GivesResults):
    """It counts the images that its network is given."""

    def __init__(self, own, network):
        self.card, self.looks, self._own, self._network = own.card, 0, own, network

    def pipeline(self, device=None):
        def run(images):
            self.looks += len(images) if images.ndim == 4 else 1
            return self._network(images)

        return Pipeline(self._own, run)


def fixed(outputs):
    """A network that gives the same for any image."""
    return lambda images: [np.float32([output] * len(images)) for output in outputs]


def one_file(own, outputs):
    """The end-to-end graph around such a network, as a function from a photo to its results."""
    make, names = onnx.helper, [f"out{n}" for n in range(len(outputs))]
    nodes = [
        make.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.float32([a])))
        for name, a in zip(names, outputs, strict=True)
    ]
    ends = ([make.make_tensor_value_info(n, 1, None) for n in part] for part in (["x"], names))
    network = make.make_model(
        make.make_graph(nodes, "fixed", *ends),
        opset_imports=[make.make_opsetid("", 17)],
        ir_version=8,
    )
    session = onnxruntime.InferenceSession(end_to_end._assembled(network, own).SerializeToString())
    keys = graph_for(own).end_to_end_decoder().output_names
    return lambda photo: dict(zip(keys, session.run(keys, {"image": photo}), strict=True))


def sorted_rows(boxes):
    return sorted(np.rint(boxes).astype(int).tolist())


def write_yolo(folder, scenes):
    """Each scene is the centres of its discs, and its size."""
    for part in ("images", "labels"):
        Path(folder, part).mkdir(parents=True)
    for number, (centres, size) in enumerate(scenes):
        cv2.imwrite(f"{folder}/images/{number}.png", discs(centres, size))
        rows = np.hstack([centres + 0.5, np.full(centres.shape, 9)]) / np.tile(size, 2)
        lines = (f"0 {' '.join(map(str, row))}\n" for row in rows)
        Path(folder, "labels", f"{number}.txt").write_text("".join(lines))
    Path(folder, "classes.txt").write_text("disc\n")
    return folder
