"""The rules of docs/architecture.md that import-linter can't state."""

import ast
import collections
import graphlib
import importlib
import pickle
from pathlib import Path

import grimp
import pytest
from support import TESTS, run_script

import paddlekit
from paddlekit import tasks
from paddlekit.moved import MOVED

PACKAGE = Path(paddlekit.__file__).parent
MODULES = sorted(PACKAGE.rglob("*.py"))
TASK_WORDS = {
    word
    for task in tasks.every()
    for kind in task.postprocessors
    for word in (task.name, kind.model_type, kind.decoding)
    if word
}
# The same words, as other projects' names: a key of VIA's files, and a format of PaddleX's.
HOMONYMS = {
    "data/formats/good_parts.py": {"anomaly"},  # a verdict
    "data/formats/yolo.py": {"obb"},  # in Ultralytics' data.yaml
    "data/formats/via.py": {"regions"},
    "tools/split.py": {"seg"},
}


def parsed(path):
    return ast.parse(path.read_text("utf-8"))


def task_words_in(tree, words=TASK_WORDS):
    """Lines that hold a task's name, type or decoding as a value. They could only branch on it."""
    exported = [
        node
        for statement in ast.walk(tree)
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__"
        for node in ast.walk(statement)
    ]
    return [
        node.lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in words and node not in exported
    ]


def test_nothing_outside_the_tasks_names_one():
    outside = [path for path in MODULES if not path.is_relative_to(PACKAGE / "tasks")]
    found = {
        name: task_words_in(parsed(path), TASK_WORDS - HOMONYMS.get(name, set()))
        for path in outside
        for name in [path.relative_to(PACKAGE).as_posix()]
    }
    assert {name: lines for name, lines in found.items() if lines} == {}


@pytest.mark.parametrize(
    "code", ['task == "det"', 'kind in ("segmenter", 1)', '{"regions": f}[x]', 'x.get("cls")']
)
def test_a_planted_comparison_is_found(code):
    assert task_words_in(ast.parse(code)) == [1]


def test_no_folder_is_a_heap():
    counts = collections.Counter(path.parent for path in [*MODULES, *TESTS.rglob("*.py")])
    assert {folder: count for folder, count in counts.items() if count > 25} == {}


def test_no_modules_form_a_circle():
    graph = grimp.build_graph("paddlekit", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_paddle_is_never_imported_before_its_settings():
    def is_prepared(path):
        inits = [
            folder / "__init__.py" for folder in path.parents if folder.is_relative_to(PACKAGE)
        ]
        if any("\nimport_paddle()" in init.read_text("utf-8") for init in inits):
            return True
        for statement in map(ast.unparse, parsed(path).body):
            if statement.startswith(("import paddle.", "from paddle ", "from paddle.")):
                return False
            if statement in ("import paddle", "from paddlekit import models"):
                return statement != "import paddle"
        return True

    assert [path for path in MODULES if not is_prepared(path)] == []


@pytest.mark.parametrize("old", MOVED)
def test_an_old_import_path_works(old):
    module, heirs = importlib.import_module(f"paddlekit.{old}"), MOVED[old].split()
    assert not (PACKAGE / f"{old.replace('.', '/')}.py").exists()
    if len(heirs) == 1:
        assert module is importlib.import_module(f"paddlekit.{heirs[0]}")
    for heir in (importlib.import_module(f"paddlekit.{name}") for name in heirs):
        assert all(hasattr(module, name) for name in vars(heir) if not name.startswith("_"))


def test_old_paths_work_in_scripts_and_pickles():
    step = pickle.loads(b"cpaddlekit.transforms.classification\nCenterCrop\n.")
    assert step is paddlekit.cls.transforms.CenterCrop
    code = "from paddlekit.datasets import voc; from paddlekit.metrics.coco import coco_scores; "
    assert run_script(code + "print(voc.VOCDetection.__name__)").strip() == "VOCDetection"
