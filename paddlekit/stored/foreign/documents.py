"""Parses another tool's YAML, whose Python tags are never followed."""

import yaml

from paddlekit.io.text.markup import load_yaml

_PYTHON = "tag:yaml.org,2002:python/"


class _InertLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads Python's tuples and ordered dictionaries, and any other object as its tag's text.

    So an object does no harm where nothing reads it, and is named where a value is needed.
    """


def _inert(loader: yaml.SafeLoader, tag: str, node: yaml.Node) -> object:
    name = tag.removeprefix(_PYTHON)
    if isinstance(node, yaml.SequenceNode) and name == "tuple":
        return loader.construct_sequence(node, deep=True)
    if isinstance(node, yaml.SequenceNode) and name == "object/apply:collections.OrderedDict":
        return dict(*loader.construct_sequence(node, deep=True))
    if isinstance(node, yaml.ScalarNode) and name in ("str", "unicode"):
        return node.value
    return f"<{name}>"


_InertLoader.add_multi_constructor("", _inert)


def parsed(text: str) -> object:
    try:
        return load_yaml(text, _InertLoader)
    except TypeError as error:  # from an ordered dictionary that holds no pairs
        raise ValueError(str(error)) from error
