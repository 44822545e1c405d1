"""The rules of docs/architecture.md that import-linter can't state."""

import ast
import graphlib
import re
from pathlib import Path

import grimp
import pytest

import paddlekit
from paddlekit import tasks

PACKAGE = Path(paddlekit.__file__).parent
MODULES = sorted(PACKAGE.rglob("*.py"))
TASK_WORDS = {
    word
    for task in tasks.every()
    for kind in task.decoders
    for word in (task.name, kind.model_type, kind.decoding)
    if word
}
# The same words, as other projects' names: a key of VIA's files, and a format of PaddleX's.
HOMONYMS = {
    "data/formats/good_parts.py": {"anomaly"},  # a verdict
    "data/formats/yolo.py": {"obb"},  # in Ultralytics' data.yaml
    "data/formats/via.py": {"regions"},
    "paddlex/api/splitting.py": {"seg"},
    "stored/foreign/paddlex2.py": {"classifier", "detector", "segmenter"},  # in its model.yml
    "stored/foreign/programs.py": {"regions"},  # a key of Paddle's programs
    # These write a model.yml for another tool's folder, and so must spell that file's values.
    "stored/foreign/paddlex2_checkpoints.py": {"regions", "masked_regions"},
    "stored/foreign/description.py": {
        *("classifier", "multilabel_classifier", "detector", "segmenter"),
        *(word for word in TASK_WORDS if word.startswith("foreign_")),
    },
    **dict.fromkeys(  # the key for an object's points, in those files and in our results
        ("data/formats/coco_keypoints.py", "data/formats/voc.py", "data/formats/yolo_pose.py"),
        frozenset({"keypoints"}),
    ),
    "workflows/evaluation.py": {"keypoints"},
    "cli/deploy.py": {"keypoints"},
}
FACADES = ["cls", "det", "seg", "anomaly", "datasets", "transforms", "deploy", "slim", "tools"]
FACADES += ["converter", "utils", "cv", "v2"]
NAMING = re.compile(
    r"from [\w.]+ import .*"
    r"|__all__ \+?= (\[[\w', ]*\]|\w+\.__all__)"
    r"|\(?__getattr__(, __dir__)?\)? = (lazy|forwarded)_names\([\w.,' \[\]]*\)"
    r"|share_settings\(__name__\)"
)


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


def logic_in(statements):
    """Lines that do more than import names, list them, or hand them to `runtime/lazy.py`."""
    lines = []
    for statement in statements:
        if isinstance(statement, ast.If) and ast.unparse(statement.test).endswith("TYPE_CHECKING"):
            lines += logic_in(statement.body + statement.orelse)
        elif not NAMING.fullmatch(ast.unparse(statement)):
            lines.append(statement.lineno)
    return lines


@pytest.mark.parametrize("facade", FACADES)
def test_a_facade_holds_only_names(facade):
    files = [
        path for path in MODULES if path.relative_to(PACKAGE).with_suffix("").parts[0] == facade
    ]
    found = {path: logic_in(parsed(path).body[1:]) for path in files if path.stem != "__main__"}
    assert found and not any(found.values()), found


@pytest.mark.parametrize(
    "code",
    [
        "def f(): pass",
        "class C: pass",
        "x = 1",
        "if not TYPE_CHECKING: __getattr__ = lambda name: 1",
        "__all__ = [name for name in dir()]",
    ],
)
def test_planted_logic_is_found(code):
    assert logic_in(ast.parse(code).body) == [1]


def test_each_part_of_paddlex_has_a_layer():
    """import-linter's `exhaustive` sees only the package's top level."""
    settings = (PACKAGE.parent / "pyproject.toml").read_text("utf-8")
    layers = settings.partition("\nlayers = [")[2].partition("]")[0]
    parts = {path.stem for path in (PACKAGE / "paddlex").glob("[!_.]*")}
    assert set(re.findall(r"paddlex\.(\w+)", layers)) == parts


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
