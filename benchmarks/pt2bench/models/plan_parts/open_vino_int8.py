"""Quantises an ONNX file for OpenVINO, with NNCF."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pt2bench.models.plan_parts.exported import _Exported
from pt2bench.models.plan_parts.onnx_file import _calibration, _int8_name, _nodes_of, _onnx_file
from pt2bench.models.plan_parts.open_vino import _openvino


def _openvino_int8(
    exported: _Exported, kept_exact: list[str], has_convolutions: bool
) -> Callable[[list[torch.Tensor]], Any]:
    def build(folder: Path) -> None:
        import nncf
        import openvino

        calls = _calibration(exported)
        source = _onnx_file(exported)
        model = openvino.Core().read_model(source)
        nodes = _nodes_of(kept_exact, source)
        # It splits a node into operators, and adds to their names after a slash.
        operators = [one.get_friendly_name() for one in model.get_ops()]
        ignored = [name for name in operators if name.partition("/")[0] in nodes]
        quantised = nncf.quantize(
            model,
            nncf.Dataset(calls),
            subset_size=len(calls),
            model_type=None if has_convolutions else nncf.ModelType.TRANSFORMER,
            ignored_scope=nncf.IgnoredScope(names=ignored, validate=False),
        )
        openvino.save_model(quantised, folder / "model.xml", compress_to_fp16=False)

    folder = exported.files.built(_int8_name("openvino", kept_exact), build)
    return _openvino(exported, file=folder / "model.xml")
