"""The kernels to build, and the GPUs and rows to build them for."""

from dataclasses import dataclass

from pt2bench.scenario import param

TARGETS = ("sm_80", "sm_90", "gfx942")
DTYPES = ("float32", "bfloat16", "float16")
KERNELS = (
    "pooled-lookup",
    "quantized-lookup",
    "max-lookup",
    "locate",
    "span-sums",
    "update-rows",
    "sample-gradient",
    "copy-bags",
    "sweep-groups",
    "check-offsets",
)


@dataclass(frozen=True)
class Case:
    target: str = param("sm_80", "the GPU to build for", choices=TARGETS)
    dim: int = param(128, "of a row", minimum=1)
    dtype: str = param("float32", "of the tables", choices=DTYPES)
    every_form: bool = param(False, "build each tuning choice for each pooling mode and optimizer")


def _cases(*shapes: tuple[int, str], every_form: bool = False) -> dict[str, Case]:
    return {
        f"{target=} {dim=} {dtype=}": Case(target, dim, dtype, every_form)
        for dim, dtype in shapes
        for target in TARGETS
    }


PRESETS = {
    "smoke": _cases((128, "float32")),
    "quick": _cases((128, "float32"), (128, "float16")),
    "full": _cases(
        (128, "float32"),
        (128, "float16"),
        (32, "bfloat16"),
        (1024, "float32"),
        (7, "float32"),
        every_form=True,
    ),
}
