"""Reads a list of numbers from a command-line option."""

import click


def numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    """A click callback that turns '30,60' or '[30, 60]' into a list."""
    if text is None:
        return None
    try:
        return [int(part) for part in text.strip("[]() ").split(",") if part.strip()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not whole numbers with commas between.") from None
