"""Describes the command line: its commands, arguments, options and choices."""

import re
from unittest import mock

import click

from paddlekit.cli import main

# PaddleX's flags choose an action, and each must lead to a command that has it.
_PADDLEX_FLAGS = ["--export_inference", "--export_onnx", "--data_conversion", "--split_dataset"]
_PADDLEX_FLAGS += ["-e", "-eo", "-dc", "-sd"]
_TYPES = {click.types.IntParamType: "integer", click.types.FloatParamType: "number"}
_CHOICES_IN_HELP = re.compile(r"((?:\w+, )*\w+ or \w+)[.:]")


def _command_for(*arguments):
    """What the entry point would run, wherever that is defined."""
    with mock.patch.object(click.Command, "main", autospec=True) as run:
        main(arguments)
    return run.call_args.args[0]


def _parameter(parameter):
    kind, stated = parameter.type, parameter.to_info_dict()
    takes = next((name for base, name in _TYPES.items() if isinstance(kind, base)), "text")
    facts = {"takes": "nothing" if stated.get("is_flag") else takes, "default": stated["default"]}
    if stated.get("is_flag") and not parameter.secondary_opts:
        facts["default"] = bool(stated["default"])  # versions of click differ
    elif not isinstance(facts["default"], str | int | float | None):
        facts["default"] = str(facts["default"])
    choices = list(getattr(kind, "choices", ()))
    if not choices and (listed := _CHOICES_IN_HELP.match(stated.get("help") or "")):
        choices = re.split(", | or ", listed[1])
    is_option = isinstance(parameter, click.Option)
    optional = {
        "spellings": sorted(parameter.opts) if is_option and len(parameter.opts) > 1 else None,
        "negations": parameter.secondary_opts,
        "choices": choices,
        "any_case": not getattr(kind, "case_sensitive", True),
        "repeats": parameter.multiple or parameter.nargs == -1,
        "variable": parameter.envvar,
        "required": parameter.required,
    }
    limits = {"least": getattr(kind, "min", None), "most": getattr(kind, "max", None)}
    facts.update({key: value for key, value in optional.items() if value})
    return {**facts, **{key: value for key, value in limits.items() if value is not None}}


def describe_command(name, command, parent=None):
    context = click.Context(command, parent, **command.context_settings)
    own = command.get_params(context)
    arguments = [p for p in own if isinstance(p, click.Argument)]
    snapshot = {name: {"kind": "command"}}
    for position, argument in enumerate(arguments, 1):
        snapshot[f"{name} <{position}>"] = _parameter(argument)
    for option in (p for p in own if p not in arguments):
        for spelling in sorted(option.opts):
            snapshot[f"{name} {spelling}"] = _parameter(option)
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        inner = command.get_command(context, child)
        snapshot.update(describe_command(f"{name} {child}", inner, context))
    return snapshot


def describe():
    paddlex = _command_for(_PADDLEX_FLAGS[0])
    snapshot = describe_command("paddlekit", _command_for("--help"))
    snapshot.update(describe_command("paddlekit (PaddleX)", paddlex))
    actions = [flag for flag in _PADDLEX_FLAGS if _command_for(flag) is paddlex]
    snapshot["paddlekit (PaddleX)"]["actions"] = actions
    return snapshot
