"""Records the launches that the public kernels make for a case, and builds them for a target."""

from typing import Any

import torch

from pt2bench.scenario import Observed, Step
from pt2bench.scenarios.triton_build.case import Case
from pt2bench_kernels import gpu
from pt2bench_kernels.gpu import resources
from pt2bench_kernels.gpu.launch import Launch, recorded
from pt2bench_kernels.tables import Bags, tables_of


def launches(case: Case) -> list[Launch]:
    dtype = getattr(torch, case.dtype)
    shapes = (64, 64), (case.dim, case.dim)
    tables, weights = tables_of(*shapes), [torch.zeros(tables_of(*shapes).elements, dtype=dtype)]
    offsets = torch.arange(0, 2 * 6 * 7 + 1, 7)
    ids = torch.zeros(int(offsets[-1]), dtype=torch.int64)
    gradient = torch.zeros(6, tables.width)
    values, padded = weights[0].new_zeros(len(ids), case.dim), weights[0].new_zeros(12, 9, case.dim)
    scores = torch.zeros(2, len(ids))
    with recorded() as found:
        for sample_weights, mode in ((None, "sum"), (None, "mean"), (ids.float(), "sum")):
            bags = Bags(tables_of(*shapes, mode), ids, offsets, sample_weights)
            gpu.pooled_lookup(weights, bags)
            for momentum in (None, torch.zeros(tables.rows)):
                gpu.pooled_update(weights, momentum, gradient, bags, 0.1, 1e-8)
        gpu.sample_gradient(weights, gradient, bags)
        gpu.pooled_lookup(weights, Bags(tables, ids, offsets, padding=3))
        for chosen in (None, gradient.long()):
            gpu.max_lookup(weights, Bags(tables, ids, offsets), gradient, chosen)
        for bits, sample_weights in ((8, None), (8 if case.dim % 2 else 4, ids.float())):
            quantized = tables_of(*shapes, "sum", bits)
            codes = torch.zeros(quantized.elements, dtype=torch.uint8)
            gpu.pooled_lookup([codes], Bags(quantized, ids, offsets, sample_weights))
        gpu.to_padded(values, offsets, padded, values.new_zeros(()))
        gpu.to_jagged(padded, offsets, values)
        for sample_weights in (None, scores):
            gpu.gauc_sums(scores, scores, offsets.diff(), sample_weights, "equal")
    return found


def _form(launch: Launch) -> tuple[bool, ...]:
    return tuple(value is None or value is True for value in launch.arguments.values())


def build(case: Case, kernel: str) -> Step:
    """Builds the kernel's launches, and reports the worst of them in each figure."""
    name = kernel.replace("-", "_") + "_kernel"
    own = [launch for launch in launches(case) if launch.kernel.__name__ == name]
    if not case.every_form:
        # Each tuning choice of the plainest form, and the first choice of the fullest.
        fullest = min(own, key=lambda launch: sum(_form(launch)))
        own = [launch for launch in own if _form(launch) == _form(own[0]) or launch is fullest]
    builds: list[resources.Build] = []

    def build_all(_: object) -> list[str]:
        builds[:] = [resources.build(launch, case.target) for launch in own]
        return sorted({one.target for one in builds})

    def figures(_: object) -> dict[str, Any]:
        return {
            "registers": max(one.registers for one in builds),
            "spill_bytes": max(one.spill_bytes for one in builds),
            "shared_bytes": max(one.shared_bytes for one in builds),
            "load_bytes": min(filter(None, (one.load_bytes for one in builds)), default=None),
        }

    return Observed(build_all, figures=figures)
