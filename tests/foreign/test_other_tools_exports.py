"""The translation of other tools' files, on tiny programs whose answers are known."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from fastapi.testclient import TestClient
from support import Tiny, nn, paddle

import paddlekit as pdx
from paddlekit.cli import main
from paddlekit.engine.teaching.choice import as_teacher
from paddlekit.errors import ModelError, UsageError
from paddlekit.inference.runners import PaddleRunner, RunnerOptions
from paddlekit.serving.server import create_app

RED, GREEN, BLUE = (0, 0, 255), (0, 255, 0), (255, 0, 0)
COLOURS = ["red", "green", "blue"]
UNSHIFTED = {"mean": [0, 0, 0], "std": [1, 1, 1]}


class Brightest(nn.Layer):
    """Each channel is a class's logit."""

    def __init__(self, finish):
        super().__init__()
        self.gain = self.create_parameter([1], default_initializer=nn.initializer.Constant(4))
        self.finish = finish

    def forward(self, x):
        return self.finish(x * self.gain)


class TwoBoxes(Brightest):
    """Finds the whole image twice, as two classes, and gives the fillers of real detectors."""

    def forward(self, im_shape, image, scale_factor):
        corner = (im_shape / scale_factor)[0].flip(0) + 0 * (image.mean() * self.gain)
        box = paddle.concat([paddle.full([2], -2.0), corner])
        heads = paddle.to_tensor([[1, 0.55], [-1, 0.9], [2, 0.8], [0, 0.0]])
        return paddle.concat([heads, box.tile([4, 1])], axis=1), paddle.full([1], 4, "int32")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder, softmax = tmp_path_factory.mktemp("programs"), nn.functional.softmax
    image = paddle.static.InputSpec([None, 3, None, None], name="image")
    shape, scale = (
        paddle.static.InputSpec([None, 2], name=n) for n in ("im_shape", "scale_factor")
    )
    networks = {
        "classes": Brightest(lambda x: softmax(x.mean([2, 3]))),
        "logits": Brightest(lambda x: x.mean([2, 3])),
        "ids": Brightest(lambda x: x.argmax(1, dtype="int32")),
        "boxes": TwoBoxes(None),
    }
    for name, network in networks.items():
        spec = [shape, image, scale] if name == "boxes" else [image]
        traced = paddle.jit.to_static(network, input_spec=spec, full_graph=True)
        paddle.jit.save(traced, str(folder / name / "inference"))
    return folder


@pytest.fixture
def export(programs):
    def write(program, settings, file="inference.yml"):
        folder = shutil.copytree(programs / program, Path(f"export_{len(list(Path().iterdir()))}"))
        text = settings if isinstance(settings, str) else yaml.dump(settings)
        (folder / file).write_text(text, "utf-8")
        return folder

    return write


def classifier(*steps, after=None, labels=COLOURS):
    steps = steps or [{"NormalizeImage": {"scale": "1.0/255.0", **UNSHIFTED}}]
    after = after or {"Topk": {"topk": 5, "label_list": labels}}
    return {"PreProcess": {"transform_ops": [*steps, {"ToCHWImage": None}]}, "PostProcess": after}


def detector(*steps, **more):
    steps = steps or [{"type": "Resize", "target_size": [32, 48], "keep_ratio": False}]
    return {"arch": "YOLO", "Preprocess": list(steps), "label_list": COLOURS, **more}


def segmenter(*steps):
    return {"Deploy": {"transforms": [*steps, {"type": "Normalize"}], "model": "/lost/a.pdmodel"}}


def of_paddlex_2(kind, *steps, model="YOLOv3"):
    attributes = {"model_type": kind, "num_classes": 3, "labels": COLOURS}
    return {"Model": model, "version": "2.1.0", "status": "Infer", "_Attributes": attributes} | {
        "Transforms": [*steps, {"Normalize": UNSHIFTED}]
    }


def named(settings, name="PicoDet-S"):
    return {**settings, "Global": {"model_name": name}}


def filled(colour, size=(40, 30)):
    return np.full((*size[::-1], 3), colour, np.uint8)


def prepared(folder, image):
    chain = pdx.load_model(folder).pipeline().arranged(None, "test")
    return chain.load(image, np.random.default_rng(0)).image


