"""The GPU back end, in Triton. Nothing here waits for the device."""

from pt2bench_kernels.gpu.attention_backward import attention_backward
from pt2bench_kernels.gpu.attention_forward import attention_forward
from pt2bench_kernels.gpu.gauc import gauc_sums
from pt2bench_kernels.gpu.layout import padded_lookup, to_jagged, to_padded
from pt2bench_kernels.gpu.lookup import pooled_lookup
from pt2bench_kernels.gpu.maxima import max_lookup
from pt2bench_kernels.gpu.update import pooled_update, sample_gradient

__all__ = [
    "attention_backward",
    "attention_forward",
    "gauc_sums",
    "max_lookup",
    "padded_lookup",
    "pooled_lookup",
    "pooled_update",
    "sample_gradient",
    "to_jagged",
    "to_padded",
]
