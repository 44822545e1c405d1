"""Writes reference.md from the commands' options and the public names: `make reference`."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from paddlekit import Model
from paddlekit.cli import paddlekit as commands
from paddlekit.io import atomic
from paddlekit.options.settings import DEFAULTS, OPTIONS

PAGE = Path(__file__).with_name("reference.md")
MODULES = [
    "",
    *(f".{task}{part}" for task in ("cls", "det", "seg") for part in ("", ".transforms")),
    *(f".{name}" for name in ("datasets", "transforms", "deploy", "converter", "slim")),
    *(f".{name}" for name in ("slim.prune", "interpret", "tools", "utils", "errors")),
]
# Those that users call, or define for a network or hook of their own.
METHODS = """
    train predict batch_predict overlap_tile_predict evaluate save_model get_model_info
    export_inference_model export_onnx_model export_quant_model net_initialize train_loop
    build_program build_train_data_loader arrange_transforms build_net collate loss decode
    before_train after_step after_evaluation after_epoch after_train state_dict load_state_dict
    add_augmenters generator set_num_samples add_negative_samples analysis cal_clipped_mean_std
    convert __call__ counts crops plot save to_rows to_json to_supervision encode
"""
SHARED_TEXT = ("predict", "batch_predict", "overlap_tile_predict", "evaluate")
OPENING = """# Reference

`make reference` writes this page from the code. A method is listed once, under the first class that
has it. For a function's arguments and an example, ask Python, as in `help(pdx.train)`.
"""


def is_ours(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("paddlekit")


def signature(function: Any) -> str:
    """Without annotations, which each version of Python spells in its own way."""
    parameters = inspect.signature(getattr(function, "__wrapped__", function)).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    if own := getattr(function, "defaults", None):  # a `train`, whose options are listed once
        bare = [p for p in bare if p.kind is not p.KEYWORD_ONLY or own[p.name] != DEFAULTS[p.name]]
        bare.append(inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD))
    return str(inspect.Signature(bare))


def opening(text: str | None) -> str:
    """Cut a docstring before its arguments and its example, which `help()` shows."""
    return " ".join(re.split(r"^\s*(?:Args|Example):$", text or "", flags=re.M)[0].split())


def entry(name: str, call: Any, text: str | None, indent: str = "") -> str:
    words = opening(text)
    return f"{indent}- `{name}{signature(call) if call else ''}`{f': {words}' if words else ''}"


def methods(kind: type, listed: set[Any]) -> Iterator[str]:
    for name in METHODS.split():
        method = getattr(kind, name, None)
        if name == "__call__" and not (method and hasattr(kind, "pipeline")):
            continue  # a transform's is PaddleX's calling convention
        # A subclass's own version is news only if it is called in another way.
        family = next((base for base in kind.__mro__[::-1] if hasattr(base, name)), None)
        if callable(method) and (key := (family, name, signature(method))) not in listed:
            listed.add(key)
            text = inspect.getdoc(method) if name in SHARED_TEXT else method.__doc__
            if name in SHARED_TEXT and kind is not Model:
                is_same = opening(text) == opening(inspect.getdoc(getattr(Model, name)))
                text = "See `Model`." if is_same else text
            yield entry(f".{name}", method, text, "  ")


def description(kind: type) -> str | None:
    """A task's transform may take all of its behaviour, and so its words, from a shared one."""
    base = kind.__mro__[1]
    return kind.__doc__ or (base.__doc__ if base.__module__.endswith(".shared") else None)


def names_in(module: Any, listed: set[Any]) -> Iterator[str]:
    own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
    names = [name for name in getattr(module, "__all__", own) if not name.startswith("_")]
    for name in sorted(
        names, key=lambda name: (not name.startswith("Base") and name != "Dataset", name)
    ):
        value = getattr(module, name)
        if inspect.isclass(value) and is_ours(value):
            yield entry(
                name, value.__init__ if is_ours(value.__init__) else None, description(value)
            )
            yield from methods(value, listed)
        elif inspect.isfunction(value):
            yield entry(name, value, value.__doc__)


def command_lines(command: click.Command) -> Iterator[str]:
    arguments = [p.human_readable_name for p in command.params if isinstance(p, click.Argument)]
    yield from ("", f"### `{' '.join(['paddlekit', str(command.name), *arguments])}`", "")
    yield from (" ".join((command.help or "").split()), "")
    for option in (p for p in command.params if isinstance(p, click.Option) and not p.hidden):
        choices = "|".join(map(str, getattr(option.type, "choices", ())))
        usage = f"{', '.join(option.opts + option.secondary_opts)} {choices}".strip()
        default = f"The default is {option.default}." if option.show_default else ""
        yield entry(usage, None, f"{option.help or ''} {default}")


def option_lines() -> Iterator[str]:
    for name, option in OPTIONS.items():
        default = "" if name == "num_epochs" else f"={DEFAULTS[name]!r}"
        yield entry(f"{name}{default}", None, option.help)


def page() -> str:
    lines, listed = [OPENING, "## Commands"], set()
    for name in sorted(commands.commands):
        lines += command_lines(commands.commands[name])
    lines += [
        "",
        "## Training options",
        "",
        "`pdx.train` chooses its own values. A model's `train` has these defaults, unless its",
        "signature gives others. [Training](training.md#controls) says more.",
        "",
    ]
    lines += option_lines()
    for suffix in MODULES:
        module = importlib.import_module(f"paddlekit{suffix}")
        lines += ["", f"## `pdx{suffix}`", "", *names_in(module, listed)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    atomic.write_file(PAGE, page().encode())
