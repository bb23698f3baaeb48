"""Loads a whole parcel once, so that what cannot be rebuilt is refused before anything is run."""

import importlib

from pt2bench.live import model, own_code, scenarios
from pt2bench.live.label import INPUTS, MODEL, SURROUNDINGS
from pt2bench.live.parcel import opened


def try_parcel() -> dict[str, str | None]:
    """Load each part, and return the file of each package that is then imported."""
    parcel = opened()
    parts = [part for part in parcel.label.titles if part not in (SURROUNDINGS, INPUTS)]
    inputs = parcel.load(INPUTS) if INPUTS in parcel.label.titles else []
    for part in parts:
        if part == MODEL:
            model.function_for("factory")()
        elif part in ("loss", "optimizer"):
            model.function_for(part)
        else:
            parcel.load(part, scenarios.parts_of(inputs))
    for module in parcel.label.imported_later:
        importlib.import_module(module)
    return own_code.package_files()
