"""What a variant can need from the machine, and the one-off set-up that no variant pays for."""

import importlib
import importlib.metadata
import os
import platform
import sys
from collections.abc import Iterable
from typing import Any

import torch

from pt2bench.environment import stack
from pt2bench.environment.devices import this_device
from pt2bench.errors import first_lines

MODEL_LIBRARIES = ("transformers", "diffusers", "timm", "torchvision", "torchrec")
LIBRARY_PREFIXES = ("HF_", "TRANSFORMERS_", "DIFFUSERS_", "TIMM_", "TORCHREC_", "FBGEMM_", "USE_")
_VARIABLES_AT_START = set(os.environ.items())


def preload(modules: Iterable[str]) -> None:
    for module in modules:
        importlib.import_module(module)


def model_libraries() -> list[str]:
    """Return the imported modules of model libraries, which take each worker seconds to load."""
    changed_variables = _VARIABLES_AT_START ^ set(os.environ.items())
    if any(name.startswith(LIBRARY_PREFIXES) for name, _ in changed_variables):
        return []  # The libraries read those on import, so the user's code has to come first.
    names = []
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if package in MODEL_LIBRARIES and "-packages/" in str(vars(module).get("__file__")):
            names.append(name)
    return names


def probe(need: str) -> str | None:
    """Return why `need` is not met here, with the fix, or None if it is met."""
    try:
        preload(stack.MODULES.get(need, ()))
        _exercise(need)
    except Exception as error:  # A mismatched fbgemm raises OSError or AttributeError.
        return f"{need} is not usable ({first_lines(error, 1)}). {_fix_for(need)}"
    return None


def _exercise(need: str) -> None:
    """Use what is needed once, because an import alone may succeed where a call would not."""
    if need in ("fbgemm", "torchrec"):
        torch.ops.fbgemm.asynchronous_complete_cumsum(torch.ones(2, dtype=torch.int64))
    elif need == "cuda":
        torch.zeros(1, device="cuda")
    elif need == "native":
        importlib.import_module("pt2bench_kernels.native.build").library()
    elif need != "triton":
        importlib.import_module(need)


def _fix_for(need: str) -> str:
    return stack.fix_for(need, torch.__version__, this_device().fbgemm_wheel)


def warm_up(backend: str, device: str, options: dict[str, Any] | None = None) -> str | None:
    """Compile a small function, and return why that fails, if it does.

    That pays for lazy imports, the search for vector instructions and precompiled headers.
    """
    from pt2bench.environment import torch_private

    def toolchain_probe(x: torch.Tensor) -> torch.Tensor:
        return (x @ x.T).cos().sum()

    try:
        with torch_private.throwaway_compiles():
            sample = torch.ones(3, 17, device=device)
            # No autograd: in a CUDA build it starts threads, after which no fork can use it.
            torch.compile(toolchain_probe, backend=backend, options=options)(sample)
    except Exception as error:
        cause = first_lines(error, 2)
        return f"backend {backend} cannot compile here ({cause}). {_fix_for('compiler')}"
    return None


def describe() -> dict[str, Any]:
    """Return this interpreter's library versions, its GPU and its compiler backends."""
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for name, distributions in stack.DISTRIBUTIONS.items():
        for distribution in distributions:
            try:
                versions[name] = importlib.metadata.version(distribution)
            except importlib.metadata.PackageNotFoundError:
                continue
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    backends = torch.compiler.list_backends(exclude_tags=())
    return {"versions": versions, "gpu": gpu, "backends": backends}
