"""Quantises an ONNX file with ONNX Runtime's own tools."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pt2bench.models.plan_parts.exported import _Exported
from pt2bench.models.plan_parts.onnx_file import _calibration, _int8_name, _nodes_of, _onnx_file
from pt2bench.models.plan_parts.onnx_runtime import _onnxruntime


def _onnxruntime_int8(
    exported: _Exported, kept_exact: list[str], calibrated: bool, seven_bits: bool
) -> Callable[[list[torch.Tensor]], Any]:
    def build(folder: Path) -> None:
        from onnxruntime import quantization

        source = _onnx_file(exported)
        nodes = _nodes_of(kept_exact, source)
        settings = {
            "per_channel": True,
            "reduce_range": seven_bits,  # Without VNNI, sums of products of 8 bits overflow.
            # It turns a Gemm into a MatMul, under a longer name.
            "nodes_to_exclude": [*nodes, *(f"{name}_MatMul" for name in nodes)],
        }
        if calibrated:
            quantization.quantize_static(
                source,
                folder / "model.onnx",
                _Reader(_calibration(exported)),
                activation_type=quantization.QuantType.QUInt8,
                **settings,
            )
        else:
            quantization.quantize_dynamic(
                source, folder / "model.onnx", op_types_to_quantize=["MatMul"], **settings
            )

    folder = exported.files.built(_int8_name(f"onnxruntime-{8 - seven_bits}", kept_exact), build)
    return _onnxruntime(exported, folder / "model.onnx")


class _Reader:
    def __init__(self, calls: list[list[Any]]) -> None:
        self.calls = calls

    def get_next(self) -> dict[str, Any] | None:
        if not self.calls:
            return None
        # These names come from the signature of `_Flat.forward`.
        return {f"tensors_{number}": array for number, array in enumerate(self.calls.pop())}
