"""Other systems, Pythons and builds, each imitated by taking a feature away."""

import json
import ntpath
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from support import TESTS, Tiny, fit, paddle, shape_set

import paddlekit as pdx
from paddlekit import tasks
from paddlekit.cli import main
from paddlekit.errors import MissingDependencyError, ModelError, PaddlekitError, UsageError
from paddlekit.runtime import cpu, stack

ONNX = TESTS / "stored/format-1/onnx"


@pytest.fixture(scope="module")
def exported(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("platforms")
    fit(Tiny, shapes, 1, save_dir=folder).export_inference_model(folder / "paddle")
    return folder


@pytest.fixture
def photo(shapes):
    return sorted(shapes.rglob("*.*g"))[0]


@pytest.mark.parametrize(
    ("system", "machine", "python", "paddle_version", "converts"),
    [
        ("win32", "AMD64", "3.10", "3.1.1", True),
        ("win32", "AMD64", "3.12", "3.1.1", True),
        ("win32", "AMD64", "3.13", "3.3.1", False),
        ("linux", "x86_64", "3.11", "3.3.1", True),
        ("linux", "x86_64", "3.13", "3.3.1", False),
        ("linux", "x86_64", "3.14", None, False),
        ("linux", "aarch64", "3.11", "3.3.1", False),
        ("linux", "aarch64", "3.12", "3.3.1", True),
        ("darwin", "arm64", "3.12", "3.3.1", True),
        ("darwin", "x86_64", "3.13", None, False),
    ],
)
def test_the_cpu_extra_asks_only_for_wheels_that_exist(
    system, machine, python, paddle_version, converts
):
    tomllib = pytest.importorskip("tomllib", reason="it came with Python 3.11")
    project = tomllib.loads((TESTS.parent / "pyproject.toml").read_text("utf-8"))["project"]
    assert python in SpecifierSet(project["requires-python"])
    place = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    extras = project["optional-dependencies"]
    wanted = [Requirement(line) for line in extras["cpu"] + extras["train"]]
    wanted = [r for r in wanted if not r.marker or r.marker.evaluate(place)]
    allowed = [r.specifier.filter(["3.1.1", "3.3.1"]) for r in wanted if r.name == "paddlepaddle"]
    assert [list(versions) for versions in allowed] == [[paddle_version]] * bool(paddle_version)
    assert any(r.name == "paddle2onnx" for r in wanted) == converts


def without(monkeypatch, package):
    real = stack.is_installed
    monkeypatch.setattr(stack, "is_installed", lambda name: name != package and real(name))


def test_without_the_converter_the_demo_exports_for_paddle(monkeypatch, capsys):
    without(monkeypatch, "paddle2onnx")
    monkeypatch.setattr("paddlekit.runtime.builds._LAST_PYTHON_WITH_CONVERTER", (3, 0))
    quick = {"model": Tiny, "epochs": 1, "image_size": 32, "use_vdl": False}
    monkeypatch.setattr(tasks.named("cls").recipe, "demo_arguments", lambda: quick)
    assert main(["demo", "--json"]) == 0
    assert Path(json.loads(capsys.readouterr().out)["paddle"], "model.json").exists()
    assert main(["export", "paddlekit_demo/best_model", "--save-dir", "onnx"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "needs Python 3.12 or earlier" in line and not Path("onnx").exists()


def test_a_python_without_paddle_wheels_is_told_so(monkeypatch):
    without(monkeypatch, "paddle")
    monkeypatch.setattr(stack, "_LAST_PYTHON_WITH_PADDLE", (3, 0))
    with pytest.raises(MissingDependencyError, match=r"no recent wheel for Python 3\."):
        stack.import_paddle.__wrapped__()


def test_a_later_paddle_on_windows_is_named_as_the_obstacle(exported, monkeypatch):
    model, version = pdx.load_model(exported / "best_model"), metadata.version("paddle2onnx")
    with monkeypatch.context() as patch, pytest.raises(PaddlekitError, match=r"Paddle 3\.1\.1"):
        patch.setattr(metadata, "version", lambda _: version)
        patch.setattr(paddle, "__version__", "3.3.1")
        patch.setattr(sys, "platform", "win32")
        model.export_onnx_model("onnx")


def test_a_converter_that_crashes_after_its_work_has_still_done_it(exported, monkeypatch):
    run = subprocess.run

    def crash_at_exit(*arguments, **keywords):
        done = run(*arguments, **keywords)
        done.returncode = 0xC0000005
        return done

    monkeypatch.setattr(subprocess, "run", crash_at_exit)
    pdx.load_model(exported / "best_model").export_onnx_model("onnx")
    assert pdx.load_model("onnx").labels == pdx.load_model(exported / "best_model").labels


def test_paddle_exports_need_no_onednn(exported, photo, monkeypatch):
    monkeypatch.delattr(paddle.inference.Config, "set_mkldnn_cache_capacity", raising=False)
    model = pdx.load_model(exported / "best_model")
    model.export_inference_model("paddle")
    found = pdx.deploy.Predictor("paddle", use_gpu=False).predict(photo)
    assert found[0]["score"] == pytest.approx(model.predict(photo)[0]["score"], abs=1e-5)


@pytest.mark.parametrize(("gpus", "library"), [(0, "Gloo"), (2, "NCCL")])
def test_ranks_that_the_build_cannot_join_are_refused(gpus, library, shapes, monkeypatch):
    monkeypatch.delattr(paddle.base.core, f"ProcessGroup{library}", raising=False)
    monkeypatch.setattr(stack, "gpu_count", lambda: gpus)
    with pytest.raises(UsageError, match=rf"(?i)needs {library}.*devices=1"):
        fit(Tiny, shapes, devices=2)
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")  # as the launcher does
    monkeypatch.setattr(paddle.distributed, "init_parallel_env", pytest.fail)
    with pytest.raises(UsageError, match=rf"(?i)needs {library}"):
        fit(Tiny, shapes)


def test_auto_takes_one_gpu_without_nccl(monkeypatch, capsys):
    from paddlekit.parallel.devices import training_devices

    monkeypatch.delattr(paddle.base.core, "ProcessGroupNCCL", raising=False)
    monkeypatch.setattr(stack, "gpu_count", lambda: 4)
    assert training_devices("auto") == ["gpu:0"]
    assert "no NCCL" in capsys.readouterr().err


@pytest.fixture
def unused_gpu(monkeypatch):
    """NVIDIA's driver lists a GPU that no installed runtime can use."""
    from paddlekit.runtime import builds

    listing = subprocess.CompletedProcess([], 0, b"GPU 0: NVIDIA GeForce RTX 4060 (UUID: GPU-1)\n")
    monkeypatch.setattr(builds.shutil, "which", lambda name: name)
    monkeypatch.setattr(builds.subprocess, "run", lambda *_, **__: listing)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(builds, "nvidia_gpu_count", builds.nvidia_gpu_count.__wrapped__)


@pytest.mark.parametrize("devices", [[], ["--devices", "auto"], ["--devices", "[0]"]])
def test_an_onnx_folder_asks_for_the_gpu_runtime(devices, unused_gpu, photo, capsys):
    assert main(["predict", str(ONNX), str(photo), *devices]) == 0
    said = capsys.readouterr().err
    assert "onnxruntime-gpu" in said and "No GPU" not in said


def test_a_hidden_or_declined_gpu_is_not_mentioned(unused_gpu, monkeypatch, capsys):
    pdx.deploy.Predictor(ONNX, use_gpu=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pdx.load_model(ONNX)
    assert not capsys.readouterr().err


def test_paddles_cpu_build_is_named(unused_gpu, exported, shapes, capsys):
    pdx.deploy.Predictor(exported / "paddle")
    fit(Tiny, shapes, 1)
    assert capsys.readouterr().err.count("Paddle's CPU build") == 2
    with pytest.raises(UsageError, match="Paddle's CPU build"):
        fit(Tiny, shapes, devices=[0])


def test_wildcards_that_the_shell_left(shapes, capsys):
    assert main(["predict", str(ONNX), str(shapes / "circle/val_*"), "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)) == 5


@pytest.mark.parametrize("folder", ["best_model", "paddle", ONNX])
def test_use_trt_says_when_it_does_nothing(folder, exported, capsys):
    pdx.deploy.Predictor(exported / folder, use_trt=True)
    assert "use_trt does nothing" in capsys.readouterr().err


@pytest.mark.parametrize("folder", ["paddle", ONNX])
def test_a_full_gpu_is_not_a_damaged_model(folder, exported, monkeypatch):
    def refuse(error):
        def call(*_, **__):
            raise error

        return call

    monkeypatch.setattr(paddle.inference, "create_predictor", refuse(MemoryError("GPU 0")))
    full = RuntimeError("CUDA failure 2: out of memory")
    monkeypatch.setattr(stack.import_onnxruntime(), "InferenceSession", refuse(full))
    with pytest.raises(PaddlekitError, match="not enough free memory") as caught:
        pdx.deploy.Predictor(exported / folder)
    assert not isinstance(caught.value, ModelError)


def test_paths_and_a_user_name_in_chinese(exported, shapes, photo, monkeypatch, tmp_path):
    """On Windows the libraries really fail on these. Elsewhere their arguments are checked."""
    home, shared = tmp_path / "张伟", tmp_path / "ProgramData"
    for folder in (home / "临时", shared):
        folder.mkdir(parents=True)
    monkeypatch.setattr("paddlekit.io.native_paths.NEEDS_ASCII", True)
    monkeypatch.setattr(tempfile, "tempdir", str(home / "临时"))
    monkeypatch.setenv("TMP", str(home / "临时"))
    monkeypatch.setenv("PROGRAMDATA", str(shared))
    monkeypatch.chdir(home)
    save, open_predictor = paddle.jit.save, paddle.inference.create_predictor
    opened = []
    monkeypatch.setattr(
        paddle.jit, "save", lambda net, path: opened.append(path) or save(net, path)
    )
    monkeypatch.setattr(
        paddle.inference,
        "create_predictor",
        lambda config: opened.append(config.params_file()) or open_predictor(config),
    )
    model = pdx.load_model(exported / "best_model")
    model.export_inference_model("导出")
    model.export_onnx_model("开放", "模型")
    quantized = pdx.load_model("开放").export_quant_model
    quantized(shape_set(shapes, "val"), "量化", batch_num=4, max_drop=100)
    for folder in ("导出", "开放", "量化"):
        found = pdx.deploy.Predictor(folder, use_gpu=False).predict(photo)
        assert found[0]["score"] == pytest.approx(model.predict(photo)[0]["score"], abs=0.02)
    assert len(opened) == 4 and all(Path(path).is_relative_to(shared) for path in opened)
    assert not list(shared.iterdir())


def test_a_file_on_another_drive_is_listed_by_its_whole_path(monkeypatch):
    from paddlekit.data.tabular.lists import listed_path

    assert listed_path(Path("data/a/b.jpg"), Path("data")) == "a/b.jpg"
    on_windows = ntpath.relpath
    monkeypatch.setattr(os.path, "relpath", lambda *_: on_windows("C:/b.jpg", "D:/data"))
    assert listed_path(Path("b.jpg"), Path("data")) == Path("b.jpg").absolute().as_posix()


@pytest.mark.skipif(os.name != "nt", reason="only there has oneDNN an OpenMP of its own")
def test_onednn_gets_every_core(monkeypatch):
    monkeypatch.setattr(cpu, "usable_cores", lambda: 3)
    Tiny(3).build_program(compile=False).test(paddle.zeros([1, 3, 8, 8]))
    assert cpu.microsoft_openmp().omp_get_max_threads() == 3
