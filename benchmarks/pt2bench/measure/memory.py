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
    """Say what is missing, or return None if the case fits."""
    # Timed variants are alive together, so that they can take turns. In a paired comparison one
    # variant's two sides are, and they share nothing.
    alive = 2 if paired else sum(_is_timed_on(device, variant) for variant in variants)
    shared = scenario.shared_of(case) if device.shares_memory and not paired else 0
    each = scenario.footprint_of(case) - shared + device.worker_bytes
    needed = shared + each * max(alive, 1)
    if device.shares_memory and not torchrun_world_size():  # On a GPU, each rank has its own.
        needed += RANK_BYTES * alive * (ranks or 0)
    holders = "2 sides" if paired else f"{alive} variant(s)"

    for_reference = scenario.reference_footprint_of(case, device.name) + device.worker_bytes
    if paired:  # A reference ends before its own side's variants start, but not the other side's.
        for_reference += each
    if for_reference > needed:
        needed = for_reference
        holders = "its reference"

    free = device.free_bytes()
    if needed <= free:
        return None
    return f"needs about {human_bytes(needed)} for {holders} and {human_bytes(free)} is free"


def _is_timed_on(device: Device, variant: Variant) -> bool:
    if variant.interpreted and not device.runs_triton:
        return False
    if "native" in variant.needs and not device.runs_native:
        return False
    return variant.timed
