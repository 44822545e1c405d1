"""The `paddlekit` command: options in, public calls out."""

import os
import re
import sys
from collections.abc import Sequence

import click

from paddlekit.cli import commands, compress, data, deploy, labelling, train
from paddlekit.errors import PaddlekitError, RequirementError
from paddlekit.io import workspaces
from paddlekit.version import __version__

NOT_MET, MISTAKE, INTERRUPTED = 1, 2, 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, "-v", "--version", prog_name="paddlekit")
def paddlekit() -> None:
    """From a folder of labelled images to a deployed model. Try `paddlekit demo`."""


for _module in (train, commands, data, labelling, compress, deploy):
    for _value in vars(_module).values():
        if isinstance(_value, click.Command):
            paddlekit.add_command(_value)


def main(arguments: Sequence[str] | None = None, command: click.Command | None = None) -> int:
    """Run `command`, or else the one that the arguments name, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        _run(command or _command_for(arguments), arguments)
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except click.ClickException as error:
        # Without its words, --find takes the next argument for them.
        lacks_words = isinstance(error, click.MissingParameter) and "--find" in arguments
        hint = ' --find takes words, and the images follow: --find "raccoon,cat" photos.'
        return _complain(error.format_message() + (hint if lacks_words else ""))
    except RequirementError as error:
        _complain(str(error))
        return NOT_MET
    except (PaddlekitError, OSError, MemoryError) as error:
        if "PADDLEKIT_TRACEBACK" in os.environ:
            raise
        if isinstance(error, PaddlekitError | OSError):
            return _complain(str(error))
        return _complain(f"Out of memory. Close other programs. {str(error)[-300:]}")
    return 0


def _command_for(arguments: Sequence[str]) -> click.Command:
    """Choose our commands, or PaddleX's flags if the arguments start with one of its options."""
    if set(arguments) <= {"-h", "--help"} or not arguments[0].startswith("-"):
        return paddlekit
    from paddlekit.paddlex.command_line import names_an_action, paddlex_flags

    return paddlex_flags if names_an_action(arguments) else paddlekit


def _run(command: click.Command, arguments: Sequence[str]) -> None:
    """Run the command, and unmask a Ctrl-C or a full disk that a library's own error hides."""
    try:
        command.main(list(arguments) or ["--help"], command.name, standalone_mode=False)
    except (click.Abort, click.ClickException, PaddlekitError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise click.Abort from error
        if not isinstance(error, OSError) or not error.errno or workspaces.is_disk_full(error):
            workspaces.check_temporary_room()
        raise


def _complain(message: str) -> int:
    """Print the error on one line, without the password of any address that it quotes."""
    message = re.sub(
        r"\b(rtsps?|https?):[/\\]+\S*(@|pass|pwd)\S*", r"\1://...", message, flags=re.I
    )
    click.echo(f"paddlekit: error: {' '.join(message.split())}", err=True)
    return MISTAKE
