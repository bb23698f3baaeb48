"""Group AUC: torchrec's metric, padded forms with a host sync, and padding-free ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pt2bench import Scenario, Step, Unsupported, current_device, param, workloads
from pt2bench.machine import available_memory
from pt2bench.report.units import human_bytes

BYTES_PER_PADDED_SLOT = 80  # torchrec's peak, measured.


@dataclass(frozen=True)
class Case:
    data: str | None = param(None, "a log of users, labels, scores and, if any, weights", file=True)
    user_column: str | None = param(None, "its name or number in --data")
    label_column: str | None = param(None, "its name or number in --data")
    score_column: str | None = param(None, "its name or number in --data")
    weight_column: str | None = param(None, "its name or number in --data")
    groups: int = param(
        4096, "in the first batch; later ones have fewer", minimum=1, replaced_by="data"
    )
    length: int = param(20, "mean samples in a group", minimum=1, replaced_by="data")
    lengths: str = param(
        "even", "of bags or groups", choices=("fixed", "even", "skewed"), replaced_by="data"
    )
    tasks: int = param(1, "scored at once", minimum=1, replaced_by="data")
    weighted: bool = param(False, "give samples weights", replaced_by="data")
    weighting: str = param("equal", "of groups", choices=("equal", "impressions", "positives"))
    batches: int = param(4, "in the stream", minimum=1, replaced_by="data")
    seed: int = param(0, "of the stream", minimum=0, replaced_by="data")
    backend: str = "inductor"
    file_slots: int = param(0, derived=True)


SKEWED = Case(groups=1024, length=6, lengths="skewed", tasks=2, weighted=True)

scenario = Scenario(
    "gauc",
    Case,
    version=1,
    summary="group AUC: torchrec, padded and padding-free forms, with and without compile",
    presets={
        "smoke": {"tiny": Case(groups=32, length=6, batches=2)},
        "quick": {"skewed-tasks": SKEWED},
        "full": {
            "even": Case(),
            "even-tasks": Case(tasks=4, weighted=True),
            "long": Case(groups=64, length=4000),
            "skewed": Case(groups=16384, length=6, lengths="skewed"),
            "skewed-tasks": SKEWED,
        },
    },
)


@scenario.prepare
def prepare(case: Case) -> Case:
    if not case.data:
        return case
    lengths = workloads.groups.from_file(case).lengths
    return replace(case, file_slots=len(lengths) * int(lengths.max()))


@scenario.footprint
def footprint(case: Case) -> int:
    return 0 if case.data else case.groups * case.length * case.tasks * (16 * case.batches + 40)


def require_room_to_pad(case: Case) -> None:
    longest = (
        case.length
        * {"fixed": 1, "even": 1.5, "skewed": workloads.draws.LONGEST_OVER_MEAN}[case.lengths]
    )
    needed = BYTES_PER_PADDED_SLOT * (case.file_slots or case.groups * longest * case.tasks)
    if current_device() == "cpu" and needed > (free := available_memory()):
        raise Unsupported(
            f"padding every group to the longest needs about {human_bytes(needed)}, and "
            f"{human_bytes(free)} is free; use a padding-free variant"
        )


def require_torchrec_can(case: Case) -> None:
    if case.weighting != "equal":
        raise Unsupported("torchrec weights groups equally; use --weighting equal")
    require_room_to_pad(case)


@scenario.batches
def batches(case: Case) -> Iterator[Any]:
    return workloads.gauc_steps.stream(case)


@scenario.reference
def by_pairs(case: Case) -> Step:
    return lambda batch: workloads.gauc_oracles.gauc(batch, case.weighting)


def by_sort_order(case: Case) -> Step:
    require_torchrec_can(case)
    return workloads.gauc_oracles.gauc_as_torchrec_defines_it


@scenario.tolerance
def tolerance(case: Case) -> float:
    return 1e-6


@scenario.baseline(needs=("fbgemm", "torchrec"), reference=by_sort_order)
def torchrec(case: Case) -> Step:
    return workloads.gauc_steps.torchrec(case)


@scenario.variant(needs=("fbgemm", "torchrec"), reference=by_sort_order, expect="fallback")
def torchrec_compiled(case: Case) -> Step:
    return workloads.gauc_steps.torchrec_compiled(case)


@scenario.variant
def padded(case: Case) -> Step:
    require_room_to_pad(case)
    return workloads.gauc_steps.padded(case)


@scenario.variant(eager_twin="padded")
def padded_compiled(case: Case) -> Step:
    require_room_to_pad(case)
    return workloads.gauc_steps.padded_compiled(case)


@scenario.variant(max_recompiles=0, eager_twin="padded")
def padded_mended(case: Case) -> Step:
    require_room_to_pad(case)
    return workloads.gauc_steps.padded_mended(case)


@scenario.variant
def jagged(case: Case) -> Step:
    return workloads.gauc_steps.jagged(case)


@scenario.variant(max_recompiles=0, eager_twin="jagged")
def jagged_compiled(case: Case) -> Step:
    return workloads.gauc_steps.jagged_compiled(case)


@scenario.variant(needs=("native",))
def native(case: Case) -> Step:
    return workloads.gauc_steps.kernel(case, "native")


def reduced(case: Case) -> Case:
    return replace(
        case, data=None, groups=min(case.groups, 8), length=min(case.length, 20), batches=1
    )


@scenario.variant(needs=("triton",), interpreted=reduced)
def triton(case: Case) -> Step:
    return workloads.gauc_steps.kernel(case, "triton")
