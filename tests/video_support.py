"""Generated videos, and a detector for them that needs no training."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from paddlekit.inference.pipeline import Pipeline
from paddlekit.stored.card import ModelCard
from paddlekit.tasks.det.decoder import Detection
from paddlekit.tasks.det.nms import Suppression
from paddlekit.workflows import records


class Blobs:
    """A detector of bright things."""

    card = ModelCard(
        "Blobs",
        "detector",
        1,
        labels=["=part"],
        transforms=[{"Normalize": {"mean": [0], "std": [1]}}],
        postprocess=Suppression("none", 0.1, -1, -1, 0.5).to_dict(),
    )

    def pipeline(self, device=None):
        def run(images):
            stats = [cv2.connectedComponentsWithStats(np.uint8(i[0] > 0.5))[2][1:] for i in images]
            boxes = np.zeros((len(images), 1 + max(map(len, stats)), 4), np.float32)
            for row, own in zip(boxes, stats, strict=True):
                row[: len(own)] = np.hstack([own[:, :2], own[:, :2] + own[:, 2:4]])
            return [boxes, np.float32(boxes.any(axis=2, keepdims=True))]

        return Pipeline(Detection(self.card), run)


def install_blobs(monkeypatch):
    """Lets the command line open the detector as the folder `blobs`."""
    Path("blobs").mkdir()
    Blobs.card.write(Path("blobs"))
    Path("blobs/model.pdparams").touch()
    monkeypatch.setattr(records, "_open", lambda *_: Blobs().pipeline())


def discs(places, radius=10, size=(96, 64)):
    picture = np.zeros((size[1], size[0], 3), np.uint8)
    for x, y in places:
        cv2.circle(picture, (round(x), round(y)), radius, (255, 255, 255), -1)
    return picture


def film(name, pictures, times=None, rate=25, codec="libx264"):
    """Write a video with PyAV alone. `times` are in seconds."""
    tick = Fraction(1, 1000) if times else 1 / Fraction(rate)
    with av.open(str(Path(name).absolute()), "w") as file:
        stream = file.add_stream(codec, rate)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt, stream.codec_context.time_base = "yuv420p", tick
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, format="bgr24")
            frame.pts, frame.time_base = round(times[number] / tick) if times else number, tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return name
