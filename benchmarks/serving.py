"""`paddlekit serve` with 16 clients, against its runner alone at the batch size that suits it best.

python benchmarks/serving.py IMAGE ONNX_FOLDER...
"""

import http.client
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from paddlekit.backends import open_pipeline
from paddlekit.inference.runners import RunnerOptions
from paddlekit.inference.timing import median_seconds
from paddlekit.structures.sample import stack_images

_CLIENTS, _SECONDS, _ROUNDS, _BATCHES = 16, 4, 3, (1, 4, 16)


def requests_a_second(port: int, photo: bytes) -> float:
    started = time.perf_counter()

    def client(_: int) -> int:
        connection, count = http.client.HTTPConnection("127.0.0.1", port), 0
        while time.perf_counter() < started + _SECONDS:
            connection.request("POST", "/predict?score_threshold=model", photo)
            response = connection.getresponse()
            assert response.status == 200 and response.read()
            count += 1
        return count

    with ThreadPoolExecutor(_CLIENTS) as clients:
        return sum(clients.map(client, range(_CLIENTS))) / (time.perf_counter() - started)


def compare(image: str, folder: str) -> str:
    pipeline = open_pipeline(folder, None, RunnerOptions())
    one = stack_images([pipeline.arranged(None, "test").load(image, np.random.default_rng(0))])
    sizes = _BATCHES[:1] if pipeline.decoder.takes_one_image else _BATCHES
    times = median_seconds([(pipeline.runner, one.repeat(n, axis=0)) for n in sizes], budget=0)
    best = one.repeat(sizes[int(np.argmin(np.divide(times, sizes)))], axis=0)
    command = [sys.executable, "-m", "paddlekit", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(m[1]) for line in server.stderr if (m := re.search(r":(\d+)/$", line)))
            rounds = [
                (
                    requests_a_second(port, Path(image).read_bytes()),
                    len(best) / median_seconds([(pipeline.runner, best)])[0],
                )
                for _ in range(_ROUNDS)
            ]
        finally:
            server.terminate()
    served, alone = map(statistics.median, zip(*rounds, strict=True))
    return (
        f"{pipeline.card.model}: {served:.1f} images/s, against {alone:.1f} in batches of "
        f"{len(best)}: {served / alone:.2f}"
    )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        print(compare(sys.argv[1], name))
