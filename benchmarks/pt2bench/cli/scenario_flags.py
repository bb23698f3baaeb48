"""The flags that come from the fields of scenarios' cases.

A field is always set by `--case-NAME`, and by `--NAME` too unless that is an option of the command.
"""

from collections.abc import Sequence, Set
from typing import Any

import click

from pt2bench.cases import Parameter, as_text, parameters
from pt2bench.errors import InputError
from pt2bench.measure.plan import FOR_ANY_SCENARIO
from pt2bench.scenario import Scenario


class ScenarioFlags:
    """The click options for some scenarios' fields, beside a command's own `option_flags`."""

    def __init__(self, scenarios: Sequence[Scenario[Any]], option_flags: Set[str]) -> None:
        self.scenarios = scenarios
        self.option_flags = option_flags
        self.fields: dict[str, Parameter] = {}
        for scenario in scenarios:
            for field in _own_fields(scenario):
                self.fields.setdefault(field.name, field)
        self.options = self._make_options()

    def clashes(self) -> list[Parameter]:
        """Return the fields that are named like an option of the command."""
        return [field for field in self.fields.values() if field.flag in self.option_flags]

    def take_values(self, arguments: dict[str, Any]) -> dict[str, str]:
        """Remove the fields from a command's parsed arguments, and return those that were given."""
        values = {}
        for name, field in self.fields.items():
            value = arguments.pop(f"field_{name}")
            if arguments.pop(f"without_{name}", False):
                if value is not None:
                    flag = self._flag(field)
                    raise InputError(f"give either {flag} or {_negated(flag)}")
                value = "false"
            if value is not None:
                values[name] = value
        return values

    def write_help(self, formatter: click.HelpFormatter) -> None:
        for scenario in self.scenarios:
            lines = [
                (f"{self._flag(field)} {_metavar(field)}", _help(field))
                for field in _own_fields(scenario)
            ]
            if lines:
                with formatter.section(f"Flags of {scenario.name} (a comma list sweeps)"):
                    formatter.write_dl(lines)

    def _flag(self, field: Parameter) -> str:
        """Return the shortest flag that sets the field."""
        return field.case_flag if field.flag in self.option_flags else field.flag

    def _make_options(self) -> list[click.Option]:
        # These come before any second spelling, in case a field is named `case_x` or `no_x`.
        taken = {*self.option_flags, *map(self._flag, self.fields.values())}
        options = []
        for name, field in self.fields.items():
            flag = self._flag(field)
            spellings = [f"field_{name}", flag]
            if field.case_flag not in taken:
                spellings.append(field.case_flag)
            if field.kind is not bool:
                options.append(click.Option(spellings, hidden=True))
                continue
            options.append(click.Option(spellings, is_flag=False, flag_value="true", hidden=True))
            if _negated(flag) not in taken:
                negation = [f"without_{name}", _negated(flag)]
                options.append(click.Option(negation, is_flag=True, hidden=True))
        return options


def _own_fields(scenario: Scenario[Any]) -> list[Parameter]:
    """Return the fields that `--backend` and `--tolerance` do not already set."""
    return [field for name, field in parameters(scenario).items() if name not in FOR_ANY_SCENARIO]


def _negated(flag: str) -> str:
    return "--no-" + flag.removeprefix("--")


def _metavar(field: Parameter) -> str:
    if field.file:
        return "FILE"
    if field.kind is bool:
        return "[BOOL]"
    if field.choices:
        single = "|".join(field.choices)
    else:
        single = {int: "N", float: "X"}.get(field.kind, "NAME")
    return f"{single}:{single}" if field.is_stream else single


def _help(field: Parameter) -> str:
    if field.default in (None, ()):
        return field.help
    return f"{field.help} (default: {as_text(field.default)})".strip()
