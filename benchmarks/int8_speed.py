"""A JPEG to a result with a default model's int8 export, against eager PyTorch.

python benchmarks/int8_speed.py IMAGE INT8_FOLDER [IMAGE INT8_FOLDER]...
"""

import sys
from pathlib import Path

import environments
from contenders import WORKLOADS, Contender, in_turn
from peers import KEEP_MEMORY, ROOT

import paddlekit as pdx
from paddlekit.inference.timing import median_seconds


def compare(pytorch: Contender, image: Path, folder: Path) -> str:
    predictor = pdx.deploy.Predictor(folder, use_gpu=False)
    card = predictor.card
    job = {"model": card.model, "size": card.recipe["image_size"], "image": image}
    ours, theirs = in_turn(
        2,
        lambda: 1000 * median_seconds([(predictor.predict, image)], budget=2)[0],
        lambda: pytorch("prediction", **job, **KEEP_MEMORY)["value"],
    )
    return f"{card.model}: {ours:.0f} ms, against {theirs:.0f}: {theirs / ours:.2f} times as fast"


if __name__ == "__main__":
    weights = str(pdx.cls.ResNet18.weights["IMAGENET"].fetch())
    command = [environments.pytorch(ROOT / ".peers"), WORKLOADS / "pytorch.py"]
    peer, paths = Contender("PyTorch", command, {"RESNET18_WEIGHTS": weights}), sys.argv[1:]
    for photo, export in zip(paths[::2], paths[1::2], strict=True):
        print(compare(peer, Path(photo), Path(export)), flush=True)
