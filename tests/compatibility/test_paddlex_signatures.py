"""PaddleX's names keep their parameters, order and defaults. docs/migrating.md has the rest."""

import ast
import functools
import inspect
import json
import operator
import re

import paddlekit as pdx

DIFFERENCES = {("converter.export_onnx_model", "opset_version"): 17}


def evaluated(source):
    if source is None:
        return inspect.Parameter.empty
    if re.fullmatch(r"[\d.]+ / [\d.]+", source):
        return operator.truediv(*map(float, source.split("/")))
    return ast.literal_eval(source)


def test_signatures(reference):
    signatures = json.loads((reference / "paddlex-1.3/api.json").read_text("utf-8"))
    wrong, checked = [], 0
    for name, theirs in signatures.items():
        try:
            ours = inspect.signature(functools.reduce(getattr, name.split("."), pdx))
        except AttributeError:
            wrong.append(name)
            continue
        positional = [
            (p.name, p.default)
            for p in ours.parameters.values()
            if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self"
        ]
        expected = [
            (key, DIFFERENCES.get((name, key), evaluated(default))) for key, default in theirs
        ]
        checked += 1
        if positional != expected:
            wrong.append((name, positional, expected))
    assert not wrong
    assert checked > 300
