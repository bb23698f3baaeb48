"""The options that commands share, and scenarios' own flags."""

import argparse
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from pt2bench.cases import BOOLEANS, Parameter, as_text, parameters
from pt2bench.cli import COMMANDS
from pt2bench.errors import InputError, unknown
from pt2bench.measure.plan import BUDGET_SECONDS, Request
from pt2bench.registry import BUILT_IN, load_scenario
from pt2bench.report.formats import FORMATS

FLAG = "flag:"


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str) -> None:
        super().__init__(f"bench {command}", description=COMMANDS[command], allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        for word in argv:
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag not in self._option_string_actions:
                raise unknown("flag", flag, self._option_string_actions)
        return self.parse_intermixed_args(argv)

    def add_results(self, help: str = "default: results") -> None:
        self.add_argument("--results", type=Path, default=Path("results"), metavar="DIR", help=help)

    def add_budget(self) -> None:
        self.add_argument(
            "--budget",
            type=_above_zero,
            default=BUDGET_SECONDS,
            metavar="SECONDS",
            help="of pairs for each row, before it is inconclusive; default: %(default).0f",
        )

    def add_format(self) -> None:
        self.add_argument("--format", choices=FORMATS, default="table")

    def parse_request(self, argv: Sequence[str]) -> tuple[Request, argparse.Namespace]:
        """Add the options that say what to measure, and parse."""
        self._add_shared_options()
        flags = self._add_scenario_flags(argv)
        options = self.parse(_spell_out_switches(argv, flags))
        given = {
            key.removeprefix(FLAG): value
            for key, value in vars(options).items()
            if key.startswith(FLAG) and value is not None
        }
        request = Request(
            scenarios=options.scenarios,
            preset=options.preset,
            variants=options.variant,
            flags=given,
            cases=options.case,
            device=options.device,
            threads=options.threads,
            timeout=options.timeout,
            processes=options.processes,
        )
        return request, options

    def _add_shared_options(self) -> None:
        add = self.add_argument
        add("scenarios", nargs="*", metavar="SCENARIO|FILE.py", help="default: the core three")
        add("--preset", default="quick", metavar="smoke|quick|full", help="default: quick")
        add("--variant", action="append", default=[], metavar="NAME", help="only these; repeatable")
        add("--case", action="append", default=[], metavar="NAME", help="only these; repeatable")
        add("--device", default="cpu", metavar="cpu|cuda", help="default: cpu")
        add("--threads", type=int, metavar="N", help="default: the physical cores")
        add("--backend", dest=FLAG + "backend", metavar="NAME", help="default: inductor")
        add("--timeout", type=float, metavar="SECONDS", help="for each worker")
        add("--processes", type=int, metavar="N", help="for each variant; more narrow the interval")

    def _add_scenario_flags(self, argv: Sequence[str]) -> dict[str, Parameter]:
        named = [word for word in argv if word in BUILT_IN]
        named += [
            word
            for before, word in zip(["", *argv], argv, strict=False)
            if word.endswith(".py") and not word.startswith("-") and before != "--model"
        ]
        flags: dict[str, Parameter] = {}
        for source in named or BUILT_IN:
            scenario = load_scenario(source)
            group = self.add_argument_group(f"{scenario.name} (a comma list sweeps)")
            for parameter in parameters(scenario).values():
                if parameter.flag in self._option_string_actions:
                    continue
                flags[parameter.flag] = parameter
                group.add_argument(
                    parameter.flag,
                    dest=FLAG + parameter.name,
                    metavar=_metavar(parameter),
                    help=_help(parameter),
                )
        return flags


def _above_zero(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"takes a number above 0, not '{text}'")


def _metavar(parameter: Parameter) -> str:
    if parameter.file:
        return "FILE"
    if parameter.kind is bool:
        return "BOOL"
    single = "|".join(parameter.choices) or {int: "N", float: "X"}.get(parameter.kind, "NAME")
    return f"{single}:{single}" if parameter.is_stream else single


def _help(parameter: Parameter) -> str:
    default = "" if parameter.default in (None, ()) else f" (default: {as_text(parameter.default)})"
    return (parameter.help + default).replace("%", "%%")


def _spell_out_switches(argv: Sequence[str], flags: dict[str, Parameter]) -> list[str]:
    """Let `--fullgraph` and `--no-fullgraph` stand beside `--fullgraph true,false`."""
    switches = {flag for flag, parameter in flags.items() if parameter.kind is bool}
    words = []
    for word, following in zip(argv, [*argv[1:], ""], strict=False):
        if word in switches and not set(following.lower().split(",")) <= BOOLEANS.keys():
            word += "=true"
        elif word.startswith("--no-") and word.replace("no-", "", 1) in switches:
            word = word.replace("no-", "", 1) + "=false"
        words.append(word)
    return words