@pytest.mark.parametrize("program", ["classes", "logits"])
def test_a_classifier_gives_probabilities_under_its_own_names(export, program):
    result = pdx.load_model(export(program, classifier()))(filled(RED))
    assert list(result.class_names) == ["red"]
    assert result.scores[0] == pytest.approx(np.exp(4) / (np.exp(4) + 2), 1e-5)


def test_tags_have_their_own_thresholds(export):
    reading = {"threshold": {"default": 0.9, 1: 0.2}, "label_list": COLOURS}
    model = pdx.load_model(export("classes", classifier(after={"MultiLabelThreshOutput": reading})))
    assert list(model(filled((255, 255, 255))).class_names) == ["green"]


@pytest.mark.parametrize(
    ("program", "settings", "size"),
    [
        ("classes", classifier({"ResizeImage": {"size": [48, 32]}}), (48, 32)),
        ("classes", classifier({"ResizeImage": {"resize_short": 20}}), (33, 20)),
        ("classes", classifier({"CropImage": {"size": [10, 20]}}), (10, 20)),
        ("boxes", detector(), (48, 32)),
        ("boxes", detector({"type": "Resize", "target_size": [40, 20]}), (33, 20)),
        ("boxes", named(detector({"type": "Resize", "target_size": [40, 20]})), (20, 40)),
        ("boxes", detector({"type": "PadStride", "stride": 32}), (128, 64)),
        ("boxes", detector({"type": "Pad", "size": [70, 110]}), (110, 70)),
        ("ids", segmenter({"type": "Resize", "target_size": [48, 40]}), (48, 40)),
        ("ids", named(segmenter({"type": "Resize", "target_size": [48, 40]})), (64, 32)),
        ("ids", segmenter({"type": "LimitLong", "max_long": 50}), (50, 30)),
        ("ids", segmenter({"type": "ResizeByShort", "short_size": 30}), (50, 30)),
        ("boxes", of_paddlex_2("detector", {"Resize": {"target_size": (32, 48)}}), (48, 32)),
        ("boxes", of_paddlex_2("detector", model="FasterRCNN"), (128, 64)),
    ],
)
def test_each_tool_has_its_own_meaning_of_a_size(export, program, settings, size):
    folder = export(program, settings, "model.yml" if "Model" in settings else "inference.yml")
    assert prepared(folder, filled(RED, (100, 60))).shape[1::-1] == size


def test_resizing_rounds_to_8_bits_as_the_tools_do(export):
    image = np.random.default_rng(0).integers(256, size=(37, 53, 3), dtype=np.uint8)
    resize = {"type": "Resize", "target_size": [24, 80], "keep_ratio": True, "interp": 2}
    normalize = {"type": "NormalizeImage", "mean": [1, 2, 3], "std": [4, 5, 6], "is_scale": False}
    theirs = cv2.resize(image[..., ::-1], None, fx=24 / 37, fy=24 / 37, interpolation=2)
    ours = prepared(export("boxes", detector(resize, normalize)), image)
    np.testing.assert_allclose(ours, (theirs - [1, 2, 3]) / [4, 5, 6], atol=1e-4)


@pytest.mark.parametrize(("is_paddlex", "start"), [(False, -2), (True, 0)])
def test_a_detectors_rows_come_as_its_tool_gives_them(export, is_paddlex, start):
    model = pdx.load_model(export("boxes", named(detector()) if is_paddlex else detector()))
    result = model(filled(RED, (100, 60)))
    assert list(result.class_names) == ["blue", "green"]  # without fillers, and both on one object
    np.testing.assert_allclose(result.boxes, [[start, start, 100, 60]] * 2, atol=1e-3)


def test_a_margin_on_the_left_is_taken_off_the_boxes(export):
    padding = {"Padding": {"target_size": [64, 64], "pad_mode": 1}}
    folder = export("boxes", of_paddlex_2("detector", padding), "model.yml")
    box = pdx.load_model(folder)(filled(RED, (40, 30))).boxes[0]
    np.testing.assert_allclose(box, [-2 - 12, -2 - 17, 40, 30], atol=1e-3)


def test_a_map_of_ids_is_cut_and_resized_back(export):
    image = np.hstack([filled(RED, (40, 20)), filled(BLUE, (40, 20))])
    sizing = {"type": "ResizeByLong", "long_size": 40}, {"type": "Padding", "target_size": [64, 64]}
    model = pdx.load_model(export("ids", segmenter(*sizing), "deploy.yaml"))
    assert (model.num_classes, model.labels) == (3, None)
    np.testing.assert_array_equal(model(image).label_map, [[0] * 40 + [2] * 40] * 20)


