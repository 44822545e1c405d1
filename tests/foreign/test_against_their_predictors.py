"""Other tools make real exports and predict with them, and our results must be theirs."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import pytest
from foreign_parity import LIMITS, gaps_from
from support import TESTS

import paddlekit as pdx

pytestmark = [pytest.mark.parity, pytest.mark.slow]

SIZES = [(333, 250), (201, 317), (640, 171), (97, 97)]
INSTALL = "--no-deps --no-compile "
PACKAGES = {
    "toolkits": "paddleclas==2.6.0 paddledet==2.6.0 paddleseg==2.8.0 paddlex==3.7.2 colorlog "
    "prettytable wcwidth py-cpuinfo ruamel.yaml ujson typeguard easydict",
    "paddlex21": "paddlex==2.1.0",
    "paddle262": "paddlepaddle==2.6.2 numpy==1.26.4 protobuf==3.20.3 astor decorator",
}
# The script that exports each, and its Paddle: 2 writes .pdmodel files, and 3 writes .json.
EXPORTS = {
    "clas": ("paddleclas", 3),
    "clas_tags": ("paddleclas", 3),
    "x3_clas": ("paddleclas", 3),
    "x3_tags": ("paddleclas", 3),
    "seg": ("paddleseg", 3),
    "seg_softmax": ("paddleseg", 2),
    "seg_logits": ("paddleseg", 2),
    "x3_seg": ("paddleseg", 3),
    "ppyoloe": ("paddledet", 3),
    "plain_rcnn": ("paddledet", 3),
    **dict.fromkeys(["picodet", "yolox", "detr", "mask_rcnn", "solov2"], ("paddledet", 2)),
    **dict.fromkeys(
        ["x2_clas", "x2_seg", "x2_yolo", "x2_picodet", "x2_mask_rcnn"], ("paddlex2", 2)
    ),
}
# PaddleX 3's detectors are PaddleDetection's exports, which it prepares images for in its own way.
RENAMED = [f"x3_{name}" for name in ("ppyoloe", "plain_rcnn", "picodet", "yolox", "detr", "solov2")]
CONVERTED = ["clas_tags", "x2_clas", "ppyoloe", "picodet", "detr", "x2_yolo"]


@pytest.fixture(scope="module")
def made(peer, reference, tmp_path_factory):
    """Gives an export's folder, beside which are the photos and its tool's results."""
    folder = tmp_path_factory.mktemp("their_exports")
    (folder / "photos").mkdir()
    sources = sorted((reference / "data/bees_cls").rglob("*.jpg"))[::37]
    for number, (source, size) in enumerate(zip(sources, SIZES, strict=False)):
        photo = cv2.resize(cv2.imread(str(source)), size, interpolation=cv2.INTER_AREA)
        cv2.imwrite(str(folder / f"photos/{number}.jpg"), photo)

    def run(tool, paddle, name):
        needed = ["paddlex21" if tool == "paddlex2" else "toolkits", *["paddle262"] * (paddle == 2)]
        paths = (str(peer(own, INSTALL + PACKAGES[own])) for own in needed)
        done = subprocess.run(
            [sys.executable, TESTS / f"oracles/exports/by_{tool}.py", name],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTHONDONTWRITEBYTECODE": ""},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == 0, done.stderr[-3000:]

    def export(name):
        if not (folder / name).exists():
            source = name.removeprefix("x3_") if name in RENAMED else name
            run(*EXPORTS[source], source)
        if name.startswith("x3") and not (folder / f"{name}.npz").exists():
            run("paddlex3", 3, name)
        return folder / name

    return export


def excess(model, folder):
    """The gaps that are over their limits."""
    photos = sorted(folder.parent.glob("photos/*"))
    gaps, count = gaps_from(model.pipeline(), folder.with_suffix(".npz"), photos)
    print(f"{count} results: {gaps}")
    assert count >= len(SIZES)
    return {kind: gap for kind, gap in gaps.items() if not gap <= LIMITS[kind]}


@pytest.mark.parametrize("name", [*EXPORTS, *RENAMED])
def test_an_export_gives_what_its_own_tool_gives(made, name):
    assert not excess(pdx.load_model(made(name)), made(name))


@pytest.mark.parametrize("name", CONVERTED)
def test_so_does_its_conversion_to_onnx(made, name):
    pdx.load_model(made(name)).export_onnx_model("converted")
    assert not excess(pdx.load_model("converted"), made(name))
    assert str(made(name).parent) not in Path("converted/model.yml").read_text("utf-8")


@pytest.mark.parametrize("name", ["clas", "seg_softmax", "x3_picodet", "mask_rcnn"])
def test_another_filter_for_resizing_would_show(made, name):
    model = pdx.load_model(made(name))
    model.card.transforms[0]["ExactResize"]["interp"] = "LANCZOS4"
    assert excess(model, made(name))
