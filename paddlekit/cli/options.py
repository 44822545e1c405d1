"""Options and output that several commands share."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar, get_args

import click

from paddlekit import tasks
from paddlekit.io.text.streams import json_pieces
from paddlekit.options.number_lists import numbers
from paddlekit.runtime.names import FORMATS, SplitName
from paddlekit.runtime.tables import table

Command = Callable[..., object]
_Place = TypeVar("_Place", str, Path)

_SPLITS = get_args(SplitName)
PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)


class Report(NamedTuple):
    """What a command found: `data` for --json, `lines` for a person, and any late failure.

    Both may be iterators, which are printed as they come. Only one of them is read.
    """

    data: object
    lines: Iterable[str]
    error: Exception | None = None


def reports(command: Callable[..., Report]) -> Callable[..., None]:
    """Add --json, and keep stdout for the command's report alone."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @functools.wraps(command)
    def run(as_json: bool, **options: object) -> None:
        output, encoding = sys.stdout, sys.stdout.encoding or "utf-8"
        with contextlib.redirect_stdout(sys.stderr):
            report = command(**options)
            for text in (
                json_pieces(report.data) if as_json else (f"{line}\n" for line in report.lines)
            ):
                click.echo(
                    text.encode(encoding, "backslashreplace").decode(encoding), output, nl=False
                )
        if report.error:
            raise report.error

    return run


def summary(values: Mapping[str, object]) -> Report:
    return Report(values, table(list(values.items())))


def listing(rows: Sequence[Mapping[str, object]], error: Exception | None = None) -> Report:
    """Report rows that have the same keys, as a table under those keys."""
    return Report(rows, table([list(rows[0]), *(list(row.values()) for row in rows)]), error)


def _devices(context: click.Context, option: click.Parameter, text: str | None) -> object:
    if text is None or text.isalpha():
        return text
    return int(text) if text.isdecimal() else numbers(context, option, text)


devices = click.option(
    "--devices", callback=_devices, help="auto, cpu, a count, or GPU ids such as 0,1 or [2]."
)
folders = click.argument("data", type=PATH, nargs=-1, required=True)
task = click.option("--task", type=click.Choice(tasks.NAMES), help="By default, what DATA is for.")
split = click.option("--split", type=click.Choice(_SPLITS), default="val", show_default=True)
ignore = click.option(
    "--ignore",
    multiple=True,
    metavar="CLASS",
    help="A class that marks what nobody labelled, as DontCare does. Repeat it for several.",
)
find = click.option(
    "--find",
    multiple=True,
    metavar="WORDS",
    callback=lambda context, option, texts: texts or None,
    help='For OWLViT, what to find: "raccoon,cat", or NAME=WORDS, or NAME=CROPS for a file or a '
    "folder of examples. May be repeated.",
)
score_threshold = click.option(
    "--score-threshold",
    type=click.FloatRange(0, 1),
    help="One threshold for every class, in place of the model's own.",
)
_format = click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="DATA's format, where it can be read in two ways.",
)
_encoding = click.option(
    "--encoding", help="Of DATA's text files, such as gbk or cp1251. By default it is guessed."
)


def model_or_finder(model: Path | None, find: object) -> Path:
    from paddlekit.loading import FINDER

    if model is None and not find:
        raise click.UsageError("Missing argument 'MODEL'.")
    return model or Path(FINDER)


def model_and_rest(arguments: tuple[_Place, ...], find: object) -> tuple[Path, tuple[_Place, ...]]:
    """Take MODEL from the start of the arguments. With --find it may be left out."""
    from paddlekit.loading import FINDER, names_a_model

    if find and not names_a_model(arguments[0]):
        return Path(FINDER), arguments
    return Path(arguments[0]), arguments[1:]


def pairs(command: Command) -> Command:
    text = "Read the images as pairs, or singly. By default their names decide."
    return click.option("--pairs/--no-pairs", default=None, help=text)(command)


def reading(command: Command) -> Command:
    """Add --format and --encoding, which every command that reads a dataset takes."""
    return _format(_encoding(command))
