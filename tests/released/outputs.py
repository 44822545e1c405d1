"""What commands and the server answer, and what the objects that users are handed have.

Each case runs for real. Only keys and members are kept, since values differ between machines.
"""

import contextlib
import io
import json
import shutil
from pathlib import Path
from unittest import mock

import uvicorn
from fastapi.testclient import TestClient

import paddlekit as pdx
from paddlekit.cli import main
from released import folders, names, snapshots

FILE = "outputs.yml"
_WRITTEN_AS = {"cls": "folders", "det": "coco", "ins": "yolo", "seg": "masks", "obb": "dota"}
_WRITTEN_AS["keypoints"] = "yolo"
_SHORT_RUN = "--epochs 1 --batch-size 4 --devices 1"
_TRAINER = """
    eval_dataset model optimizer progress rank request_stop save_dir settings steps_per_epoch
    total_steps world_size
"""


def key_paths(value, path=""):
    """{'a': [{'b': 1}], 'c': 2} gives 'a[].b' and 'c'."""
    if isinstance(value, dict) and value:
        inner = (key_paths(item, f"{path}.{key}".lstrip(".")) for key, item in value.items())
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        inner = (key_paths(item, f"{path}[]") for item in value)
    else:
        return {path}
    return set().union(*inner)


def _keys(*values):
    return {"keys": sorted(set().union(*map(key_paths, values)))}


def _printed(*arguments, status=0):
    """A path is one argument. A string may hold several."""
    words = [w for a in arguments for w in (a.split() if isinstance(a, str) else [str(a)])]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*words, "--json"]) == status, words
    return json.loads(output.getvalue())


def _members(name, value, members=None):
    members = members or names.member_names(type(value), value)
    described = {m: names.describe_member(type(value), value, m) for m in members}
    return {f"{name}.{member}": facts for member, facts in described.items() if facts}


def _naming(task):
    return f"--task {task}" if folders.TASKS[task].is_named else ""


def _data_commands(task, models):
    data, named = folders.generate(task, Path("data")), _naming(task)
    converted = _printed("convert", data, named, f"--to {_WRITTEN_AS[task]} --save-dir converted")
    damaged = shutil.copytree(data, Path("damaged"))
    folders.photo(damaged, "train_000.png").write_bytes(b"no image")
    checked = _printed("check", data, named), _printed("check", damaged, named, status=2)
    if (data / "val.json").exists():  # COCO is split from one file
        (data / "val.json").unlink()
        (data / "train.json").rename(data / "annotations.json")
    return {
        "check": _keys(*checked),
        "convert": _keys(converted),
        "split": _keys(_printed("split", data, "--save-dir lists --test 0.2")),
    }


def _model_commands(task, models):
    data, model = folders.generate_as_trained(task, Path("data")), models / task / "onnx"
    Path("damaged.png").write_bytes(b"no image")
    images = models / task / folders.IMAGE, Path("damaged.png")
    return {
        "evaluate": _keys(_printed("evaluate", model, data, "--devices 1")),
        "predict": _keys(_printed("predict", model, *images, "--save-dir drawn", status=2)),
    }


def _server(task, models):
    with mock.patch.object(uvicorn.Server, "run", autospec=True) as run:
        assert main(["serve", str(models / task / "onnx"), "--port", "0"]) == 0
    client = TestClient(run.call_args.args[0].config.app, "http://localhost")
    image = (models / task / folders.IMAGE).read_bytes()
    answers = {
        "GET /health": client.get("/health"),
        "GET /model": client.get("/model"),
        "POST /predict": client.post("/predict?draw=true", content=image),
        "POST /predict, a form": client.post("/predict", files={"file": image}),
        "POST /predict, no image": client.post("/predict", content=b"no image"),
    }
    found = {name: {"status": a.status_code, **_keys(a.json())} for name, a in answers.items()}
    found["GET /"] = {"status": client.get("/").status_code}
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            found.setdefault(route, {})
            for parameter in operation.get("parameters", ()):
                schema = parameter["schema"]
                limits = {"least": schema.get("minimum"), "most": schema.get("maximum")}
                found[f"{route} ?{parameter['name']}"] = {
                    "default": schema.get("default"),
                    "required": parameter["required"],
                    **{key: limit for key, limit in limits.items() if limit is not None},
                }
    return found


