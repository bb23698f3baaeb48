"""The groups that GAUC is taken over."""

from dataclasses import dataclass, replace

from pt2bench.scenario import param


@dataclass(frozen=True)
class Case:
    data: str | None = param(None, "a log of users, labels, scores and, if any, weights", file=True)
    user_column: str | None = param(None, "name or number of the users' column", only_with="data")
    label_column: str | None = param(None, "name or number of the labels' column", only_with="data")
    score_column: str | None = param(None, "name or number of the scores' column", only_with="data")
    weight_column: str | None = param(
        None, "name or number of the weights' column", only_with="data"
    )
    groups: int = param(
        4096, "groups in the first batch; later ones have fewer", minimum=1, replaced_by="data"
    )
    length: int = param(20, "mean samples in a group", minimum=1, replaced_by="data")
    lengths: str = param(
        "even",
        "how the groups' lengths vary",
        choices=("fixed", "even", "skewed"),
        replaced_by="data",
    )
    batch: int | None = param(None, "groups in a batch; default: all of them", minimum=1)
    tasks: int = param(1, "tasks scored at once", minimum=1, replaced_by="data")
    weighted: bool = param(False, "give samples weights", replaced_by="data")
    weighting: str = param(
        "equal", "how much each group counts", choices=("equal", "impressions", "positives")
    )
    batches: int = param(4, "batches in the stream", minimum=1, replaced_by="data")
    seed: int = param(0, "random seed of the stream", minimum=0, replaced_by="data")
    backend: str = "inductor"
    file_slots: int = param(0, derived=True)
    file_longest: int = param(0, derived=True)
    header: bool | None = param(
        None, "whether --data has a header, if that is unclear", only_with="data"
    )
    quotes: str | None = param(
        None,
        "how --data writes quotes, if that is unclear",
        choices=("standard", "backslash", "none"),
        only_with="data",
    )
    encoding: str | None = param(None, "encoding of --data, if that is not UTF-8", only_with="data")


SKEWED = Case(groups=1024, length=6, lengths="skewed", tasks=2, weighted=True)


PRESETS = {
    "smoke": {"tiny": Case(groups=32, length=6, batches=2)},
    "quick": {"skewed-tasks": SKEWED},
    "full": {
        "even": Case(),
        "few": Case(groups=64),
        "even-tasks": Case(tasks=4, weighted=True),
        "long": Case(groups=64, length=4000),
        "skewed": Case(groups=16384, length=6, lengths="skewed"),
        "skewed-tasks": SKEWED,
    },
}


def prepare(case: Case) -> Case:
    if not case.data:
        return case
    from pt2bench.scenarios.gauc import groups

    lengths = groups.from_file(case).lengths
    longest = int(lengths.max())
    slots = min(case.batch or len(lengths), len(lengths)) * longest
    return replace(case, file_slots=slots, file_longest=longest)


def footprint(case: Case) -> int:
    if case.data:
        return 0
    return case.groups * case.length * case.tasks * (16 * case.batches + 40)


def reduced(case: Case) -> Case:
    """Shrink a case for Triton's interpreter."""
    return replace(
        case,
        data=None,
        batch=None,
        groups=min(case.groups, 8),
        length=min(case.length, 20),
        batches=1,
    )
