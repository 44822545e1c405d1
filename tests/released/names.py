"""Describes the public Python names, without annotations or the modules that define them."""

import importlib
import inspect
from pathlib import Path

import paddlekit as pdx
from paddlekit.datasets import generated
from released.history import STORED

# This one is public though no `__all__` lists it, and of that one only PaddleX's names are.
_UNLISTED = "paddlekit.datasets.generated"
_ONLY = {pdx.utils.logging.__name__: ["debug", "error", "info", "warning"]}
_PROTOCOLS = {"__call__", "__getitem__", "__iter__", "__len__"}
_WITH_VALUES = {"SHAPES", "every_rank", "log_level", "model_type", "pretrain_dir"}
_ABSENT = object()
# For constructors that need them. Any other argument is a size.
_ARGUMENTS = {
    "anchor_masks": [[0]],
    "anchors": [[8, 8]],
    "downsample_ratios": [8],
    "input_shape": [224, 224],
    "mode": "train",
    "names": [],
    "model_dir": STORED / "format-1/onnx",
}


def _is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "paddlekit"


def _plain(value):
    """As a caller sees it: a tuple is as good as a list, and an object has no address."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Path):
        return value.as_posix()
    is_plain = value is None or isinstance(value, str | int | float)
    return value if is_plain else f"<{getattr(value, '__name__', type(value).__name__)}>"


def parameters(function, skip=0):
    """As Python spells them: ['a', '/', 'b=1', '*', 'c', '**rest']."""
    own = list(inspect.signature(function).parameters.values())[skip:]
    words = []
    for position, parameter in enumerate(own):
        before, kind = own[position - 1].kind if position else None, parameter.kind
        if kind is parameter.KEYWORD_ONLY and before not in (kind, parameter.VAR_POSITIONAL):
            words.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(kind, "")
        has_default = parameter.default is not parameter.empty
        default = f"={_plain(parameter.default)!r}" if has_default else ""
        words.append(f"{stars}{parameter.name}{default}")
    if count := sum(parameter.kind is parameter.POSITIONAL_ONLY for parameter in own):
        words.insert(count, "/")
    return words


def _constructor(kind):
    if inspect.isfunction(kind.__init__):
        return parameters(kind.__init__, skip=1)
    return ["*args"] if issubclass(kind, BaseException) else parameters(kind)


class Examples:
    """An instance of each class, since only that shows the attributes that it sets."""

    def __init__(self, scratch):
        self._scratch = scratch

    def _dataset(self, name, kind):
        generate, task = {
            "CocoDetection": (generated.generate_instances, pdx.det),
            "ImageNet": (generated.generate_shapes, pdx.cls),
            "Seg": (generated.generate_label_maps, None),
            "SegDataset": (generated.generate_label_maps, pdx.seg),
            "VOCDetection": (generated.generate_scenes, pdx.det),
        }[name]
        root = generate(self._scratch / name, train=2, val=1, side=32)
        files = [root, root / "train_list.txt", root / "labels.txt"]
        if name == "CocoDetection":
            files = [root / "JPEGImages", root / "train.json"]
        if task is None:
            return kind(*files)
        return kind(*files, task.transforms.Compose([task.transforms.Normalize()]))

    def of(self, name, kind):
        """None for a base class, and for a dataset that paddlekit has no generator for."""
        home, _, own = name.rpartition(".")
        if own.startswith(("Base", "ChangeDet", "Dataset", "EasyData", "Model")):
            return None
        if home.startswith("paddlekit.datasets"):
            return self._dataset(own, kind)
        known = dict(_ARGUMENTS)
        if own == "Compose":
            known["transforms"] = [importlib.import_module(home).Normalize()]
        needed = [word for word in _constructor(kind) if word.isidentifier()]
        if own == "AlexNet":
            needed.append("input_shape")
        if own.startswith("Arrange"):
            needed.append("mode")
        return kind(**{word: known.get(word, 32) for word in needed})


def _names_in(module):
    if module.__name__ in _ONLY:
        return _ONLY[module.__name__]
    if hasattr(module, "__all__"):
        return sorted(module.__all__)
    return sorted(
        name
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (name in _WITH_VALUES or getattr(value, "__module__", "") == module.__name__)
    )


def member_names(kind, instance):
    names = {name for base in kind.__mro__ if _is_ours(base) for name in vars(base)}
    names.update(getattr(instance, "__dict__", ()))
    return sorted(name for name in names if not name.startswith("_") or name in _PROTOCOLS)


def public_names(examples, module=pdx):
    """Every public name, each class followed by its members."""
    values = {f"{module.__name__}.{name}": getattr(module, name) for name in _names_in(module)}
    if module is pdx:
        values[_UNLISTED] = generated
    # Bases first, so that the stored file gives shared members under their names.
    for name in sorted(values, key=lambda n: (inspect.ismodule(values[n]), ".Base" not in n, n)):
        yield name
        if inspect.ismodule(value := values[name]):
            yield from public_names(examples, value)
        elif inspect.isclass(value):
            yield from (f"{name}.{m}" for m in member_names(value, examples.of(name, value)))


def describe_member(kind, instance, name):
    """None if it is absent. Properties are not read, as some build a network."""
    found = inspect.getattr_static(kind if instance is None else instance, name, _ABSENT)
    if found is _ABSENT:
        return None
    is_own = name in getattr(instance, "__dict__", ())
    if not is_own and inspect.isroutine(getattr(kind, name)):
        is_bound = isinstance(found, staticmethod | classmethod)
        return {"parameters": parameters(getattr(kind, name), skip=0 if is_bound else 1)}
    facts = {"kind": "attribute"}
    if is_own or getattr(found, "fset", None):
        facts["settable"] = True
    if name in _WITH_VALUES and instance is not None:
        facts["value"] = _plain(getattr(instance, name))
    return facts


def _can_import(name):
    """`from paddlekit.x import y` needs more than an attribute `x`."""
    try:
        importlib.import_module(name)
    except ModuleNotFoundError:
        return False
    return True


def describe(names, examples):
    """The facts of those names that exist. They are looked up as a user's program would."""
    snapshot, values, instances = {}, {"paddlekit": pdx}, {}
    for name in names:
        home, _, own = name.rpartition(".")
        if inspect.isclass(owner := values.get(home)):
            if home not in instances:
                instances[home] = examples.of(home, owner)
            if facts := describe_member(owner, instances[home], own):
                snapshot[name] = facts
            continue
        if owner is None or (value := getattr(owner, own, _ABSENT)) is _ABSENT:
            continue
        values[name] = value
        if inspect.ismodule(value):
            facts = {"kind": "module" if _can_import(name) else "attribute"}
        elif inspect.isclass(value):
            facts = {"kind": "class", "parameters": _constructor(value)}
        elif callable(value):
            facts = {"parameters": parameters(value)}
        else:
            facts = {"value": _plain(value)} if own in _WITH_VALUES else {"kind": "attribute"}
        if own in getattr(owner, "__all__", ()):
            facts["listed"] = True
        snapshot[name] = facts
    _add_bases(snapshot, values)
    return snapshot


def _add_bases(snapshot, values):
    """For `isinstance` and `except`. Private bases may come and go."""
    classes = {name: value for name, value in values.items() if inspect.isclass(value)}
    for name, kind in classes.items():
        bases = [other for other, base in classes.items() if base in kind.__mro__[1:]]
        bases += [base.__name__ for base in kind.__mro__[1:-1] if base.__module__ == "builtins"]
        if bases:
            snapshot[name]["bases"] = bases
