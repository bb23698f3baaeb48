"""Parses a comparison's arguments, which imports its scenarios, with the working tree's code."""

import argparse
import contextlib
import copy
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pt2bench.cli.options import Parser
from pt2bench.errors import InputError
from pt2bench.measure.plan import Request
from pt2bench.processes.provenance import Provenance
from pt2bench.processes.trees import Tree, imported_here, open_tree


@dataclass(frozen=True)
class Parsed:
    request: Request
    options: argparse.Namespace
    built: Tree | None = None
    """The working tree's built copy, if a scenario could not be imported without one."""


def last_value(argv: Sequence[str], *flags: str) -> str | None:
    """Return an option's value before the scenarios, which add flags, have been imported."""
    value = None
    for word, following in zip(argv, [*argv[1:], None], strict=False):
        flag, equals, attached = word.partition("=")
        if flag in flags:
            value = attached if equals else following
    return value


@contextlib.contextmanager
def parsing(parser: Parser, argv: Sequence[str], as_installed: bool) -> Iterator[Parsed]:
    """Until it ends, this process takes the repository's packages before installed copies.

    With `as_installed`, and unless there is a build, it imports as any other process would.
    """
    build = last_value(argv, "--gate-build") or last_value(argv, "--build")
    if as_installed and not build:
        yield Parsed(*parser.parse_request(argv))
        return
    with tempfile.TemporaryDirectory(prefix="pt2bench-imports-") as folder:
        log = Path(folder) / "imports.jsonl"
        with open_tree() as tree, imported_here(tree, log):
            try:
                parsed = Parsed(*copy.deepcopy(parser).parse_request(argv))
            except InputError as error:
                if error.__cause__ is None:  # It is a mistake in the arguments, not an import.
                    raise
                if not build:
                    Provenance(tree, log).require_own_code()
                    raise
            else:
                yield parsed
                return
        with open_tree(build_command=build) as tree, imported_here(tree, log):
            yield Parsed(*parser.parse_request(argv), built=tree)
