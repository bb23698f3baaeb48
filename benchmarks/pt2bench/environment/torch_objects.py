"""Takes apart the objects of torch that pickle would refuse or alter, and puts them together.

It touches private APIs, as `torch_private.py` does. The caller's process imports it too, so it
must not import the compiler.
"""

import copyreg
import ctypes
import inspect
import io
import pickle
import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import IO, Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from pt2bench.environment import torch_operators

EVAL_FRAME = "torch._dynamo.eval_frame"
TENSOR_HOOKS = {
    "_backward_hooks": "register_hook",
    "_post_accumulate_grad_hooks": "register_post_accumulate_grad_hook",
}
# Dynamo notes these functions by their ids, which a copy does not share.
MARKS = {
    "_allowed_callable_ids": "allow_in_graph",
    "_disallowed_callable_ids": "disallow_in_graph",
}

Reduced = tuple[Any, ...]


# Storages


def is_storage(value: Any) -> bool:
    return type(value) in (torch.TypedStorage, torch.UntypedStorage)


def untyped(storage: Any) -> tuple[torch.UntypedStorage, torch.dtype | None]:
    if isinstance(storage, torch.TypedStorage):
        return storage._untyped_storage, storage.dtype
    return storage, None


def typed(storage: torch.UntypedStorage, dtype: torch.dtype | None) -> Any:
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype or torch.uint8, _internal=True)


def identity_of(storage: torch.UntypedStorage) -> int:
    return storage._cdata


def keys_by_storage(values: Mapping[Any, Any]) -> dict[int, Any]:
    """Return, by the identity of each storage, the key of a tensor that has it."""
    found = {}
    for key, value in values.items():
        if type(value) in (Tensor, nn.Parameter) and torch._C._has_storage(value):
            found[identity_of(value.untyped_storage())] = key
    return found


def _bytes_of(storage: torch.UntypedStorage) -> Any:
    # Not through numpy, which would forbid the storage ever to be resized.
    return (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())


def write_storage(storage: torch.UntypedStorage, file: IO[bytes]) -> None:
    on_host = storage.cpu()
    file.write(_bytes_of(on_host))


def read_storage(file: Any, size: int, device: str) -> torch.UntypedStorage:
    """Read into memory of its own. A mapped file would be slower than the caller's tensor is."""
    storage = torch.UntypedStorage(size, device="cpu")
    if size and file.readinto(_bytes_of(storage)) != size:
        raise EOFError("the file of tensors is cut short")
    return storage if device == "cpu" else storage.to(device=torch.device(device))


# Taking apart