@pytest.mark.parametrize(
    ("program", "settings", "message"),
    [
        ("boxes", detector({"type": "WarpAffine"}), "step WarpAffine"),
        ("boxes", detector({"type": "Resize", "target_size": 9, "odd": 1}), "argument odd"),
        ("boxes", detector({"type": "Resize", "target_size": "wide"}), "target_size can't be"),
        ("boxes", detector(layout_nms=True), "step layout_nms"),
        ("boxes", detector(arch="HRNet"), "pose estimation"),
        ("boxes", detector(arch="FairMOT"), "tracking"),
        ("boxes", detector(label_list=[]), "labels.txt"),
        ("classes", detector(), r"shapes \[-1, 3\]"),
        ("classes", classifier({"CropImageAtRatio": {}}), "step CropImageAtRatio"),
        ("classes", classifier({"ResizeImage": {"size": 9, "interpolation": "random"}}), "random"),
        ("classes", classifier(after={"NormalizeFeatures": None}), "step NormalizeFeatures"),
        ("classes", classifier(after={"name": "CTCLabelDecode"}), "PaddleOCR's job"),
        ("classes", named(classifier(), "PP-OCRv5_mobile_det"), "PaddleOCR's job"),
        ("ids", named(segmenter(), "STFPM"), "anomaly detection"),
        ("ids", named({"info_params": {}}, "whisper_tiny"), "whisper_tiny"),
    ],
)
def test_what_we_lack_is_refused_by_name(export, program, settings, message):
    with pytest.raises(ModelError, match=message):
        pdx.load_model(export(program, settings))


def test_nothing_in_the_folder_is_run(export):
    command = "__import__('os').mkdir('ran')"
    with pytest.raises(ModelError, match="number or a fraction"):
        pdx.load_model(export("classes", classifier({"NormalizeImage": {"scale": command}})))
    text = f"{yaml.dump(classifier())}Hpi: !!python/object/apply:os.mkdir [ran]\n"
    folder = export("classes", text)
    assert pdx.load_model(folder).labels == COLOURS
    assert not Path("ran").exists()
    program = folder / "inference.json"
    program.write_text(program.read_text().replace('"1.softmax"', '"1.save_combine"'))
    with pytest.raises(ModelError, match="operator save_combine"):
        pdx.load_model(folder)


def test_an_incomplete_folder_is_told_what_it_lacks(export, programs):
    with pytest.raises(ModelError, match=r"has the network inference.json, but no model.yml"):
        pdx.load_model(programs / "classes")
    program = export("classes", classifier()) / "inference.json"
    program.write_bytes(program.read_bytes()[:200])
    with pytest.raises(ModelError, match="not a whole Paddle program"):
        pdx.load_model(program.parent)


def test_an_export_gives_no_first_weights(export):
    with pytest.raises(ModelError, match="is an export"):
        pdx.train(class_folders(), pretrain_weights=export("classes", classifier()))


def test_no_export_of_ours_is_written_over_theirs(export):
    folder = export("classes", classifier())
    with pytest.raises(UsageError, match="another tool's export"):
        pdx.load_model(folder).export_inference_model(folder)


def class_folders(root="photos"):
    for name, colour in zip(COLOURS, (RED, GREEN, BLUE), strict=True):
        for split, size in (("train", (40, 30)), ("val", (30, 44))):
            Path(root, split, name).mkdir(parents=True)
            noise = np.random.default_rng([*colour, *size]).integers(60, size=(*size[::-1], 3))
            cv2.imwrite(
                f"{root}/{split}/{name}/{name}.png",
                (filled(colour, size) * 0.7 + noise).astype(np.uint8),
            )
    return root


@pytest.mark.parametrize("labels", [None, list("abcde")])
def test_classes_without_names_are_not_matched_by_the_alphabet(export, labels):
    folder, photos = export("classes", classifier(labels=labels)), class_folders()
    with pytest.raises(UsageError, match=r"does not name its 3 classes.*labels\.txt"):
        pdx.evaluate(folder, photos)
    (folder / "labels.txt").write_text("\ufeff0 red\r\n1 green\r\n2 blue\r\n\r\n", "utf-8")
    assert pdx.evaluate(folder, photos)["acc1"] == 1


def test_a_users_list_replaces_the_stored_names(export):
    folder = export("classes", classifier())
    (folder / "labels.txt").write_text("rust\nmoss\nsky\n")
    assert pdx.load_model(folder).labels == ["rust", "moss", "sky"]


