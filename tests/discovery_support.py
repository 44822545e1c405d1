"""Small folders from a line of names, and what reading one says."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from data_support import photo, write
from public_layouts import mask

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.runtime import logging

needs_links = pytest.mark.skipif(os.name == "nt", reason="links take a privilege on Windows")
needs_any_bytes = pytest.mark.skipif(sys.platform != "linux", reason="names must be Unicode")


def build(files, root="data", count=4):
    """Each name with `{}` is written `count` times. A content of None is a photo, 'mask' a mask."""
    for name, content in files.items():
        for number in range(count if "{" in name else 1):
            path = Path(root, name.format(number))
            if content is None:
                photo(path)
            elif content == "mask":
                mask(path, 1)
            else:
                write(path, content)
    return Path(root)


def photos(*names):
    return dict.fromkeys(names)


def rows(header, *patterns, count=4):
    return "\n".join([header, *(p.format(n, n % 2) for p in patterns for n in range(count))])


class Read(NamedTuple):
    found: FolderData
    said: str

    @property
    def sizes(self):
        return {split: len(part) for split, part in self.found.splits.items()}


def read(root="data", kind=None, format=None, encoding=None):
    said = []
    token = logging.listener.set(said.append)
    try:
        found = read_folder(root, kind, format, ReadContext(encoding))
    finally:
        logging.listener.reset(token)
    return Read(found, "\n".join(said).replace(os.sep, "/"))
