"""The `bench` command: parse, call, print."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from pt2bench.cli import calibrating, ci, comparing, measuring, stored, surveying, tuning
from pt2bench.cli.options import COMMANDS, Parser
from pt2bench.errors import InputError, unknown

MODULES = (calibrating, ci, comparing, measuring, stored, surveying, tuning)


def usage() -> str:
    lines = [f"  {name:<10} {job}" for name, job in COMMANDS.items()]
    return "\n".join(
        [
            "usage: bench COMMAND [options]",
            "",
            "Checked microbenchmarks for PyTorch 2. `bench COMMAND --help` gives the options.",
            "",
            *lines,
            "",
            "Exit status: 0 fine, 1 a finding, 2 bad usage or input, 3 left unsettled.",
        ]
    )


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or arguments[0] in ("-h", "--help"):
        print(usage(), file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    warnings.showwarning = _show_warning
    try:
        if arguments[0] not in COMMANDS:
            raise unknown("command", arguments[0], COMMANDS)
        name = f"{arguments[0]}_command"
        command = next(getattr(module, name) for module in MODULES if hasattr(module, name))
        status = command(Parser(arguments[0]), arguments[1:])
        sys.stdout.flush()
    except BrokenPipeError:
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