def _loaded(task, models):
    model, image = pdx.load_model(models / task / "onnx"), models / task / folders.IMAGE
    return {"predict()": _keys(model.predict(image)), **_members("export", model)}


def _training_commands(task, models):
    data, checkpoint = folders.generate(task, Path("data")), Path("output/best_model")
    start = "--pretrain-weights none --image-size 64", folders.TASKS[task].options, _naming(task)
    int8 = "--format int8 --save-dir int8 --calibration-images 4 --max-drop 100 --data"
    found = {
        "train": _printed("train", data, _SHORT_RUN, *start),
        "prune": _printed("prune", checkpoint, data, _SHORT_RUN, "--flops 0.9"),
        "export --format int8": _printed("export", checkpoint, int8, data),
    }
    return {command: _keys(value) for command, value in found.items()}


def _demo(task, models):
    return {"demo": _keys(_printed(f"demo --task {task}"))}


def _other_commands(task, models):
    """Those that answer alike for every task."""
    checkpoint = models / task / "checkpoint"
    return {
        "models": _keys(_printed("models")),
        "benchmark": _keys(_printed("benchmark", models / task / "onnx", "--batch-size 1")),
        "export": _keys(_printed("export", checkpoint, "--format paddle --save-dir paddle")),
    }


def _labelling_commands(task, models):
    data, model = folders.generate_as_trained(task, Path("data")), models / task / "onnx"
    return {
        "label": _keys(
            _printed("label", model, models / task / folders.IMAGE, "--save-dir drafts")
        ),
        "audit": _keys(_printed("audit", folders.generate(task, Path("few")), "--model", model)),
        "compare": _keys(_printed("compare", model, models / task / "int8", data)),
    }


def _selftest(task, models):
    return {"selftest": _keys(_printed("selftest --cpu"))}


def _hooks(task, models):
    found = {}

    class Look(pdx.Hook):
        def after_step(self, trainer, values):
            found["after_step"] = _keys(values)
            found.update(_members("trainer", trainer, _TRAINER.split()))
            found.update(_members("trainer.progress", trainer.progress, ["epoch", "step"]))

    short = {"epochs": 1, "image_size": 32, "devices": 1, "pretrain_weights": None}
    data = folders.generate(task, Path("data"))
    pdx.train(data, pdx.seg.UNet(4, width=2), callbacks=[Look()], **short)
    return found


def _cases(parts, tasks):
    return {f"{part.__name__.strip('_')}/{task}": (part, task) for part in parts for task in tasks}


QUICK = {
    **_cases([_data_commands], _WRITTEN_AS),
    **_cases([_model_commands, _server, _loaded], folders.TASKS),
    **_cases([_other_commands, _hooks], ["seg"]),
}
SLOW = {
    **_cases([_training_commands], ["cls", "det", "ins", "seg"]),
    **_cases([_labelling_commands], ["det"]),
    **_cases([_demo, _selftest], ["cls"]),
}


def describe(case, models):
    """`models` is a release's stored folder. Writes to the working folder, which must be empty."""
    part, task = {**QUICK, **SLOW}[case]
    return {f"{case} {name}": facts for name, facts in part(task, models).items()}


def cases_in(snapshot):
    return list(dict.fromkeys(name.split()[0] for name in snapshot))


def write(target, models, earlier=None):
    """All cases, or those of the snapshot `earlier`, whose release may lack the newer ones."""
    snapshot = {}
    for case in cases_in(snapshots.read(earlier)) if earlier else {**QUICK, **SLOW}:
        snapshot.update(describe(case, models))
        for path in Path.cwd().iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    snapshots.write(target / FILE, snapshot)
