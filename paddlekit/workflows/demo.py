"""Trains, exports and predicts on generated data, with no network."""

from pathlib import Path

from paddlekit.io.imaging.images import write_picture
from paddlekit.paddlex.api.predictor import Predictor
from paddlekit.runtime import builds, logging
from paddlekit.stored.folder import BEST_MODEL, replaceable_files
from paddlekit.tasks.spec import TaskSpec
from paddlekit.viz.predictions import THUMBNAIL_SIDE, grid
from paddlekit.workflows.prediction import predict
from paddlekit.workflows.training import train

_PICTURES = 12


def run_demo(task: TaskSpec, save_dir: Path) -> dict[str, object]:
    """Run the demo, and return its score and the path of each thing that it wrote."""
    obstacle = builds.onnx_export_obstacle()
    kind = "paddle" if obstacle else "onnx"
    export, picture = save_dir / kind, save_dir / "predictions.png"
    replaceable_files(export, kind)
    data = task.data.generate(save_dir / f"sample_{task.name}")
    logging.info(f"Generated pictures in {data}.")
    model = train(
        data,
        save_interval_epochs=2,
        devices=1,
        save_dir=save_dir,
        pretrain_weights=None,
        keep_checkpoints=1,
        log_interval_steps=12,
        **task.recipe.demo_arguments(),
    )
    if obstacle:
        logging.warning(obstacle)
        model.export_inference_model(export)
    else:
        model.export_onnx_model(export)
    found = task.data.read(data, None)
    paths = [path for path, _ in found.splits[found.scored_split][:_PICTURES]]
    results = predict(Predictor(export, use_gpu=False), paths)
    write_picture(picture, grid([result.plot(THUMBNAIL_SIDE) for result in results]))
    return {
        **model.card.eval_metrics,
        "best_model": str(save_dir / BEST_MODEL),
        kind: str(export),
        "picture": str(picture),
    }
