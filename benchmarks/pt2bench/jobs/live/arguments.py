"""Packs the live arguments of `run` and `tune`, and gives the text that stands for each."""

import copy
import functools
import hashlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pt2bench import registry
from pt2bench.errors import InputError
from pt2bench.jobs.live import inputs as live_inputs
from pt2bench.jobs.live.call import LiveCall
from pt2bench.live.label import MODEL
from pt2bench.live.scenarios import VariantBuild
from pt2bench.scenario import Scenario


def pack_scenario(call: LiveCall, scenario: Scenario[Any]) -> str:
    """Return its source. Each step is a part of its own, so a worker loads only what it runs."""
    title = f"scenario '{scenario.name}'"
    source = registry.LIVE + scenario.name
    registry.require_complete(scenario, title)
    if source in registry.live_scenarios:
        raise InputError("two of these scenarios have the same name")

    def packed(build: Any, what: str) -> Any:
        if build is None:
            return None
        call.packer.pack(f"{source} {what}", f"{what} of {title}", build)
        return VariantBuild(f"{source} {what}", call.modes)

    shell = copy.copy(scenario)
    shell.make_reference = packed(scenario.make_reference, "the reference")
    shell.variants = {}
    for name, variant in scenario.variants.items():
        build = packed(variant.build, f"variant '{name}'")
        reference = packed(variant.reference, f"the reference of variant '{name}'")
        shell.variants[name] = replace(variant, build=build, reference=reference)
    call.packer.pack(source, title, shell)
    registry.live_scenarios[source] = scenario
    return source


def pack_model(call: LiveCall, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters of `compile-granularity`, with text in place of the live ones."""
    model = parameters["model"]
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        raise InputError(
            f"model= takes an nn.Module or 'FILE.py:FACTORY', not a {type(model).__name__}; "
            "to measure functions, use pt2bench.compare"
        )
    from pt2bench.live import model as live_model

    flags = dict(parameters)
    name = flags.pop("name", None)
    if flags.get("inputs") is None:
        raise InputError(f"a live model needs inputs=, which takes {live_inputs.FORM}")
    _require_no_modes(call, flags)
    calls = live_inputs.calls_in(flags.pop("inputs"))

    of_inputs = live_inputs.pack_inputs(call.packer, calls)
    # Each step starts without gradients.
    of_model = call.packer.pack(MODEL, "the model", model, name="model", with_gradients=False)
    digest = hashlib.sha256((of_inputs.digest() + of_model.digest()).encode()).hexdigest()[:8]
    shared = live_model.objects_at(live_model.places_in(model))
    without_wrapper = shared[0]
    flags["model"] = _spec(name or f"{_name_of(without_wrapper)}-{digest}")

    for part in ("loss", "optimizer", "quality"):
        value = flags.get(part)
        if value is None or isinstance(value, str):
            continue
        is_an_optimizer = isinstance(value, sys.modules["torch"].optim.Optimizer)
        if not (callable(value) or (part == "optimizer" and is_an_optimizer)):
            raise InputError(f"{part}= takes a function, not a {type(value).__name__}")
        contents = call.packer.pack(part, f"the {part}", value, shared, name=part)
        flags[part] = _spec(_name_of(value) if name else f"{_name_of(value)}-{contents.digest()}")
    return flags


def _require_no_modes(call: LiveCall, flags: Mapping[str, Any]) -> None:
    """A model's rows say how it ran, so that must come from the parameters."""
    for _, dtype in call.modes.autocast:
        wanted = str(dtype).removeprefix("torch.")
        if flags.get("autocast") != wanted:
            raise InputError(f'torch.autocast is in force here; pass autocast="{wanted}" too')
    if call.modes.device != "cpu":
        raise InputError(
            f"torch's default device is {call.modes.device}, which a model's run cannot follow; "
            "set it back to the CPU before this call"
        )


def _spec(name: object) -> str:
    return registry.LIVE + str(name).replace("/", "-")  # A slash would make it a path.


def _name_of(value: Any) -> str:
    while isinstance(value, functools.partial):
        value = value.func
    return str(getattr(value, "__name__", type(value).__name__)).strip("<>")
