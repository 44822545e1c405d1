"""A download from the Hugging Face Hub that goes on after the process was stopped.

The Hub's client resumes only within one call, and throws a partial file away when that ends.
"""

from collections.abc import Callable
from pathlib import Path

import filelock

from paddlekit.errors import ModelError
from paddlekit.io import atomic, workspaces


def download(
    repository: str, file: str, target: Path, check: Callable[[Path], object], revision: str
) -> Path:
    """`check` must know the file's hash, as nothing else shows that the parts belong together."""
    from huggingface_hub import file_download, utils

    url = file_download.hf_hub_url(repository, file, revision=revision)
    size = file_download.get_hf_file_metadata(url).size
    part, lock = (target.with_name(f".{target.name}.{kind}") for kind in ("part", "lock"))
    with workspaces.naming_full_disk(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(lock):
            if target.is_file():  # another process had the lock first
                return target
            with part.open("ab") as partial:
                if size is None or partial.tell() < size:
                    file_download.http_get(
                        url,
                        partial,
                        resume_size=partial.tell(),
                        headers=utils.build_hf_headers(),
                        expected_size=size,
                        displayed_filename=file,
                    )
            try:
                check(part)
            except ModelError:
                part.unlink()
                raise
            return atomic.rename(part, target)
