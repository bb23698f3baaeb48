"""The kernels to build, and the GPUs and rows to build them for."""

from dataclasses import dataclass

from pt2bench.scenario import param

TARGETS = ("sm_80", "sm_90", "gfx942")
DTYPES = ("float32", "bfloat16", "float16")
# For each row, the operation and one of the kernels that it launches.
KERNELS = {
    "pooled-lookup": ("lookup", "pooled_lookup_kernel"),
    "bag-spans": ("lookup", "bag_spans_kernel"),
    "quantized-lookup": ("quantized", "pooled_lookup_kernel"),
    "quantized-spans": ("quantized", "bag_spans_kernel"),
    "max-lookup": ("max", "max_lookup_kernel"),
    "locate": ("update", "locate_kernel"),
    "span-sums": ("update", "span_sums_kernel"),
    "update-rows": ("update", "update_rows_kernel"),
    "sample-gradient": ("sample gradient", "sample_gradient_kernel"),
    "copy-bags": ("layout", "copy_bags_kernel"),
    "sweep-groups": ("gauc", "sweep_groups_kernel"),
    "attention": ("attention", "attention_kernel"),
    "query-gradient": ("attention gradients", "query_gradient_kernel"),
    "key-gradient": ("attention gradients", "key_gradient_kernel"),
    "check-sequences": ("attention", "check_sequences_kernel"),
    "check-offsets": ("layout", "check_offsets_kernel"),
}


@dataclass(frozen=True)
class Case:
    target: str = param("sm_80", "the GPU to build for", choices=TARGETS)
    dim: int = param(128, "numbers in a row", minimum=1)
    dtype: str = param("float32", "dtype of the tables", choices=DTYPES)
    every_form: bool = param(False, "build each tuning choice for each pooling mode and optimizer")


def _cases(*shapes: tuple[int, str], every_form: bool = False) -> dict[str, Case]:
    return {
        f"{target=} {dim=} {dtype=}": Case(
            target=target, dim=dim, dtype=dtype, every_form=every_form
        )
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
