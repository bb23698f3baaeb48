"""The `bench` command: parse, call, print."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from pt2bench.cli import ab, calibrating, ci, comparing, measuring, stored, surveying, tuning
from pt2bench.cli.parsing import call
from pt2bench.errors import InputError, unknown

COMMANDS = [
    measuring.run,
    tuning.tune,
    surveying.list_scenarios,
    surveying.doctor,
    stored.show,
    stored.merge,
    stored.compare,
    ab.ab,
    comparing.bisect,
    stored.history,
    comparing.nightly,
    stored.accept,
    stored.notify,
    ci.ci,
    stored.site,
    stored.report,
    stored.export,
    calibrating.calibrate,
]


class CommandGroup(click.Group):
    """A group that lists its commands in the given order, and suggests only a close one."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in self.commands:
            raise unknown("command", cmd_name, self.commands)
        return self.commands[cmd_name]


bench = CommandGroup(
    "bench",
    commands=COMMANDS,
    help="Checked microbenchmarks for PyTorch 2. `bench COMMAND --help` gives the options.",
    epilog="Exit status: 0 fine, 1 a finding, 2 bad usage or input, 3 left unsettled.",
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    if argv is None:
        argv = sys.argv[1:]
    if not argv:
        print(bench.get_help(click.Context(bench, info_name="bench")), file=sys.stderr)
        return 2
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    warnings.showwarning = _show_warning
    try:
        status = call(bench, argv, name="bench")
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more at exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (InputError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("bench: interrupted; finished rows are stored", file=sys.stderr)
        return 128 + signal.SIGINT
    return status


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"bench: {message}", file=sys.stderr)
