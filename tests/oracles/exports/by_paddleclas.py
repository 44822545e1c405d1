"""PaddleClas's networks, its writer of inference.yml and its predictor.

Its wheel lacks the engine that exports, whose few calls are made here.
"""

from pathlib import Path

import cv2
import numpy as np
import paddle
import yaml
from common import IMAGENET, LABELS, PHOTOS, calibrate, do_without, names, record

do_without("faiss pkg_resources sklearn sklearn.metrics sklearn.preprocessing visualdl")

from paddleclas.deploy.python.predict_cls import ClsPredictor  # noqa: E402
from paddleclas.deploy.python.preprocess import create_operators  # noqa: E402
from paddleclas.deploy.utils.config import AttrDict  # noqa: E402
from paddleclas.ppcls.arch import backbone  # noqa: E402
from paddleclas.ppcls.utils import config, logger  # noqa: E402

paddle.inference.Config.enable_memory_optim = lambda _: None  # which Paddle 3 refuses

CROPPED = [{"ResizeImage": {"resize_short": 73}}, {"CropImage": {"size": 64}}]
BY_PILLOW = [{"ResizeImage": {"size": [96, 64], "interpolation": "bicubic", "backend": "pil"}}]
TOP, TAGS = {"name": "Topk", "topk": 5}, {"name": "MultiLabelThreshOutput", "threshold": 0.4}
CASES = {  # the steps, the last activation, the post-processing, and PaddleX 3's name
    "clas": (CROPPED, paddle.nn.Softmax, TOP, None),
    "clas_tags": (BY_PILLOW, paddle.nn.Sigmoid, TAGS, None),
    "x3_clas": (CROPPED, paddle.nn.Softmax, TOP, "PP-LCNet_x0_25"),
    "x3_tags": (BY_PILLOW, paddle.nn.Sigmoid, TAGS, "PP-LCNet_x1_0_ML"),
}


def read(photo):
    return cv2.imread(photo)[:, :, ::-1]


def export(name, sizing, activation, after, name_in_paddlex):
    normalize = {"NormalizeImage": {"scale": "1.0/255.0", **IMAGENET, "order": ""}}
    steps = [*sizing, normalize, {"ToCHWImage": None}]
    images = list(map(read, PHOTOS))
    for step in create_operators(steps):
        images = list(map(step, images))
    network = backbone.PPLCNet_x0_25(class_num=len(LABELS))
    calibrate(network, lambda: network(paddle.to_tensor(np.array(images))), {"fc": 1.0})
    whole = paddle.nn.Sequential(network, activation())
    whole.eval()
    spec = [paddle.static.InputSpec([None, *images[0].shape], "float32")]
    paddle.jit.save(paddle.jit.to_static(whole, input_spec=spec), f"{name}/inference")
    Path("ids.txt").write_text("".join(f"{n} {label}\n" for n, label in enumerate(LABELS)))
    infer = {
        "transforms": [{"DecodeImage": {"to_rgb": True}}, *steps],
        "PostProcess": {**after, "class_id_map_file": "ids.txt"},
    }
    settings = {"Global": {"pdx_model_name": name_in_paddlex}, "Infer": infer}
    config.dump_infer_config(settings, f"{name}/inference.yml")


def predictor_for(name, onednn=False):
    before = yaml.safe_load(Path(name, "inference.yml").read_text())["PreProcess"]
    options = {"inference_model_dir": name, "cpu_num_threads": 1, "ir_optim": True}
    options["enable_mkldnn"] = onednn
    idle = dict.fromkeys(["use_fp16", "use_tensorrt", "enable_profile"], False)
    predictor = ClsPredictor({"Global": AttrDict({**idle, **options}), "PreProcess": before})
    return lambda photo: {"scores": predictor.predict(read(photo))[0]}


if __name__ == "__main__":
    logger.init_logger()
    for name in names():
        paddle.seed(1)
        with paddle.utils.unique_name.guard():
            export(name, *CASES[name])
        if not name.startswith("x3"):
            record(name, predictor_for(name))