def test_classes_without_names_are_matched_by_the_ids_in_lists_and_masks(export, instances):
    lines = [f"val/{name}/{name}.png {number}\n" for number, name in enumerate(COLOURS)]
    Path(class_folders(), "val_list.txt").write_text("".join(lines))
    Path("photos/train_list.txt").write_text("".join(lines).replace("val", "train"))
    Path("photos/labels.txt").write_text("\n".join(COLOURS))
    assert pdx.evaluate(export("classes", classifier(labels=None)), "photos")["acc1"] == 1
    for name in ("images", "masks"):
        Path("maps", name).mkdir(parents=True)
    for number in range(3):
        ids = np.random.default_rng(number).integers(3, size=(4, 4), dtype=np.uint8).repeat(8, 0)
        cv2.imwrite(f"maps/images/{number}.png", np.uint8([RED, GREEN, BLUE])[ids.repeat(8, 1)])
        cv2.imwrite(f"maps/masks/{number}.png", ids.repeat(8, 1))
    folder = export("ids", segmenter(), "deploy.yaml")
    assert pdx.evaluate(folder, "maps", split="all")["miou"] == 1
    with pytest.raises(UsageError, match="does not name its 3 classes"):
        pdx.evaluate(folder, instances)  # whose outlines have names and no ids


def test_the_commands_and_the_server_take_it(export, capsys):
    folder, photos = export("classes", classifier()), class_folders()
    swapped = export("classes", classifier(labels=["red", "blue", "green"]))
    main(["compare", str(folder), str(swapped), photos, "--json"])
    assert "0.33" in capsys.readouterr().out
    main(["label", str(folder), "photos/val/blue", "--to", "folders"])
    assert Path("drafts/blue/blue.png").exists()
    with TestClient(create_app(folder), base_url="http://127.0.0.1") as client:
        answer = client.post("/predict", content=Path("photos/val/red/red.png").read_bytes())
    assert '"red"' in json.dumps(answer.json())


def test_an_export_teaches_by_its_logits(export):
    images = np.stack([filled(c).transpose(2, 0, 1) / 255 for c in (RED, BLUE)]).astype(np.float32)
    for program, settings in (("classes", classifier()), ("ids", segmenter())):
        logits = as_teacher(export(program, settings), None).raw_outputs()(images).numpy()
        assert logits.reshape(2, 3, -1)[..., 0].argmax(axis=1).tolist() == [2, 0]
    options = {"epochs": 1, "image_size": 32, "pretrain_weights": None, "use_vdl": False}
    student = pdx.train(class_folders(), Tiny, teacher=export("classes", classifier()), **options)
    assert student.labels == COLOURS
    assert "loss_teacher" in Path("output/metrics.csv").read_text("utf-8")


def append(operator, inputs, outputs, attributes):
    block = paddle.static.default_main_program().global_block()
    block.append_op(type=operator, inputs=inputs, outputs=outputs, attrs=attributes)


def test_a_program_of_paddle_2_keeps_its_meaning():
    """There `x[::-1]` ended at -1, and `x[0]` had the shape [1], so that it could be joined."""
    with paddle.pir_utils.OldIrGuard():
        program, start = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(program, start):
            given, block = paddle.static.data("x", [3]), program.global_block()
            scaled = given * paddle.static.create_global_var([3], 2, "float32", persistable=True)
            parts = [block.create_var(dtype="float32") for _ in range(3)]
            whole = {"axes": [0], "infer_flags": [1]}
            backwards = {**whole, "starts": [2], "ends": [-1], "strides": [-1]}
            first = {**whole, "starts": [0], "ends": [1]}
            append("strided_slice", {"Input": scaled}, {"Out": parts[0]}, backwards)
            append("slice", {"Input": scaled}, {"Out": parts[1]}, first)
            block.ops[-1]._set_attr("decrease_axis", [0])
            append("concat", {"X": parts[:2]}, {"Out": parts[2]}, {"axis": 0})
            runner = paddle.static.Executor(paddle.CPUPlace())
            runner.run(start)
            paddle.static.save_inference_model(
                "old/model", [given], [parts[2]], runner, clip_extra=False
            )
    (found,) = PaddleRunner(Path("old"), RunnerOptions(), "model.pdmodel")(np.float32([1, 2, 3]))
    assert found.tolist() == [6, 4, 2, 2]
