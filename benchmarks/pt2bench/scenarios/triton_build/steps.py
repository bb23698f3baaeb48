"""Records the launches that the public kernels make for a case, and builds them for a target."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from pt2bench.environment.torch_private import DispatchMode
from pt2bench.scenario import Observed, Step
from pt2bench.scenarios.triton_build.case import KERNELS, Case
from pt2bench_kernels import gpu
from pt2bench_kernels.gpu import resources
from pt2bench_kernels.gpu.launch import Arguments, recorded
from pt2bench_kernels.rule import Rule
from pt2bench_kernels.tables import Bags, tables_of


def calls(case: Case) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each operation in each of its forms, the plainest first."""
    dtype = getattr(torch, case.dtype)
    shapes = (64, 64), (case.dim, case.dim)
    tables, weights = tables_of(*shapes), [torch.zeros(tables_of(*shapes).elements, dtype=dtype)]
    offsets = torch.arange(0, 2 * 6 * 7 + 1, 7)
    ids = torch.zeros(int(offsets[-1]), dtype=torch.int64)
    gradient = torch.zeros(6, tables.width)
    values, padded = weights[0].new_zeros(len(ids), case.dim), weights[0].new_zeros(12, 9, case.dim)
    scores = torch.zeros(2, len(ids))
    seed = None if dtype == torch.float32 else torch.tensor(0)
    sgd = Rule(rate=torch.tensor(0.1), seed=seed, only_finite=True)
    adagrad = replace(sgd, momentum=torch.zeros(tables.rows), eps=torch.tensor(1e-8))
    for sample_weights, mode in ((None, "sum"), (None, "mean"), (ids.float(), "sum")):
        bags = Bags(tables_of(*shapes, mode), ids, offsets, sample_weights)
        yield "lookup", partial(gpu.pooled_lookup, weights, bags)
        for rule in (sgd, adagrad):
            yield "update", partial(gpu.pooled_update, weights, gradient, bags, rule)
    dense_gradient = Rule(rate=torch.tensor(-1.0))
    yield "update", partial(gpu.pooled_update, weights, gradient, bags, dense_gradient)
    yield "sample gradient", partial(gpu.sample_gradient, weights, gradient, bags)
    for chosen in (None, gradient.long()):
        yield "max", partial(gpu.max_lookup, weights, Bags(tables, ids, offsets), gradient, chosen)
    for bits, sample_weights in ((8, None), (8 if case.dim % 2 else 4, ids.float())):
        quantized = tables_of(*shapes, "sum", bits)
        codes = torch.zeros(quantized.elements, dtype=torch.uint8)
        bags = Bags(quantized, ids, offsets, sample_weights)
        yield "quantized", partial(gpu.pooled_lookup, [codes], bags)
    yield "layout", partial(gpu.to_padded, values, offsets, padded, values.new_zeros(()))
    yield "layout", partial(gpu.to_jagged, padded, offsets, values)
    for sample_weights in (None, scores):
        yield (
            "gauc",
            partial(gpu.gauc_sums, scores, scores, offsets.diff(), sample_weights, "equal"),
        )


class TorchWork(DispatchMode):
    """Counts torch's own operations that would run on the device, beside our kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (op.is_view or "empty" in op.__name__):
            self.counts["sorts" if op.__name__.startswith("sort") else "launches"] += 1
        return op(*args, **(kwargs or {}))


def _form(arguments: Arguments) -> tuple[bool, ...]:
    return tuple(value is None or value is False for _, value in sorted(arguments.items()))


def build(case: Case, kernel: str) -> Step:
    """Builds the kernel's launches, and reports the worst of them in each figure."""
    operation, name = KERNELS[kernel]
    own, work = [], Counter[str]()
    for call in [call for kind, call in calls(case) if kind == operation]:
        with recorded() as launches, TorchWork() as torch_work:
            call()
        work |= torch_work.counts + Counter(launches=len(launches))
        own += [
            (one.kernel, form) for one in launches if one.kernel.name == name for form in one.forms
        ]
    if not case.every_form:
        # Each tuning choice of the plainest form, and the first choice of the fullest.
        fullest = min(own, key=lambda one: sum(_form(one[1])))
        own = [one for one in own if _form(one[1]) == _form(own[0][1]) or one is fullest]
    builds: list[resources.Build] = []

    def build_all(_: object) -> list[str]:
        builds[:] = [resources.build(*one, case.target) for one in own]
        return sorted({one.target for one in builds})

    def figures(_: object) -> dict[str, Any]:
        return {
            "registers": max(one.registers for one in builds),
            "spill_bytes": max(one.spill_bytes for one in builds),
            "shared_bytes": max(one.shared_bytes for one in builds),
            "load_bytes": min(filter(None, (one.load_bytes for one in builds)), default=None),
            "barriers": max(one.barriers for one in builds),
            "launches": work["launches"],
            "sorts": work["sorts"],
        }

    return Observed(build_all, figures=figures)
