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

BOOLEANS = {"true": True, "on": True, "yes": True, "1": True}
BOOLEANS |= {"false": False, "off": False, "no": False, "0": False}
MOST_CASES = 1000
CASE_PREFIX = "case_"
"""Before a field's name, where an option of the command has that name too."""
SHARED_WITH_FIELDS = ("threads", "device", "timeout")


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
    prefix: str = ""
    may_stream: bool = False
    """It is typed `T | tuple[T, ...]`, and one value stays a `T`."""

    @property
    def flag(self) -> str:
        return "--" + (self.prefix + self.name).replace("_", "-")

    def sweep(self, given: Any) -> list[Any]:
        """The values of a comma list or of a Python list. A stream's items are joined by `:`."""
        if given == []:
            raise InputError(f"{self.flag} was given an empty list, which would make no case")
        if isinstance(given, list):
            texts = [as_text(value) for value in given]
        else:
            texts = [as_text(given)] if self.file else as_text(given).split(",")
        return [
            tuple(map(self._parse, text.split(":")))
            if self.is_stream or (self.may_stream and ":" in text)
            else self._parse(text)
            for text in texts
        ]

    def _parse(self, text: str) -> Any:
        if self.choices and text not in self.choices:
            raise unknown(f"{self.flag} value", text, self.choices)
        try:
            value = BOOLEANS[text.lower()] if self.kind is bool else self.kind(text)
            if isinstance(value, float) and not math.isfinite(value):
                raise ValueError(text)
        except (KeyError, ValueError):
            wanted = {bool: "true or false", int: "a whole number"}.get(self.kind, "a number")
            raise InputError(f"{self.flag} takes {wanted}, not '{text}'") from None
        if self.minimum is not None and value < self.minimum:
            raise InputError(f"{self.flag} must be at least {self.minimum}, not {text}")
        return value


@dataclass(frozen=True)
class NamedCase:
    name: str
    case: Any
    params: dict[str, Any]


def parameters(scenario: Scenario[Any]) -> dict[str, Parameter]:
    hints = typing.get_type_hints(scenario.case_type)
    found = {}
    for field in dataclasses.fields(scenario.case_type):
        kind, options = hints[field.name], dict(field.metadata)
        if typing.get_origin(kind) in (types.UnionType, typing.Union):
            kind, *others = typing.get_args(kind)
            options["may_stream"] = any(typing.get_origin(one) is tuple for one in others)
        is_stream = typing.get_origin(kind) is tuple
        kind = typing.get_args(kind)[0] if is_stream else kind
        if options.pop("derived", False):
            continue
        if typing.get_origin(kind) is typing.Literal:
            options["choices"] = [str(choice) for choice in typing.get_args(kind)]
            kind = type(typing.get_args(kind)[0])
        if kind not in (bool, int, float, str):
            raise InputError(
                f"field '{field.name}' of scenario '{scenario.name}' must be a bool, int, float "
                "or str, or a tuple of one of them"
            )
        found[field.name] = Parameter(field.name, kind, is_stream, field.default, **options)
    return found


def expand(scenario: Scenario[Any], preset: str, flags: Mapping[str, Any]) -> list[NamedCase]:
    """The preset's cases under every combination of the flags that this scenario has."""
    known = parameters(scenario)
    sweeps = {name: known[name].sweep(flags[name]) for name in known if name in flags}
    for name in sweeps:
        if (file := known[name].replaced_by) in sweeps:
            raise InputError(f"{known[name].flag} has no effect with --{file}")
        needed = known[name].only_with
        if needed and needed not in sweeps:
            raise InputError(f"{known[name].flag} has no effect without --{needed}")
    # A user's file takes the place of the preset's generated data or model.
    from_file = any(known[name].file for name in sweeps)
    bases = [("", scenario.case_type())] if from_file else _preset_cases(scenario, preset)
    count = len(bases) * math.prod(len(values) for values in sweeps.values())
    if count > MOST_CASES:
        raise InputError(f"this sweep has {count:,} cases; the limit is {MOST_CASES:,} a run")
    cases: dict[str, NamedCase] = {}
    for (label, base), *values in itertools.product(bases, *sweeps.values()):
        case = dataclasses.replace(base, **dict(zip(sweeps, values, strict=True)))
        case = scenario.prepared(case)
        # Named for what the preset and the flags chose, not for what `prepare` worked out.
        chosen = dataclasses.replace(base, **{key: getattr(case, key) for key in sweeps})
        name = _case_name(label, chosen, base, known)
        cases.setdefault(repr(case), NamedCase(name, case, stored_params(case, known)))
    # Rows are found by name, so two files called alike, from two folders, cannot share a run.
    for name, uses in Counter(named.name for named in cases.values()).items():
        if uses > 1:
            raise InputError(
                f"two cases of '{scenario.name}' would have the same name, '{name}', since folders "
                "and secrets are not stored; make them differ in another way, or run them apart"
            )
    return list(cases.values())


def _preset_cases(scenario: Scenario[Any], preset: str) -> list[tuple[str, Any]]:
    cases = scenario.presets.get(preset) or scenario.presets.get("quick") or [scenario.case_type()]
    return list(cases.items()) if isinstance(cases, Mapping) else [("", case) for case in cases]


def _case_name(label: str, case: Any, base: Any, known: Mapping[str, Parameter]) -> str:
    """The label's word, then each field that the word does not imply.

    A label may spell fields out, as in "skewed step=sgd"; those are always shown.
    """
    words = [word for word in label.split() if "=" not in word]
    labelled = bool(words)
    for name, parameter in known.items():
        value = getattr(case, name)
        implied = getattr(base, name) if labelled else parameter.default
        if value != implied or f" {name}=" in f" {label}":
            shown = redacted({name: as_text(value)})[name]
            words.append(Path(shown).name if parameter.file else f"{name}={shown}")
    return scrubbed(" ".join(words)) or "default"


def stored_params(case: Any, known: Mapping[str, Parameter]) -> dict[str, Any]:
    """What a row records: no folder or secret, and null for a parameter that played no part."""
    params: dict[str, Any] = {}
    for name, parameter in known.items():
        value = getattr(case, name)
        if parameter.replaced_by and getattr(case, parameter.replaced_by):
            value = None
        elif parameter.file and value:
            # Data must match for rows to be comparable. Code (FILE.py:NAME) is meant to change.
            if Path(value).exists():
                params[f"{name}_sha256"] = digest(Path(value))
            value = Path(redacted(value)).name
        params[name] = list(value) if isinstance(value, tuple) else value
    return scrubbed(params)


def restore_case(scenario: Scenario[Any], fields: Mapping[str, Any]) -> Any:
    """Rebuild a case that travelled as JSON."""
    return scenario.case_type(
        **{name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
    )


def with_shadowed(flags: Mapping[str, Any], name: str, value: Any) -> dict[str, Any]:
    """An option was given that a field is named like. Where they mean the same, it sets both."""
    if name in flags:
        return dict(flags)
    both = name in SHARED_WITH_FIELDS
    reach = "sets the case's field too" if both else "is not the case's field"
    warnings.warn(f"--{name} {reach}; --case-{name} sets the field alone", stacklevel=1)
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return {**flags, name: text} if both else dict(flags)


def as_text(value: Any) -> str:
    if isinstance(value, tuple):
        return ":".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
