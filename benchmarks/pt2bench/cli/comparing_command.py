"""The kind of command that compares two sides. It imports scenarios from the working tree."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from pt2bench.cli.scenario_command import OptionTexts, ScenarioCommand
from pt2bench.errors import InputError
from pt2bench.processes.provenance import Provenance
from pt2bench.processes.trees import Tree, imported_here, open_tree
from pt2bench.registry import load_scenario
from pt2bench.scenario import Scenario


class ComparingCommand(ScenarioCommand):
    """A command during which this process takes the repository's packages before installed ones.

    Its function gets `built`: the working tree's built copy, if a scenario could not be imported
    without one. Its `--budget` is for pairs, so that is no part of its request.
    """

    def __init__(
        self, *args: Any, imports_as_installed: Callable[[OptionTexts], bool], **kwargs: Any
    ) -> None:
        """`imports_as_installed` says when, without a build, to import as any process would."""
        super().__init__(*args, own_arguments=["budget"], **kwargs)
        self.imports_as_installed = imports_as_installed

    def load_scenarios(
        self, ctx: click.Context, sources: Sequence[str], given: OptionTexts
    ) -> list[Scenario[Any]]:
        build = str(given.get("--build", ""))
        if self.imports_as_installed(given) and not build:
            ctx.params["built"] = None
            return super().load_scenarios(ctx, sources, given)
        scenarios, built = ctx.with_resource(_imported_from_working_tree(sources, build))
        ctx.params["built"] = built
        return scenarios


@contextlib.contextmanager
def _imported_from_working_tree(
    sources: Sequence[str], build: str
) -> Iterator[tuple[list[Scenario[Any]], Tree | None]]:
    """Yield the scenarios, and the built copy of the tree if importing them needed one."""
    with tempfile.TemporaryDirectory(prefix="pt2bench-imports-") as folder:
        log = Path(folder) / "imports.jsonl"
        with open_tree() as tree, imported_here(tree, log):
            try:
                scenarios = [load_scenario(source) for source in sources]
            except InputError as error:
                an_import_failed = error.__cause__ is not None
                if not an_import_failed:
                    raise
                if not build:
                    Provenance(tree, log).require_own_code()
                    raise
            else:
                yield scenarios, None
                return
        with open_tree(build_command=build) as tree, imported_here(tree, log):
            yield [load_scenario(source) for source in sources], tree


def write_to_each(files: Sequence[Path], text: str) -> None:
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text + "\n")
