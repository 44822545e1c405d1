"""Reads a list of numbers from a command-line option."""

import click


def numbers(
    context: click.Context, option: click.Parameter, text: str | None, kind: type = int
) -> object:
    """A click callback that turns '30,60' or '[30, 60]' into a list."""
    if text is None:
        return None
    try:
        return [kind(part) for part in text.strip("[]() ").split(",") if part.strip()]
    except ValueError:
        wanted = "whole numbers" if kind is int else "numbers"
        raise click.BadParameter(f"{text!r} is not {wanted} with commas between.") from None
