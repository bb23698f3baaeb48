"""Builds and loads an AOTInductor package."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pt2bench.models.plan_parts.exported import _Exported


def _aot_inductor(exported: _Exported) -> Callable[[list[torch.Tensor]], Any]:
    def build(folder: Path) -> None:
        torch._inductor.aoti_compile_and_package(
            exported.export(),
            package_path=str(folder / "model.pt2"),
            inductor_configs={"freezing": True},
        )

    # The package holds machine code, for this processor and this torch alone.
    machine = [torch.__version__, sorted(torch.cpu.get_capabilities().items())]
    if exported.inputs.device == "cuda":
        machine.append(torch.cuda.get_device_name())
    digest = hashlib.sha256(repr(machine).encode()).hexdigest()[:8]
    folder = exported.files.built(f"aot-inductor-{digest}", build)
    package = torch._inductor.aoti_load_package(str(folder / "model.pt2"))
    return lambda tensors: package(*tensors)
