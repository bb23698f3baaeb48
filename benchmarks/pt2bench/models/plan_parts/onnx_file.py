"""Exports a model to ONNX, with each node named after the module that it came from."""

import ast
import hashlib
import os
from pathlib import Path
from typing import Any

import torch

from pt2bench.models.plan_parts.exported import _Exported

# Otherwise each runtime reports its use to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")


def _onnx_file(exported: _Exported) -> Path:
    def build(folder: Path) -> None:
        program: Any = torch.onnx.export(exported.export(), verbose=False)
        nodes = list(program.model.graph)
        for number, node in enumerate(nodes):
            node.name = f"{_module_of(node)}#{number}"
        program.save(folder / "model.onnx")
        torch.save([node.name for node in nodes], folder / "nodes.pt")

    return exported.files.built("onnx", build) / "model.onnx"


def _module_of(node: Any) -> str:
    # A convolution takes the scope of a norm that is folded into it, but keeps its weight's name.
    if node.op_type == "Conv" and node.inputs[1].name.endswith(".weight"):
        return node.inputs[1].name.removesuffix(".weight").removeprefix("model.")
    scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
    modules = scopes[:-1]  # The last is the operator.
    return modules[-1].removeprefix("model.") if modules else ""


def _nodes_of(layers: list[str], onnx_file: Path) -> list[str]:
    names = torch.load(onnx_file.with_name("nodes.pt"), weights_only=True)
    return [name for name in names if name.rpartition("#")[0] in layers]


def _int8_name(runtime: str, kept_exact: list[str]) -> str:
    return f"{runtime}-int8-{hashlib.sha256(repr(kept_exact).encode()).hexdigest()[:8]}"


def _calibration(exported: _Exported) -> list[list[Any]]:
    """Return the real inputs that `bench tune` provides. They are not emitted with the plan."""
    file = exported.files.folder.with_name("calibration.pt")
    if not file.exists():
        raise RuntimeError(
            "this plan was calibrated for another model, or its folder of files is missing. Keep "
            "the folder that `bench tune --emit` wrote beside the plan, or tune again"
        )
    calls = []
    for args, kwargs in torch.load(file, weights_only=True):
        given: Any = exported.inputs.by_name(args, kwargs)
        calls.append(
            [given[name].detach().contiguous().numpy() for name in exported.inputs.tensors]
        )
    return calls
