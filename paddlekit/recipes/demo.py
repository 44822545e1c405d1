"""Trains, exports and predicts on generated data, with no network."""

from pathlib import Path

from paddlekit.core.folder import BEST_MODEL, replaceable_files
from paddlekit.core.images import write_image
from paddlekit.datasets.generated import generate_shapes
from paddlekit.datasets.layouts import read_folder
from paddlekit.deploy import Predictor
from paddlekit.recipes.training import train
from paddlekit.utils import logging
from paddlekit.viz.predictions import draw_classification, grid

_PICTURES = 12


def run_demo(save_dir: Path) -> dict[str, object]:
    """Returns the accuracy, and where each result is."""
    onnx, picture = save_dir / "onnx", save_dir / "predictions.png"
    replaceable_files(onnx, "onnx")
    data = generate_shapes(save_dir / "sample_data")
    logging.info(f"Generated pictures of shapes in {data}.")
    model = train(
        data,
        "ResNet18",
        epochs=8,
        image_size=48,
        learning_rate=1e-3,
        save_interval_epochs=2,
        batch_size=16,
        devices=1,
        save_dir=save_dir,
        pretrain_weights=None,
        keep_checkpoints=1,
        log_interval_steps=12,
    )
    model.export_onnx_model(onnx)
    paths = [path for path, _ in read_folder(data).splits["val"][:_PICTURES]]
    results = Predictor(onnx, use_gpu=False).batch_predict(paths)
    write_image(picture, grid(list(map(draw_classification, paths, results))))
    return {
        **model.card.eval_metrics,
        "best_model": str(save_dir / BEST_MODEL),
        "onnx": str(onnx),
        "picture": str(picture),
    }
