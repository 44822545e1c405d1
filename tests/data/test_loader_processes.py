import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import Smooth

import paddlekit as pdx
from paddlekit.data.generated import generate_shapes
from paddlekit.data.loading import loader as loading
from paddlekit.data.loading.loader_processes import LoaderProcesses
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import write_image
from paddlekit.preprocessing.small_copies import SmallCopies
from paddlekit.runtime import cpu
from paddlekit.structures.sample import Batch, stack_images


@pytest.fixture(autouse=True)
def answers(monkeypatch):
    """Two workers are processes. The list says of each job whether one of them did it."""
    monkeypatch.setattr(loading, "FEWEST_PROCESSES", 2)
    monkeypatch.setattr(cpu, "usable_cores", lambda: 4)
    run, seen = LoaderProcesses.run, []

    def watched(self, *job):
        seen.append((result := run(self, *job)) is not None)
        return result

    monkeypatch.setattr(LoaderProcesses, "run", watched)
    return seen


def loader_of(folder, transforms, method="process", **options):
    dataset = pdx.datasets.load(folder, "train", transforms, shuffle=True)
    dataset.num_workers, dataset.parallel_method = 2, method
    return loading.TrainLoader(
        dataset, transforms, lambda s, _: Batch(stack_images(s), s, {}), 4, seed=3, **options
    )


def contents(loader, epoch=0):
    return [
        (pixels.tobytes(), s.label, s.objects.boxes.tolist(), np.array(s.label_map).tolist())
        for batch in loader.batches(epoch)
        for pixels, s in zip(batch.images, batch.samples, strict=True)
    ]


def crops():
    steps = pdx.cls.transforms
    return steps.Compose([steps.RandomCrop(16), steps.Normalize()])


@pytest.mark.parametrize(
    ("data", "transforms"),
    [
        ("scenes", lambda: pdx.det.transforms.ComposedYOLOv3Transforms("train", [64, 64])),
        ("instances", lambda: pdx.det.transforms.ComposedRCNNTransforms("train", [64, 96])),
        ("label_maps", lambda: pdx.seg.transforms.ComposedSegTransforms("train", None, [48, 48])),
    ],
)
def test_processes_give_the_batches_of_threads(data, transforms, request, answers):
    folder, share = request.getfixturevalue(data), {"rank": 1, "world_size": 2}
    threads = loader_of(folder, transforms(), "thread", **share)
    expected = [contents(threads, epoch) for epoch in (0, 1)]
    assert not answers and expected[0] != expected[1]
    processes = loader_of(folder, transforms(), **share)
    assert [contents(processes, epoch) for epoch in (0, 1)] == expected
    assert answers == [True] * 4


def test_a_change_between_epochs_reaches_them_and_an_error_is_the_threads(tmp_path, answers):
    folder = generate_shapes(tmp_path / "shapes", train=4, val=1, side=24)
    loader = loader_of(folder, crops())
    assert next(iter(list(loader))).images.shape[2] == 16
    loader.transforms.transforms[0] = pdx.cls.transforms.RandomCrop(8)
    assert next(iter(list(loader))).images.shape[2] == 8 and all(answers)
    Path(damaged := loader.dataset.image(0)).write_bytes(b"no image")
    with pytest.raises(DataError, match=Path(damaged).name):
        list(loader)
    loader.close()


def test_threads_go_on_when_a_process_dies(shapes, answers, monkeypatch, capsys):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )
    loader = loader_of(shapes, crops())
    expected = contents(loader)
    started[0].kill()
    started[0].wait()
    assert contents(loader) == expected and not all(answers)
    assert "A loader process has ended" in capsys.readouterr().err
    loader.close()
    assert len(started) == 2 and started[1].poll() is not None


def test_a_users_step_stays_in_the_users_process(shapes, answers):
    calls = []

    class Counting(pdx.cls.transforms.RandomHorizontalFlip):
        def __call__(self, image):
            calls.append(os.getpid())
            return image

    for step in (Counting(), lambda image: calls.append(os.getpid()) or image):
        calls.clear()
        transforms = crops()
        transforms.add_augmenters([step])
        list(loader_of(shapes, transforms))
        assert calls == [os.getpid()] * 24 and not answers


def test_threads_share_the_copies_of_large_photos(shapes, answers):
    for side, is_by_processes in ((20, False), (80, True)):
        transforms = crops()
        transforms.small_copies = SmallCopies(side)
        list(loader_of(shapes, transforms))
        assert bool(answers) == is_by_processes


def test_a_warning_in_a_process_is_given(tmp_path, answers, capsys):
    folder = generate_shapes(tmp_path / "shapes", train=4, val=1, side=24)
    loader = loader_of(folder, crops())
    write_image(tmp_path / "dim.png", np.full((24, 24, 3), 4000, np.uint16))
    loader.dataset.file_list[0][0] = str(tmp_path / "dim.png")
    list(loader)
    assert all(answers) and "go up to only 4000" in capsys.readouterr().err


def test_training_ends_its_processes_and_learns_the_same(shapes, answers, monkeypatch):
    def weights(save_dir):
        options = {"epochs": 2, "image_size": 32, "pretrain_weights": None, "use_vdl": False}
        model = pdx.train(shapes, Smooth(3), save_dir=save_dir, seed=0, **options)
        return [parameter.numpy().tolist() for parameter in model.net.parameters()]

    by_processes = weights("processes")
    assert answers and all(answers)
    monkeypatch.setattr(loading, "FEWEST_PROCESSES", 99)
    assert weights("threads") == by_processes
