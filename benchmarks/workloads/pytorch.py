"""Training in PyTorch, on threads or on several processes.

    python pytorch.py WORK ARGUMENTS_AS_JSON

The last line printed is the result, as JSON.
"""

import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pytorch_recipes
import torch
import torchvision
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

WARM_UP = 2


def fit(recipe, epochs, trial_steps, processes, workers, channels_last, amp):
    """Returns the images seen, and their rate between steps."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    network = recipe.network.to(memory_format=layout).train()
    sampler = DistributedSampler(recipe.train, processes, int(os.environ["RANK"]), drop_last=True)
    loader = DataLoader(
        recipe.train,
        recipe.batch // processes,
        sampler=sampler,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        collate_fn=recipe.collate,
    )
    optimizer, schedule = recipe.optimizer(epochs * len(loader))
    if processes > 1:
        network = torch.nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    ends = []
    for epoch in range(1 if trial_steps else epochs):
        sampler.set_epoch(epoch)
        for images, targets in itertools.islice(loader, trial_steps):
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled=amp):
                loss = recipe.loss(network, images.contiguous(memory_format=layout), targets)
            loss.backward()
            if schedule:
                torch.nn.utils.clip_grad_norm_(network.parameters(), 10)
            optimizer.step()
            if schedule:
                schedule.step()
            ends.append(time.perf_counter())
    gaps = [later - earlier for earlier, later in itertools.pairwise(ends[WARM_UP - 1 :])]
    return len(ends) * recipe.batch, recipe.batch / statistics.mean(gaps)


def train(folder, model, size, batch, epochs, images=None, **setting):
    started = time.perf_counter()
    recipe = pytorch_recipes.FromScratch(
        Path(folder), getattr(torchvision.models, model), size, batch
    )
    seen, rate = fit(recipe, epochs, images and images // batch, **setting)
    with tempfile.TemporaryFile() as file:
        torch.save(recipe.network.state_dict(), file)
    return {"value": seen / (time.perf_counter() - started), "trial": rate}


def reach(folder, steps=None, **setting):
    recipe = pytorch_recipes.BY_DATASET[Path(folder).name](Path(folder))
    _, rate = fit(recipe, recipe.epochs, steps, **setting)
    if steps or os.environ["RANK"] != "0":
        return {"trial": rate}
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    with torch.inference_mode():
        return {"score": recipe.score(recipe.network.eval())}


def frozen(folder, **setting):
    import pytorch_frozen

    return {"score": pytorch_frozen.BY_DATASET[Path(folder).name](Path(folder))}


def features(side, count, batch, amp, **setting):
    import pytorch_frozen

    network, images = pytorch_frozen.dinov2(), torch.randn(count, 3, side, side)
    with torch.inference_mode(), torch.autocast("cpu", enabled=amp):
        network(images[:batch])
        started = time.perf_counter()
        for part in images.split(batch):
            network(part)
    return {"value": count / (time.perf_counter() - started)}


def prediction(model, size, image, **setting):
    import pytorch_prediction

    return {"value": pytorch_prediction.milliseconds(model, size, image)}


def matrix_products(side=2048, repeats=12, **setting):
    """GFLOP/s in float32, by PyTorch's MKL or NumPy's OpenBLAS. MKL is slow on AMD."""
    values, times = torch.randn(side, side), []
    for matrix in [values] * repeats + [values.numpy()] * repeats:
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    return {"value": 2 * side**3 / min(times) / 1e9}


def as_rank(rank, work, arguments, meeting):
    processes = arguments["processes"]
    os.environ.update(RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
    torch.manual_seed(rank)
    torch.set_num_threads(len(os.sched_getaffinity(0)) // processes)
    if processes > 1:
        distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=processes)
    result = globals()[work](**arguments)
    if rank == 0:
        print("\n" + json.dumps(result), flush=True)


if __name__ == "__main__":
    given = {"processes": 1, **json.loads(sys.argv[2])}
    with tempfile.TemporaryDirectory() as scratch:
        job = sys.argv[1], given, Path(scratch, "meeting")
        torch.multiprocessing.start_processes(as_rank, job, given["processes"], start_method="fork")