def reduce(value: Any, with_gradients: bool) -> Reduced | None:
    """Return what `__reduce__` should for an object, or None if its own will do."""
    kind = type(value)
    if kind is FunctionType:
        return _reduce_function(value)
    if issubclass(kind, Tensor):
        return _reduce_tensor(value, with_gradients)
    if issubclass(kind, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return _load_script, (value.save_to_buffer(),)
    if issubclass(kind, nn.Module):
        return _reduce_module(value)
    if issubclass(kind, torch.optim.Optimizer):
        return _reduce_optimizer(value)
    return torch_operators.reduce(value)


def backends_of(value: Any) -> list[str]:
    """Return the backend of a compiled function or module, or nothing for any other object."""
    context = _context_of(value)
    if context is None or not callable(context.callback):
        return []
    backend = sys.modules[EVAL_FRAME].innermost_backend(context.callback)
    return [str(getattr(backend, "compiler_name", "custom"))]


def is_a_wrapper(module: nn.Module) -> bool:
    """Return whether it is what `torch.compile` returns for a module."""
    return _context_of(module) is not None


def compiler_marks(function: Any) -> list[Callable[[Any], Any]]:
    """Return the decorators, such as `allow_in_graph`, that were applied to a function."""
    rules = sys.modules.get("torch._dynamo.trace_rules")
    if rules is None:
        return []
    marks = [
        mark
        for ids, mark in MARKS.items()
        if id(function) in (getattr(rules, ids).function_ids or ())
    ]
    return [getattr(torch._dynamo, mark) for mark in marks]


def _context_of(value: Any) -> Any:
    """Return what `torch.compile` or `torch.compiler.disable` made a function or module with."""
    if EVAL_FRAME not in sys.modules:
        return None
    eval_frame = sys.modules[EVAL_FRAME]
    if issubclass(type(value), eval_frame.OptimizedModule):
        return value.dynamo_ctx
    if type(value) is not FunctionType or value.__globals__ is not vars(eval_frame):
        return None
    if "_torchdynamo_orig_callable" not in vars(value):
        return None
    return inspect.getclosurevars(value).nonlocals.get("self")


def _options_of(context: Any) -> dict[str, Any] | None:
    """Return the arguments of `torch._dynamo.optimize`, or None for a disabled compiler."""
    if context.callback is None:
        return None
    if not callable(context.callback):
        raise pickle.PicklingError("it was made by torch._dynamo.run")
    converter = context.callback._torchdynamo_orig_backend
    options = {
        "backend": sys.modules[EVAL_FRAME].innermost_backend(context.callback),
        "nopython": context.fullgraph,
        "dynamic": context._dynamic,
    }
    # Older releases of torch lack some of these.
    rarer = {
        "error_on_graph_break": getattr(context, "error_on_graph_break", None),
        "guard_filter_fn": getattr(context.callback.hooks, "guard_filter_fn", None),
        "recompile_limit": getattr(converter, "_recompile_limit", None),
        "shapes_spec": getattr(context, "_shapes_spec", None),
    }
    if getattr(context, "_isolate_recompiles_id", -1) >= 0:
        options["isolate_recompiles"] = True
    return options | {name: value for name, value in rarer.items() if value is not None}


def _reduce_function(function: FunctionType) -> Reduced | None:
    context = _context_of(function)
    if context is None:
        return None
    original = vars(function)["_torchdynamo_orig_callable"]
    # Dynamo wraps what it cannot start in, such as a builtin, and will do so again.
    if type(original) is FunctionType and original.__code__.co_qualname.startswith("wrap_inline."):
        original = inspect.getclosurevars(original).nonlocals["fn"]
    return _compiled, (original, _options_of(context))


def _reduce_module(module: nn.Module) -> Reduced | None:
    context = _context_of(module)
    if context is not None:
        hooks = {name: value for name, value in vars(module).items() if "_hook" in name}
        arguments = (module._orig_mod, _options_of(context))
        return _compiled, arguments, hooks, None, None, _add_variables
    if parametrize.is_parametrized(module):  # It refuses to be pickled.
        return copyreg.__newobj__, (type(module),), vars(module)  # type: ignore[attr-defined]
    call = vars(module).get("_compiled_call_impl")
    if call is not None:  # Its own state leaves that out, and so the copy would run eagerly.
        return _with_variables(module, {"_compiled_call_impl": call})
    return None


def _with_variables(module: nn.Module, variables: dict[str, Any]) -> Reduced:
    usual: Any = module.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    make, arguments, *rest = usual
    state = rest[0] if rest else None
    return make, arguments, (state, variables), None, None, _fill_module


def _reduce_optimizer(optimizer: torch.optim.Optimizer) -> Reduced:
    """Its own state leaves out its hooks, and the attributes of a subclass."""
    variables = dict(vars(optimizer))
    if hasattr(variables.get("step"), "_wrapped_by_lr_sched"):  # That only counts the steps.
        del variables["step"]
    return copyreg.__newobj__, (type(optimizer),), variables  # type: ignore[attr-defined]


def _reduce_tensor(tensor: Tensor, with_gradients: bool) -> Reduced | None:
    """Pickle would drop its gradient and its hooks."""
    if nn.parameter.is_lazy(tensor):
        return None
    extras: dict[str, Any] = {}
    if with_gradients and tensor.is_leaf and tensor.grad is not None:
        extras["grad"] = tensor.grad
    for name in TENSOR_HOOKS:
        if getattr(tensor, name):
            extras[name] = list(getattr(tensor, name).values())
    if not extras:
        return None
    make, arguments, *_ = tensor.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    return make, arguments, extras, None, None, _fill_tensor


# Putting together


def _compiled(original: Any, options: dict[str, Any] | None) -> Any:
    if options is None:
        return torch.compiler.disable(original)
    import torch._dynamo as dynamo

    return dynamo.optimize(**options)(original)


def _add_variables(module: nn.Module, variables: dict[str, Any]) -> None:
    vars(module).update(variables)


def _fill_module(module: nn.Module, state: tuple[Any, dict[str, Any]]) -> None:
    usual, variables = state
    if usual is not None:
        module.__setstate__(usual)
    _add_variables(module, variables)


def _fill_tensor(tensor: Tensor, extras: dict[str, Any]) -> None:
    if "grad" in extras:
        tensor.grad = extras["grad"]
    for name, register in TENSOR_HOOKS.items():
        for hook in extras.get(name, ()):
            getattr(tensor, register)(hook)


def _load_script(saved: bytes) -> Any:
    return torch.jit.load(io.BytesIO(saved))
