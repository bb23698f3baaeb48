"""Calls a click command, and turns its complaints into `InputError`."""

import contextlib
from collections.abc import Iterator, Sequence

import click

from pt2bench.errors import InputError, unknown

HELP_FLAGS = ["-h", "--help"]
HELP_WIDTH = 100


def call(command: click.Command, words: Sequence[str], name: str) -> int:
    """Run `command` on `words`, and return its exit status.

    click's own `main` is not used, because it has other statuses for Ctrl-C and a closed pipe.
    """
    try:
        with parsed(command, words, name) as context:
            return command.invoke(context)
    except click.exceptions.Exit as after_help:
        return after_help.exit_code


@contextlib.contextmanager
def parsed(command: click.Command, words: Sequence[str], name: str) -> Iterator[click.Context]:
    """Parse `words` into a context, whose `params` are the command's arguments."""
    try:
        with command.make_context(
            name, list(words), help_option_names=HELP_FLAGS, max_content_width=HELP_WIDTH
        ) as context:
            yield context
    except click.UsageError as error:
        raise _as_input_error(error, name) from None


def _as_input_error(error: click.UsageError, name: str) -> InputError:
    if error.ctx is None:
        return InputError(f"{error.format_message().rstrip('.')}; see `{name} --help`")
    see_help = f"see `{error.ctx.command_path} --help`"
    if isinstance(error, click.NoSuchOption):
        flags = flags_of(error.ctx.command.get_params(error.ctx))
        return unknown("flag", error.option_name, flags, otherwise=see_help)
    return InputError(f"{error.format_message().rstrip('.')}; {see_help}")


def flags_of(parameters: Sequence[click.Parameter]) -> set[str]:
    """Return each spelling of each option among `parameters`."""
    flags = set()
    for parameter in parameters:
        if isinstance(parameter, click.Option):
            flags.update(parameter.opts)
    return flags
