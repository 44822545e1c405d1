"""Reads XML and YAML from strangers: nothing in them is run, fetched or blown up."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from paddlekit.errors import DataError
from paddlekit.io.text.encodings import read_text

MAX_NESTING = 32
MAX_NODES = 16 << 20


def load_yaml(text: str, loader: type[yaml.BaseLoader | yaml.SafeLoader | yaml.CSafeLoader]) -> Any:
    """Parses YAML, after checking that it is not too deep and that its aliases stay small."""
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, loader):
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, count))
            sizes[event.anchor] = MAX_NODES  # an alias to an open node is a cycle
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = count - start
        if len(open_nodes) > MAX_NESTING or count > MAX_NODES:
            raise ValueError(f"it nests over {MAX_NESTING} deep, or its aliases expand too far")
    return yaml.load(text, loader)


class _ShallowTree(ElementTree.TreeBuilder):
    depth = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> ElementTree.Element:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ElementTree.ParseError(f"it nests over {MAX_NESTING} deep")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> ElementTree.Element:
        self.depth -= 1
        return super().end(tag)


def read_xml(path: Path, max_bytes: int, encoding: str | None = None) -> ElementTree.Element:
    # The declaration goes, because editors change a file's encoding and leave it as it was.
    text = re.sub(r"^\s*<\?xml[^>]*\?>", "", read_text(path, max_bytes, encoding))
    if "<!ENTITY" in text:
        raise DataError(f"{path} defines XML entities, which are never expanded. Remove them.")
    try:
        return ElementTree.fromstring(text, ElementTree.XMLParser(target=_ShallowTree()))
    except ElementTree.ParseError as error:
        raise DataError(
            f"{path} is not valid XML: {error}. Repair it or label it again."
        ) from error
