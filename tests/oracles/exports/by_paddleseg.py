"""PaddleSeg's networks, its wrapper for exports, and its reader of deploy.yaml.

Its wheel lacks the scripts that export and that predict, whose few calls are made here.
"""

from pathlib import Path

import numpy as np
import paddle
import yaml
from common import IMAGENET, LABELS, PHOTOS, calibrate, do_without, names, record

do_without("pkg_resources prettytable sklearn sklearn.metrics visualdl pandas")

from paddleseg import models  # noqa: E402
from paddleseg.core.infer import reverse_transform  # noqa: E402
from paddleseg.deploy.export import WrappedModel  # noqa: E402
from paddleseg.deploy.infer import DeployConfig  # noqa: E402

NORMALIZE = {"type": "Normalize"}
PADDED = [
    {"type": "ResizeByLong", "long_size": 128},
    {"type": "Padding", "target_size": [160, 128]},
    {**NORMALIZE, **IMAGENET},
]
STRETCHED = [{"type": "Resize", "target_size": [160, 96]}, NORMALIZE]
CASES = {  # the steps, the last operator, and PaddleX 3's name
    "seg": ([NORMALIZE], "argmax", None),
    "seg_softmax": (PADDED, "softmax", None),
    "seg_logits": (STRETCHED, "none", None),
    "x3_seg": (STRETCHED, "argmax", "PP-LiteSeg-T"),
}


def export(name, steps, last, name_in_paddlex):
    network = models.PPLiteSeg(len(LABELS), models.backbones.STDC1())
    image = DeployConfig.load_transforms([*map(dict, STRETCHED)])
    images = paddle.to_tensor(np.array([image({"img": photo})["img"] for photo in PHOTOS]))
    calibrate(network, lambda: network(images), {"conv_out": 2.0})
    whole = network if last == "none" else WrappedModel(network, last)
    whole.eval()
    stem, shape = "inference" if name_in_paddlex else "model", [None, 3, None, None]
    spec = [paddle.static.InputSpec(shape, "float32")]
    paddle.jit.save(paddle.jit.to_static(whole, input_spec=spec), f"{name}/{stem}")
    files = {"model": f"{stem}.pdmodel", "params": f"{stem}.pdiparams"}
    settings = {"Deploy": {**files, "transforms": steps, "input_shape": shape, "output_op": last}}
    if name_in_paddlex:
        settings["Global"] = {"model_name": name_in_paddlex}
    file = "inference.yml" if name_in_paddlex else "deploy.yaml"
    Path(name, file).write_text(yaml.dump(settings))


def predictor_for(name, onednn=False):
    settings = DeployConfig(f"{name}/deploy.yaml")
    program = settings.model if Path(settings.model).exists() else f"{name}/model.json"
    config = paddle.inference.Config(program, settings.params)
    (config.enable_mkldnn if onednn else config.disable_mkldnn)()
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)

    def predict(photo):
        data = settings.transforms({"img": photo})
        given = predictor.get_input_handle(predictor.get_input_names()[0])
        given.copy_from_cpu(np.ascontiguousarray(data["img"][None]))
        predictor.run()
        output = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
        if output.ndim == 3:
            return {"label_map": output[0]}
        scores = reverse_transform(paddle.to_tensor(output), data["trans_info"], "bilinear")
        if settings.dic["Deploy"]["output_op"] == "none":
            scores = paddle.nn.functional.softmax(scores, axis=1)
        scores = scores.numpy()[0].transpose(1, 2, 0)
        return {"label_map": scores.argmax(axis=2), "score_map": scores}

    return predict


if __name__ == "__main__":
    for name in names():
        paddle.seed(1)
        with paddle.utils.unique_name.guard():
            export(name, *CASES[name])
        if not name.startswith("x3"):
            record(name, predictor_for(name))
