"""The share of a prediction's time that is not the network's.

python around_network.py MODEL IMAGE
"""

import dataclasses
import json
import statistics
import sys
import time

import paddlekit as pdx
from paddlekit.inference.pipeline import Query
from paddlekit.paddlex.methods import predict_batch

ROUNDS, WARM_UP = 40, 5


def main(model: str, image: str) -> None:
    pipeline, inside, whole, sizes = pdx.load_model(model).pipeline(), [], [], []

    def timed_runner(images):
        started = time.perf_counter()
        outputs = pipeline.runner(images)
        inside.append(time.perf_counter() - started)
        sizes.append(images.shape[:1:-1])
        return outputs

    timed = dataclasses.replace(pipeline, runner=timed_runner)
    for _ in range(WARM_UP + ROUNDS):
        started = time.perf_counter()
        predict_batch(timed, [image], None, Query(1, None, None, score_map=True))
        whole.append(time.perf_counter() - started)
    around = [total - network for total, network in zip(whole, inside, strict=True)]
    value, total = (1000 * statistics.median(times[WARM_UP:]) for times in (around, whole))
    name = "{} at {}x{}".format(pipeline.card.model, *sizes[0])
    print(json.dumps({"model": name, "value": value, "whole": total}))


if __name__ == "__main__":
    main(*sys.argv[1:])
