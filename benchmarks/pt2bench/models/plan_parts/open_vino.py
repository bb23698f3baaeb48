"""Runs an ONNX file, or OpenVINO's own, in OpenVINO."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pt2bench.models.plan_parts.exported import _Exported
from pt2bench.models.plan_parts.onnx_file import _onnx_file


def _openvino(
    exported: _Exported, precision: str = "f32", file: Path | None = None
) -> Callable[[list[torch.Tensor]], Any]:
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": precision,  # By itself it takes bfloat16 where it can.
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    compiled = openvino.Core().compile_model(file or _onnx_file(exported), "CPU", settings)
    in_use = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    if in_use != precision:
        raise RuntimeError(f"on this CPU, OpenVINO would compute in {in_use}, not {precision}")
    of_this_thread = threading.local()

    def run(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        if not hasattr(of_this_thread, "request"):
            of_this_thread.request = compiled.create_infer_request()
        arrays = of_this_thread.request.infer([tensor.numpy() for tensor in tensors])
        return [torch.from_numpy(arrays[number]) for number in range(len(compiled.outputs))]

    return run
