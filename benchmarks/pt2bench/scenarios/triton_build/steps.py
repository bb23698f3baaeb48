"""Records the launches that the public kernels make for a case, and builds them for a target."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pt2bench.environment.torch_private import DispatchMode
from pt2bench.scenario import Observed, Step
from pt2bench.scenarios.triton_build.case import KERNELS, Case
from pt2bench_kernels import gpu
from pt2bench_kernels.attention_call import Attention, Gradients
from pt2bench_kernels.gpu import resources
from pt2bench_kernels.gpu.launch import Arguments, Kernel, recorded
from pt2bench_kernels.rule import Rule
from pt2bench_kernels.tables import Bags, tables_of

TABLE_ROWS = (64, 64)
BATCH = 6
BAG_LENGTH = 7
PADDED_LENGTH = 9
HEADS = 2


class Form(NamedTuple):
    """A kernel with one set of arguments, which is one build."""

    kernel: Kernel
    arguments: Arguments


def calls(case: Case) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield each operation in each of its forms, the plainest first."""
    dtype = getattr(torch, case.dtype)
    dims = (case.dim, case.dim)
    tables = tables_of(TABLE_ROWS, dims)
    weights = [torch.zeros(tables.elements, dtype=dtype)]
    bag_count = tables.keys * BATCH
    offsets = torch.arange(bag_count + 1) * BAG_LENGTH
    ids = torch.zeros(bag_count * BAG_LENGTH, dtype=torch.int64)
    plain_bags = Bags(tables, ids, offsets)
    mean_bags = Bags(tables_of(TABLE_ROWS, dims, routes="mean"), ids, offsets)
    weighted_bags = Bags(tables, ids, offsets, sample_weights=ids.float())
    gradient = torch.zeros(BATCH, tables.width)

    seed = None if dtype == torch.float32 else torch.tensor(0)
    sgd = Rule(rate=torch.tensor(0.1), seed=seed, only_finite=True)
    adagrad = replace(sgd, momentum=torch.zeros(tables.rows), eps=torch.tensor(1e-8))
    for bags in (plain_bags, mean_bags, weighted_bags):
        yield "lookup", partial(gpu.pooled_lookup, weights, bags)
        for rule in (sgd, adagrad):
            yield "update", partial(gpu.pooled_update, weights, gradient, bags, rule)
    dense_gradient = Rule(rate=torch.tensor(-1.0))
    yield "update", partial(gpu.pooled_update, weights, gradient, weighted_bags, dense_gradient)
    yield "sample gradient", partial(gpu.sample_gradient, weights, gradient, weighted_bags)
    for chosen in (None, gradient.long()):
        yield "max", partial(gpu.max_lookup, weights, plain_bags, maxima=gradient, chosen=chosen)

    fewest_bits = 4 if case.dim % 2 == 0 else 8
    for bits, bags in ((8, plain_bags), (fewest_bits, weighted_bags)):
        quantized = tables_of(TABLE_ROWS, dims, bits=bits)
        codes = torch.zeros(quantized.elements, dtype=torch.uint8)
        yield "quantized", partial(gpu.pooled_lookup, [codes], replace(bags, tables=quantized))

    values = torch.zeros(len(ids), case.dim, dtype=dtype)
    padded = torch.zeros(bag_count, PADDED_LENGTH, case.dim, dtype=dtype)
    yield "layout", partial(gpu.to_padded, values, offsets, padded, padding=values.new_zeros(()))
    yield "layout", partial(gpu.to_jagged, padded, offsets, values)

    scores = torch.zeros(2, len(ids))
    gauc = partial(gpu.gauc_sums, predictions=scores, labels=scores, lengths=offsets.diff())
    for sample_weights in (None, scores):
        yield "gauc", partial(gauc, weights=sample_weights, weighting="equal")

    yield from _attention_calls(case, offsets)


def _attention_calls(case: Case, offsets: Tensor) -> Iterator[tuple[str, Callable[[], object]]]:
    rows = torch.zeros(int(offsets[-1]), HEADS, case.dim, dtype=getattr(torch, case.dtype))
    log_sums = torch.zeros(len(rows), HEADS)
    silu = Attention(
        q=rows,
        k=rows,
        v=rows,
        offsets=offsets,
        num_targets=None,
        is_softmax=False,
        causal=True,
        scale=1.0,
        divisor=torch.tensor(1.0),
        window=len(rows),
    )
    softmax = silu._replace(is_softmax=True, num_targets=offsets.diff())
    gradients = Gradients(out=rows, q=rows, k=rows, v=rows)
    for attention in (silu, softmax, softmax._replace(causal=False)):
        yield "attention", partial(gpu.attention_forward, attention, rows, log_sums)
        out, sums = (rows, log_sums) if attention.is_softmax else (None, None)
        backward = partial(gpu.attention_backward, attention, out, sums, gradients)
        yield "attention gradients", backward


class TorchWork(DispatchMode):
    """Counts torch's own operations that would run on the device, beside our kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (op.is_view or "empty" in op.__name__):
            self.counts["sorts" if op.__name__.startswith("sort") else "launches"] += 1
        return op(*args, **(kwargs or {}))


def _absent(form: Form) -> list[str]:
    """Return the names of the optional arguments that a form goes without."""
    return sorted(name for name, value in form.arguments.items() if value is None or value is False)


def _record(case: Case, kernel: str) -> tuple[list[Form], Counter[str]]:
    """Return the kernel's forms, and the most launches and sorts that its operation makes."""
    wanted_operation, kernel_name = KERNELS[kernel]
    forms = []
    work = Counter[str]()
    for operation, call in calls(case):
        if operation != wanted_operation:
            continue
        with recorded() as launches, TorchWork() as torch_work:
            call()
        work |= torch_work.counts + Counter(launches=len(launches))
        for launch in launches:
            if launch.kernel.name == kernel_name:
                forms += [Form(launch.kernel, arguments) for arguments in launch.forms]
    return forms, work


def _plainest_and_fullest(forms: list[Form]) -> list[Form]:
    """Return each tuning choice of the plainest form, and the first choice of the fullest."""
    absent_from_plainest = _absent(forms[0])
    fullest = min(forms, key=lambda form: len(_absent(form)))
    return [form for form in forms if _absent(form) == absent_from_plainest or form is fullest]


def build(case: Case, kernel: str) -> Step:
    """Build the kernel's launches, and report the worst of them in each figure."""
    forms, work = _record(case, kernel)
    if not case.every_form:
        forms = _plainest_and_fullest(forms)
    builds: list[resources.Build] = []

    def build_all(_: object) -> list[str]:
        builds[:] = [resources.build(form.kernel, form.arguments, case.target) for form in forms]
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
