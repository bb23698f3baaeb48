"""Whether a case's workers fit in the device's memory. A stopped worker keeps all of its own."""

from collections.abc import Sequence
from typing import Any

from pt2bench.environment.devices import Device
from pt2bench.scenario import Scenario, Variant, torchrun_world_size
from pt2bench.units import human_bytes

RANK_BYTES = 150 << 20


def lack_of_memory(
    scenario: Scenario[Any],
    case: Any,
    variants: Sequence[Variant],
    ranks: int | None,
    device: Device,
    paired: bool,
) -> str | None:
    # Timed variants are alive together, so that their rounds can interleave; or else one variant's
    # two sides are, which share nothing.
    timed = [v for v in variants if v.timed and (device.runs_triton or not v.interpreted)]
    alive = 2 if paired else sum(device.runs_native or "native" not in v.needs for v in timed)
    shared = scenario.shared_of(case) if device.shares_memory and not paired else 0
    each = scenario.footprint_of(case) - shared + device.worker_bytes
    needed = shared + each * max(alive, 1)
    if device.shares_memory and not torchrun_world_size():  # On a GPU, each rank has its own.
        needed += RANK_BYTES * alive * (ranks or 0)
    holders = f"{alive} {'sides' if paired else 'variant(s)'}"
    # A reference ends before its own side's variants start, but the other side's may be alive.
    reference = scenario.reference_footprint_of(case, device.name) + device.worker_bytes
    if reference + each * paired > needed:
        needed, holders = reference + each * paired, "its reference"
    if needed <= (free := device.free_bytes()):
        return None
    return f"needs about {human_bytes(needed)} for {holders} and {human_bytes(free)} is free"
