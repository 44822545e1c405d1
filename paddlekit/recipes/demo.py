"""Trains, exports and predicts on generated data, with no network."""

from pathlib import Path
from typing import Any

from paddlekit.core.folder import BEST_MODEL, replaceable_files
from paddlekit.core.images import write_picture
from paddlekit.datasets import generated
from paddlekit.datasets.layouts import read_folder
from paddlekit.deploy import Predictor
from paddlekit.models.unet import UNet
from paddlekit.recipes.training import train
from paddlekit.utils import builds, logging
from paddlekit.viz.predictions import grid

_PICTURES = 12
GENERATORS = {
    "cls": generated.generate_shapes,
    "det": generated.generate_scenes,
    "ins": generated.generate_instances,
    "seg": generated.generate_label_maps,
}
SETTINGS: dict[str, dict[str, Any]] = {
    "cls": {
        "model": "ResNet18",
        "epochs": 8,
        "image_size": 48,
        "batch_size": 16,
        "learning_rate": 1e-3,
    },
    "det": {
        "model": "FCOS",
        "backbone": "MobileNetV3_small",
        "epochs": 14,
        "image_size": 96,
        "batch_size": 8,
        "learning_rate": 4e-3,
    },
    "ins": {
        "model": "SOLOv2",
        "backbone": "MobileNetV3_small",
        "epochs": 12,
        "image_size": 96,
        "batch_size": 8,
        "learning_rate": 4e-3,
    },
    "seg": {
        "epochs": 8,
        "image_size": 96,
        "batch_size": 8,
        "learning_rate": 1e-2,
    },
}


def run_demo(task: str, save_dir: Path) -> dict[str, object]:
    """Returns the score, and where each result is."""
    obstacle = builds.onnx_export_obstacle()
    kind = "paddle" if obstacle else "onnx"
    export, picture = save_dir / kind, save_dir / "predictions.png"
    replaceable_files(export, kind)
    data = GENERATORS[task](save_dir / f"sample_{task}")
    logging.info(f"Generated pictures of shapes in {data}.")
    # With milder class weights, some initial weights never learn to tell the shapes apart.
    own = {"model": UNet(4, class_weight="dynamic", width=8)} if task == "seg" else {}
    model = train(
        data,
        save_interval_epochs=2,
        devices=1,
        save_dir=save_dir,
        pretrain_weights=None,
        keep_checkpoints=1,
        log_interval_steps=12,
        **{**SETTINGS[task], **own},
    )
    if obstacle:
        logging.warning(obstacle)
        model.export_inference_model(export)
    else:
        model.export_onnx_model(export)
    paths = [path for path, _ in read_folder(data).splits["val"][:_PICTURES]]
    pairs = zip(paths, Predictor(export, use_gpu=False).batch_predict(paths), strict=True)
    write_picture(
        picture, grid([model.pipeline().task.draw(*pair, thumbnail=True) for pair in pairs])
    )
    return {
        **model.card.eval_metrics,
        "best_model": str(save_dir / BEST_MODEL),
        kind: str(export),
        "picture": str(picture),
    }
