"""The options that commands share, and scenarios' own flags."""

import argparse
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from pt2bench.cases import BOOLEANS, CASE_PREFIX, Parameter, as_text, parameters, with_shadowed
from pt2bench.errors import InputError, unknown
from pt2bench.measure.budget import BUDGET_SECONDS
from pt2bench.measure.plan import Request
from pt2bench.registry import BUILT_IN, load_scenario
from pt2bench.report.formats import FORMATS

FLAG = "flag:"
TAKE_CODE = ("--model", "--plan")
COMMANDS = {
    "run": "measure scenarios, print the rows and store them",
    "tune": "find the best way to compile a model, confirm it, and give the code",
    "list": "scenarios, with their variants and cases",
    "doctor": "what this machine can run, and the mend for the rest",
    "show": "a stored run, the latest by default",
    "merge": "join the runs of --shard into one",
    "compare": "two stored runs: exact figures, and suspects among the times",
    "ab": "two git refs, folders or interpreters, live and in interleaved pairs",
    "bisect": "the first commit, or interpreter, at which something got worse",
    "history": "each row across runs, with its change points",
    "nightly": "run, store, pair every row with the accepted baseline, and bisect",
    "accept": "make a run the nightly baseline, with a reason",
    "notify": "open, update or close one GitHub issue from nightly verdicts",
    "ci": "what the GitHub Action runs: gate a pull request, measure a night, or publish it",
    "site": "a static site of stored runs, with asv's history and the reports",
    "report": "one HTML file that works offline",
    "export": "stored runs as asv history, or one run's samples as pyperf JSON",
    "calibrate": "whether intervals, alerts and bisection are honest on this machine",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str) -> None:
        super().__init__(f"bench {command}", description=COMMANDS[command], allow_abbrev=False)
        self.shadowed: list[Parameter] = []
        self.after_switches: list[str] = []
        self.yielding: dict[str, dict[str, Any]] = {}

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        self.words = argv
        for word in argv:
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag not in self._option_string_actions:
                raise unknown("flag", flag, self._option_string_actions)
        return self.parse_intermixed_args(argv)

    def add_yielding(self, flag: str, **shape: Any) -> None:
        """A scenario's field of this name keeps the flag, and `--gate-NAME` always works."""
        self.yielding[flag] = shape

    def add_results(self, meaning: str = "default: results") -> None:
        self.add_argument(
            "--results", type=Path, default=Path("results"), metavar="DIR", help=meaning
        )

    def add_budget(self, default: float = BUDGET_SECONDS) -> None:
        self.add_argument(
            "--budget",
            type=above_zero,
            default=default,
            metavar="SECONDS",
            help="of pairs for each row, before it is inconclusive; default: %(default).0f",
        )

    def add_expected_jobs(self) -> None:
        self.add_argument(
            "--expect",
            action="extend",
            type=lambda text: text.replace(",", " ").split(),
            default=[],
            metavar="JOB,...",
            help="the jobs that must report; one that does not is an alert",
        )

    def add_format(self) -> None:
        self.add_argument("--format", choices=FORMATS, default="table")

    def parse_request(
        self, argv: Sequence[str], scenario: str | None = None
    ) -> tuple[Request, argparse.Namespace]:
        """Add the options that say what to measure, and parse. A command may fix its scenario."""
        if not scenario:
            shown = "SCENARIO|FILE.py"
            self.add_argument("scenarios", nargs="*", metavar=shown, help="default: the core three")
        self._add_shared_options()
        self._add_scenario_flags([scenario] if scenario else argv)
        for flag, shape in self.yielding.items():
            flags = [flag] * (flag not in self._option_string_actions) + [f"--gate-{flag[2:]}"]
            self.add_argument(*flags, **{"dest": flag[2:].replace("-", "_"), **shape})
        if self.prog not in (
            "bench ab",
            "bench bisect",
            "bench tune",
        ):  # Which have rules of their own.
            self._add_effort()
        options = self.parse(argv)
        if scenario and self.after_switches:
            self.error(f"unrecognized arguments: {' '.join(self.after_switches)}")
        given = {
            key.removeprefix(FLAG): value
            for key, value in vars(options).items()
            if key.startswith(FLAG) and value is not None
        }
        for parameter in self.shadowed:
            if any(word.partition("=")[0] == parameter.flag for word in argv):
                given = with_shadowed(given, parameter.name, getattr(options, parameter.name, None))
        request = Request(
            scenarios=[scenario] if scenario else options.scenarios + self.after_switches,
            preset=options.preset,
            variants=options.variant,
            flags=given,
            cases=options.case,
            device=options.device,
            threads=options.threads,
            timeout=options.timeout,
            processes=options.processes,
            precision=getattr(options, "race_precision", None),
            budget=getattr(options, "race_budget", None),
        )
        return request, options

    def _add_shared_options(self) -> None:
        add = self.add_argument
        add("--preset", default="quick", metavar="smoke|quick|full", help="default: quick")
        add("--variant", action="append", default=[], metavar="NAME", help="only these; repeatable")
        add("--case", action="append", default=[], metavar="NAME", help="only these; repeatable")
        add("--device", default="cpu", metavar="cpu|cuda", help="default: cpu")
        add("--threads", type=int, metavar="N", help="default: the physical cores")
        add("--backend", dest=FLAG + "backend", metavar="NAME", help="default: inductor")
        add("--tolerance", dest=FLAG + "tolerance", metavar="X", help="of the check, as a share")
        add("--timeout", type=float, metavar="SECONDS", help="for each worker")
        add("--processes", type=int, metavar="N", help="a fixed count for each variant")

    def _add_effort(self) -> None:
        """The short names yield to a scenario's own field, and to the `--budget` of pairs."""
        for name, metavar, meaning in (
            ("precision", "PERCENT", "of close speed-ups, at which a case stops; default: 2"),
            (
                "budget",
                "SECONDS",
                "for each case after its cold compile; default: at least 22, or 120 in full",
            ),
        ):
            flags = [f"--{name}", f"--race-{name}"]
            free = [flag for flag in flags if flag not in self._option_string_actions]
            self.add_argument(
                *free, dest=f"race_{name}", type=above_zero, metavar=metavar, help=meaning
            )

    def _add_scenario_flags(self, argv: Sequence[str]) -> None:
        valued = [flag for flag, known in self._option_string_actions.items() if known.nargs != 0]
        for flag, options in self.yielding.items():
            if "action" not in options:
                valued += [flag, f"--gate-{flag[2:]}"]
        named = [
            word
            for before, word in zip(["", *argv], argv, strict=False)
            if before not in (*valued, *TAKE_CODE)
            and (word in BUILT_IN or (word.endswith(".py") and not word.startswith("-")))
        ]
        added = {"backend", "tolerance"}
        for source in named or BUILT_IN:
            scenario = load_scenario(source)
            group = self.add_argument_group(f"{scenario.name} (a comma list sweeps)")
            for declared in parameters(scenario).values():
                if declared.name in added:
                    continue
                added.add(declared.name)
                parameter = declared
                if parameter.flag in self._option_string_actions:
                    self.shadowed.append(parameter)
                    parameter = replace(parameter, prefix=CASE_PREFIX)
                shape: dict[str, Any] = {"dest": FLAG + parameter.name}
                if parameter.kind is bool:
                    negated = "--no-" + parameter.flag[2:]
                    if negated not in self._option_string_actions:
                        off: Any = shape | {"const": "false", "help": argparse.SUPPRESS}
                        group.add_argument(negated, action="store_const", **off)
                    shape |= {"action": Switch, "nargs": "?", "const": "true"}
                group.add_argument(
                    parameter.flag, metavar=_metavar(parameter), help=_help(parameter), **shape
                )


def above_zero(text: str) -> float:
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


class Switch(argparse.Action):
    """`--gqa` or `--gqa true,false`. Any other word after it is a scenario's name."""

    def __call__(self, parser: Any, options: Any, word: Any, flag: str | None = None) -> None:
        attached = f"{flag}={word}" in parser.words
        if not (attached or set(word.lower().split(",")) <= BOOLEANS.keys()):
            parser.after_switches.append(word)
            word = "true"
        setattr(options, self.dest, word)
