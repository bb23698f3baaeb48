"""Turns a preset and flags into named cases, and cases into stored parameters."""

import dataclasses
import itertools
import math
import types
import typing
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pt2bench.errors import InputError, unknown
from pt2bench.paths import digest
from pt2bench.redaction import redacted, scrubbed
from pt2bench.scenario import Scenario

TRUE_WORDS = ("true", "on", "yes", "1")
FALSE_WORDS = ("false", "off", "no", "0")
MOST_CASES = 1000
CASE_PREFIX = "case_"
"""The prefix that tells a case's field from an option of the same name."""
SHARED_WITH_FIELDS = ("threads", "device", "timeout")
"""The options that also set a field of the same name."""
RUN_OPTIONS = (
    *SHARED_WITH_FIELDS,
    "preset",
    "variant",
    "case",
    "precision",
    "budget",
    "processes",
    "profile",
    "explain",
    "resume",
    "shard",
    "results",
    "format",
    "verbose",
    "help",
)
"""The options of `bench run` whose names a field cannot use as its flag."""


@dataclass(frozen=True)
class Parameter:
    """A field of a case, seen as a flag."""

    name: str
    kind: type
    is_stream: bool
    default: Any
    help: str = ""
    choices: Sequence[str] = ()
    minimum: float | None = None
    file: bool = False
    replaced_by: str | None = None
    only_with: str | None = None
    may_stream: bool = False
    """Whether it is typed `T | tuple[T, ...]`, so that one value stays a `T`."""

    @property
    def flag(self) -> str:
        return as_flag(self.name)

    @property
    def case_flag(self) -> str:
        return as_flag(CASE_PREFIX + self.name)

    @property
    def is_always_a_file(self) -> bool:
        """Whether it takes only files. With choices, it takes those or FILE.py:FUNCTION."""
        return self.file and not self.choices

    def names_a_file(self, value: Any) -> bool:
        return self.file and bool(value) and value not in self.choices

    def sweep(self, given: Any) -> list[Any]:
        """Return the values of a comma list or a Python list. `:` joins a stream's items."""
        if given == []:
            raise InputError(f"{self.flag} was given an empty list, which would make no case")
        if isinstance(given, list):
            texts = [as_text(value) for value in given]
        elif self.is_always_a_file:
            texts = [as_text(given)]  # A file's name may have a comma in it.
        else:
            texts = as_text(given).split(",")
        values = []
        for text in texts:
            if self.is_stream or (self.may_stream and ":" in text):
                values.append(tuple(self._parse(item) for item in text.split(":")))
            else:
                values.append(self._parse(text))
        return values

    def _parse(self, text: str) -> Any:
        names_code = self.file and ":" in text
        if self.choices and text not in self.choices and not names_code:
            hint = None
            if self.file:
                hint = f"choose from {', '.join(self.choices)}, or give FILE.py:FUNCTION"
            raise unknown(f"{self.flag} value", text, self.choices, hint)
        try:
            value = _converted(text, self.kind)
        except ValueError:
            wanted = {bool: "true or false", int: "a whole number"}.get(self.kind, "a number")
            raise InputError(f"{self.flag} takes {wanted}, not '{text}'") from None
        if self.minimum is not None and value < self.minimum:
            raise InputError(f"{self.flag} must be at least {self.minimum}, not {text}")
        return value


def _converted(text: str, kind: type) -> Any:
    if kind is bool:
        if text.lower() not in (*TRUE_WORDS, *FALSE_WORDS):
            raise ValueError(text)
        return text.lower() in TRUE_WORDS
    value = kind(text)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(text)
    return value


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def flag_in_run(field_name: str) -> str:
    """Return the flag that sets a case's field in `bench run`."""
    if field_name in RUN_OPTIONS:
        return as_flag(CASE_PREFIX + field_name)
    return as_flag(field_name)


@dataclass(frozen=True)
class NamedCase:
    name: str
    case: Any
    params: dict[str, Any]


def parameters(scenario: Scenario[Any]) -> dict[str, Parameter]:
    """Return the fields of the scenario's case that have flags, by name."""
    hints = typing.get_type_hints(scenario.case_type)
    found = {}
    for field in dataclasses.fields(scenario.case_type):
        options = dict(field.metadata)
        if options.pop("derived", False):
            continue
        kind = hints[field.name]
        if typing.get_origin(kind) in (types.UnionType, typing.Union):
            kind, *others = typing.get_args(kind)
            options["may_stream"] = any(typing.get_origin(one) is tuple for one in others)
        is_stream = typing.get_origin(kind) is tuple
        if is_stream:
            kind = typing.get_args(kind)[0]
        if typing.get_origin(kind) is typing.Literal:
            choices = typing.get_args(kind)
            options["choices"] = [str(choice) for choice in choices]
            kind = type(choices[0])
        if kind not in (bool, int, float, str):
            raise InputError(
                f"field '{field.name}' of scenario '{scenario.name}' must be a bool, int, float "
                "or str, or a tuple of one of them"
            )
        found[field.name] = Parameter(
            name=field.name, kind=kind, is_stream=is_stream, default=field.default, **options
        )
    return found


