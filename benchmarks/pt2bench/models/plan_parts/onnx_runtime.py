"""Runs an ONNX file in ONNX Runtime."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pt2bench.models.plan_parts.exported import _Exported
from pt2bench.models.plan_parts.onnx_file import _onnx_file


def _onnxruntime(
    exported: _Exported, file: Path | None = None
) -> Callable[[list[torch.Tensor]], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(
        file or _onnx_file(exported), options, providers=["CPUExecutionProvider"]
    )
    names = [one.name for one in session.get_inputs()]

    def run(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        arrays = {name: tensor.numpy() for name, tensor in zip(names, tensors, strict=True)}
        return [torch.from_numpy(array) for array in session.run(None, arrays)]

    return run
