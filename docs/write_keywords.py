"""Writes paddlekit/options/keywords.py from the training options: `make reference`.

Type checkers and editors read source and run none, so `**settings` needs the names spelt out.
"""

from pathlib import Path

from paddlekit.io import atomic
from paddlekit.options import settings
from paddlekit.options.settings import OPTIONS, TrainSettings

MODULE = Path(settings.__file__).with_name("keywords.py")
IN_EVERY_SIGNATURE = ("num_epochs", "train_batch_size")
NAMED_BY_WORKFLOWS = ("save_dir", "resume_checkpoint", "seed", "devices")
OPENING = '''"""The training options as keywords. `make reference` writes it from settings.py."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from paddlekit.io.atomic import PathLike
from paddlekit.options.kinds import (
    Callback,
    DetectionMetric,
    Devices,
    OptimizerChoice,
    ScheduleName,
    Teacher,
    WarmupName,
)
'''


def typed_dict(heading: str, text: str, names: list[str]) -> str:
    fields = "".join(f"    {name}: {TrainSettings.__annotations__[name]}\n" for name in names)
    fields = fields.replace("'", '"')  # as the formatter quotes a Literal's choices
    return f'\n\nclass {heading}:\n    """{text}"""\n\n{fields}'


def source() -> str:
    free = [name for name in OPTIONS if name not in (*IN_EVERY_SIGNATURE, *NAMED_BY_WORKFLOWS)]
    return (
        OPENING
        + typed_dict("Settings(TypedDict, total=False)", "For `paddlekit.train` and `prune`.", free)
        + typed_dict(
            "TrainOptions(Settings, total=False)",
            "For a model's `train`.",
            list(NAMED_BY_WORKFLOWS),
        )
    )


if __name__ == "__main__":
    atomic.write_file(MODULE, source().encode())
