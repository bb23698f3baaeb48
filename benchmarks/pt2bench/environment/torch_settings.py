"""Reads torch's global state in the caller, and sets it in a worker. It uses private APIs."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._config_module import ConfigModule
from torch.utils._device import DeviceContext
from torch.utils.hooks import RemovableHandle

from pt2bench.environment import torch_operators
from pt2bench.errors import InputError

# Each has a getter `torch._C._get_NAME` and a setter `torch._C._set_NAME`, if this torch has it.
SWITCHES = (
    *("mkldnn_enabled", "mkldnn_deterministic", "onednn_allow_tf32", "nnpack_enabled", "qengine"),
    *("cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic"),
    *("deterministic_fill_uninitialized_memory", "cpu_allow_fp16_reduced_precision_reduction"),
    *("cublas_allow_fp16_accumulation", "math_sdp_allow_fp16_bf16_reduction", "sdp_priority_order"),
)
ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn", "overrideable")
REDUCTIONS = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")
# From the general to the particular, because setting the one sets the other.
FLOAT32_PRECISIONS = (
    *(("generic", "all"), ("cuda", "all"), ("mkldnn", "all")),
    *(("cuda", "matmul"), ("cuda", "conv"), ("cuda", "rnn")),
    *(("mkldnn", "matmul"), ("mkldnn", "conv"), ("mkldnn", "rnn")),
)
GLOBAL_HOOKS = ("forward_pre", "forward", "backward_pre", "backward")

Setting = tuple[Callable[[], Any], Callable[[Any], object]]


@functools.cache
def _settings() -> dict[str, Setting]:
    """Return each setting's getter and setter, in the order in which they must be set."""
    native = torch._C
    backends = torch.backends
    settings: dict[str, Setting] = {
        "version": (lambda: str(torch.__version__), _require_version),
        "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "matmul_precision": (_matmul_precision, _set_matmul_precision),
        "deterministic": (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "flush_denormal": (_flushes_denormals, torch.set_flush_denormal),
        "anomaly": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        "mha_fastpath": (backends.mha.get_fastpath_enabled, backends.mha.set_fastpath_enabled),
        "opt_einsum": _attribute(backends.opt_einsum, "enabled"),
        "kernels": (torch_operators.replaced_kernels, _require_kernels),
        # Or a hook that a worker adds could take the number, and so the place, of the caller's.
        "next_hook": _attribute(RemovableHandle, "next_id"),
    }
    for name in SWITCHES:
        if hasattr(native, f"_get_{name}"):
            settings[name] = (getattr(native, f"_get_{name}"), getattr(native, f"_set_{name}"))
    for name in ATTENTION_KERNELS:
        getter = getattr(native, f"_get_{name}_sdp_enabled")
        settings[f"{name}_sdp"] = (getter, getattr(native, f"_set_sdp_use_{name}"))
    for name in REDUCTIONS:
        settings[name] = _attribute(backends.cuda.matmul, name)
    for place in FLOAT32_PRECISIONS:
        settings[f"fp32_precision of {'.'.join(place)}"] = (
            functools.partial(native._get_fp32_precision_getter, *place),
            functools.partial(native._set_fp32_precision_setter, *place),
        )
    return settings


def _attribute(owner: Any, name: str) -> Setting:
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


def _matmul_precision() -> str | None:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # It was set for each backend, and those settings are sent too.
        return None


def _set_matmul_precision(precision: str | None) -> None:
    if precision is not None:
        torch.set_float32_matmul_precision(precision)


def _flushes_denormals() -> bool:
    return sys.float_info.min / 2 == 0


def _require_version(version: str) -> None:
    raise InputError(
        f"this process has torch {version}, but a new one gets {torch.__version__}; start it again"
    )


def _require_kernels(replaced: set[str]) -> None:
    lacking = replaced - torch_operators.replaced_kernels()
    if lacking:
        raise InputError(
            f"the kernel {min(lacking)} was replaced through torch.library, which cannot be sent "
            "to a worker; use a scenario file"
        )


def current() -> dict[str, Any]:
    """Return torch's settings by name, with each entry of its configs that was changed."""
    found = {name: getter() for name, (getter, _) in _settings().items()}
    for module_name, module in list(sys.modules.items()):
        if issubclass(type(module), ConfigModule) and module.__name__ == module_name:
            for key, value in module._get_dict(skip_default=True).items():
                found[f"{module_name}:{key}"] = value
    return found


def put(name: str, value: Any) -> None:
    """Set one of the settings that `current` returned."""
    module_name, is_config, key = name.partition(":")
    if is_config:
        setattr(importlib.import_module(module_name), key, value)
        return
    getter, setter = _settings()[name]
    if getter() != value:
        setter(value)


def chosen_threads(usual: set[int | None]) -> int | None:
    """Return the caller's count of threads, if it was set. torch's own choice is among `usual`."""
    threads = torch.get_num_threads()
    is_from_a_variable = "OMP_NUM_THREADS" in os.environ or "MKL_NUM_THREADS" in os.environ
    return threads if is_from_a_variable or threads not in usual else None


def require_nothing_unsendable() -> None:
    """Refuse global state that changes what code does, and that a worker cannot be given."""
    modes = [
        *torch.overrides._get_current_function_mode_stack(),
        *torch.utils._python_dispatch._get_current_dispatch_mode_stack(),
    ]
    active = [f"the mode {type(one).__name__}" for one in modes if type(one) is not DeviceContext]
    for kind in GLOBAL_HOOKS:
        if getattr(torch.nn.modules.module, f"_global_{kind}_hooks"):
            active.append(f"a {kind} hook for all modules")
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is not None:
        active.append("saved_tensors_hooks")
    eval_frame = sys.modules.get("torch._dynamo.eval_frame")
    if eval_frame is not None and eval_frame._stance != type(eval_frame._stance)():
        active.append("torch.compiler.set_stance")
    if active:
        raise InputError(
            f"{active[0]} is in force, and cannot be sent to a worker; end it before this call, "
            "and apply it inside the function that needs it"
        )


@dataclass(frozen=True)
class Modes:
    """The state that a `with` block sets. Only steps run under it, and not the check."""

    grad: bool = True
    inference: bool = False
    autocast: tuple[tuple[str, torch.dtype], ...] = ()
    autocast_cache: bool = True
    device: str = "cpu"

    @classmethod
    def current(cls) -> "Modes":
        casting = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
        stack = torch.overrides._get_current_function_mode_stack()
        devices = [str(mode.device) for mode in stack if type(mode) is DeviceContext]
        return cls(
            grad=torch.is_grad_enabled(),
            inference=torch.is_inference_mode_enabled(),
            autocast=tuple((device, torch.get_autocast_dtype(device)) for device in casting),
            autocast_cache=torch.is_autocast_cache_enabled(),
            device=devices[-1] if devices else "cpu",
        )

    def around(self, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return the step under these modes. It enters only those that differ from the usual."""
        if self.device != "cpu":
            step = _under(lambda: torch.device(self.device), step)
        for device, dtype in self.autocast:
            cast = functools.partial(
                torch.autocast, device, dtype, cache_enabled=self.autocast_cache
            )
            step = _under(cast, step)
        if self.grad == self.inference:  # Inference mode alone turns gradients off.
            step = _under(lambda: torch.set_grad_enabled(self.grad), step)
        if self.inference:
            step = _under(torch.inference_mode, step)
        return step


def _under(mode: Callable[[], Any], step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def step_under_mode(batch: Any) -> Any:
        with mode():
            return step(batch)

    return step_under_mode
