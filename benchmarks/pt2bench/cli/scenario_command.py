"""The kind of command that measures scenarios.

Its flags depend on the scenarios that it names, so its words are parsed twice: once to find the
scenarios, and again with their flags. Its function gets what to measure as one `request`.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import click

from pt2bench.cases import with_option_of_same_name
from pt2bench.cli.parsing import flags_of
from pt2bench.cli.scenario_flags import ScenarioFlags
from pt2bench.measure.plan import FOR_ANY_SCENARIO
from pt2bench.measure.request import Request
from pt2bench.registry import BUILT_IN, load_scenario
from pt2bench.scenario import Scenario

# Their values are Python files, but not scenarios.
FLAGS_THAT_TAKE_CODE = ("--model", "--plan", "--candidate", "--loss", "--optimizer", "--quality")
OptionTexts = Mapping[str, str | bool]
"""The command's own options that were given, by flag, as they were typed."""


class ScenarioCommand(click.Command):
    """A command with the flags of the scenarios that it names, or else of all built-in ones."""

    def __init__(
        self,
        *args: Any,
        scenario: str | None = None,
        own_arguments: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        """`scenario` is for a command that always measures the same one.

        `own_arguments` go to the command's function, though `Request` has fields of those names.
        """
        super().__init__(*args, **kwargs)
        self.scenario = scenario
        self.own_arguments = own_arguments

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given, other_words = self.first_pass(args)
        if self.scenario:
            named = [self.scenario]
        else:
            named = [word for word in other_words if _names_a_scenario(word)]
        try:
            scenarios = self.load_scenarios(ctx, named or BUILT_IN, given)
            flags = ScenarioFlags(scenarios, flags_of(super().get_params(ctx)))
            ctx.obj = _Parse(flags, any_scenario_is_named=bool(named))
            leftover = self._second_pass(ctx, args, flags)
            ctx.params["request"] = self._take_request(ctx.params, flags, given)
        except BaseException:
            ctx.close()  # click closes only a context that was parsed to the end.
            raise
        return leftover

    def first_pass(self, words: Sequence[str]) -> tuple[OptionTexts, Sequence[str]]:
        """Return the command's own options, unchecked, and the words that are not theirs."""
        options = [one for one in self.params if isinstance(one, click.Option)]
        unchecked = [click.Option([one.opts[0]], is_flag=one.is_flag) for one in options]
        unchecked += [click.Option([flag]) for flag in FLAGS_THAT_TAKE_CODE]
        lenient = click.Command(self.name, params=[*unchecked], add_help_option=False)
        context = lenient.make_context(
            f"bench {self.name}", list(words), ignore_unknown_options=True, allow_extra_args=True
        )
        given = {}
        for option in unchecked:
            value = context.params[str(option.name)]
            if value is not None and value is not False:
                given[option.opts[0]] = value
        return given, context.args

    def load_scenarios(
        self, ctx: click.Context, sources: Sequence[str], given: OptionTexts
    ) -> list[Scenario[Any]]:
        return [load_scenario(source) for source in sources]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        own = super().get_params(ctx)
        if isinstance(ctx.obj, _Parse):
            return [*own, *ctx.obj.flags.options]
        return own

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if ctx.obj.any_scenario_is_named:
            ctx.obj.flags.write_help(formatter)
        else:
            formatter.write_paragraph()
            formatter.write_text(
                f"`{ctx.command_path} SCENARIO --help` adds that scenario's flags."
            )

    def _second_pass(self, ctx: click.Context, words: list[str], flags: ScenarioFlags) -> list[str]:
        try:
            return super().parse_args(ctx, words)
        except click.BadParameter as error:
            for field in flags.clashes():
                if error.param and field.flag in error.param.opts:
                    message = f"{error.message} ({field.case_flag} sets the scenario's field)"
                    raise click.BadParameter(message, ctx, error.param) from None
            raise

    def _take_request(
        self, arguments: dict[str, Any], flags: ScenarioFlags, given: OptionTexts
    ) -> Request:
        """Move all that says what to measure out of the command's arguments."""
        values: dict[str, Any] = {}
        for name in sorted(FOR_ANY_SCENARIO):
            value = arguments.pop(name)
            if value is not None:
                values[name] = value
        values.update(flags.take_values(arguments))

        if self.scenario:
            scenarios = [self.scenario]
        else:
            scenarios = list(arguments.pop("scenarios"))
            for name, field in flags.fields.items():
                # In `--gqa compile-granularity`, the word after the switch is not its value.
                if field.kind is bool and _names_a_scenario(values.get(name, "")):
                    scenarios.append(values[name])
                    values[name] = "true"

        for field in flags.clashes():
            if field.flag in given:
                values = with_option_of_same_name(values, field.name, arguments.get(field.name))

        settings = {}
        for setting in dataclasses.fields(Request):
            if setting.name in arguments and setting.name not in self.own_arguments:
                settings[setting.name] = arguments.pop(setting.name)
        settings["variants"] = list(settings["variants"])
        settings["cases"] = list(settings["cases"])
        return Request(scenarios=scenarios, flags=values, **settings)


@dataclasses.dataclass(frozen=True)
class _Parse:
    """What the first pass found, for the second pass and the help."""

    flags: ScenarioFlags
    any_scenario_is_named: bool


def _names_a_scenario(word: str) -> bool:
    return word in BUILT_IN or (word.endswith(".py") and not word.startswith("-"))