def expand(scenario: Scenario[Any], preset: str, flags: Mapping[str, Any]) -> list[NamedCase]:
    """Return the preset's cases under every combination of the flags that this scenario has."""
    known = parameters(scenario)
    sweeps = {name: known[name].sweep(flags[name]) for name in known if name in flags}
    _require_flags_to_act([known[name] for name in sweeps])
    # A user's file takes the place of the preset's generated data or model.
    if any(known[name].is_always_a_file for name in sweeps):
        bases = [("", scenario.case_type())]
    else:
        bases = _preset_cases(scenario, preset)
    count = len(bases) * math.prod(len(values) for values in sweeps.values())
    if count > MOST_CASES:
        raise InputError(f"this sweep has {count:,} cases; the limit is {MOST_CASES:,} a run")

    cases: dict[str, NamedCase] = {}
    for label, base in bases:
        for values in itertools.product(*sweeps.values()):
            overrides = dict(zip(sweeps, values, strict=True))
            case = scenario.prepared(dataclasses.replace(base, **overrides))
            # It is named for what the preset and the flags chose, not for what `prepare` added.
            prepared_overrides = {name: getattr(case, name) for name in sweeps}
            chosen = dataclasses.replace(base, **prepared_overrides)
            name = _case_name(label, chosen, base, known)
            cases.setdefault(repr(case), NamedCase(name, case, stored_params(case, known)))
    _require_distinct_names(scenario, list(cases.values()))
    return list(cases.values())


def _require_flags_to_act(given: Sequence[Parameter]) -> None:
    names = {parameter.name for parameter in given}
    for parameter in given:
        if parameter.replaced_by in names:
            raise InputError(f"{parameter.flag} has no effect with --{parameter.replaced_by}")
        if parameter.only_with and parameter.only_with not in names:
            raise InputError(f"{parameter.flag} has no effect without --{parameter.only_with}")


def _require_distinct_names(scenario: Scenario[Any], cases: Sequence[NamedCase]) -> None:
    # Rows are found by name, so two files called alike, from two folders, cannot share a run.
    for name, uses in Counter(named.name for named in cases).items():
        if uses > 1:
            raise InputError(
                f"two cases of '{scenario.name}' would have the same name, '{name}', since folders "
                "and secrets are not stored; make them differ in another way, or run them apart"
            )


def _preset_cases(scenario: Scenario[Any], preset: str) -> list[tuple[str, Any]]:
    """Return the preset's cases, each after its label, which may be empty."""
    cases = scenario.presets.get(preset) or scenario.presets.get("quick") or [scenario.case_type()]
    if isinstance(cases, Mapping):
        return list(cases.items())
    return [("", case) for case in cases]


def _case_name(label: str, case: Any, base: Any, known: Mapping[str, Parameter]) -> str:
    """Return the label's word, followed by each field that the word does not imply.

    A label may spell fields out, as in "skewed step=sgd"; those are always shown.
    """
    words = [word for word in label.split() if "=" not in word or word.split("=")[0] not in known]
    has_label = bool(words)
    for name, parameter in known.items():
        value = getattr(case, name)
        implied = getattr(base, name) if has_label else parameter.default
        is_spelled_out = f" {name}=" in f" {label}"
        if value != implied or is_spelled_out:
            shown = redacted({name: as_text(value)})[name]
            if parameter.file:
                shown = Path(shown).name
            words.append(shown if parameter.is_always_a_file else f"{name}={shown}")
    return scrubbed(" ".join(words)) or "default"


def stored_params(case: Any, known: Mapping[str, Parameter]) -> dict[str, Any]:
    """Return what a row records: no folder or secret, and null for a field that played no part."""
    params: dict[str, Any] = {}
    for name, parameter in known.items():
        value = getattr(case, name)
        if parameter.replaced_by and getattr(case, parameter.replaced_by):
            value = None
        elif parameter.names_a_file(value):
            # Data must match for rows to be comparable. Code (FILE.py:NAME) is meant to change.
            if Path(value).exists():
                params[f"{name}_sha256"] = digest(Path(value))
            value = Path(redacted(value)).name
        params[name] = list(value) if isinstance(value, tuple) else value
    return scrubbed(params)


def restore_case(scenario: Scenario[Any], fields: Mapping[str, Any]) -> Any:
    """Rebuild a case that travelled as JSON."""
    values = {}
    for name, value in fields.items():
        values[name] = tuple(value) if isinstance(value, list) else value
    return scenario.case_type(**values)


def with_option_of_same_name(flags: Mapping[str, Any], name: str, value: Any) -> dict[str, Any]:
    """Return `flags` after an option was given that a case's field is named like.

    Unless the field was given too, it warns, and where the two mean the same it sets the field.
    """
    if name in flags:
        return dict(flags)
    option = as_flag(name)
    hint = f"{as_flag(CASE_PREFIX + name)} sets the field alone"
    if name not in SHARED_WITH_FIELDS:
        warnings.warn(f"{option} is not the case's field; {hint}", stacklevel=1)
        return dict(flags)
    warnings.warn(f"{option} sets the case's field too; {hint}", stacklevel=1)
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return {**flags, name: text}


def as_text(value: Any) -> str:
    """Return a field's value as its flag would give it."""
    if isinstance(value, tuple):
        return ":".join(as_text(item) for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)
