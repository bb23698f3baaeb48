"""Every private torch API that the harness touches. `test_private_apis.py` pins them."""

import contextlib
import gc
import inspect
import logging
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

import torch
import torch._dynamo
import torch._inductor.async_compile
import torch._inductor.config
import torch._inductor.cudagraph_utils
import torch._inductor.utils
from torch._dynamo import pgo
from torch._dynamo import utils as dynamo_utils
from torch._dynamo.eval_frame import OptimizedModule, skip_code
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import builder
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from pt2bench.answers import FOR_CHECKING
from pt2bench.scenario import current_device

DispatchMode = TorchDispatchMode
HigherOrderOperator = torch._ops.HigherOrderOperator
TORCH_FOLDER = str(Path(torch.__file__).parent) + os.sep


@dataclass(frozen=True)
class CompileAttempt:
    """One frame that Dynamo tried to compile, or one lazily compiled backward graph."""

    frame: str
    start_s: float
    end_s: float
    recompile_reason: str | None
    failure: str | None


def start_counting_compiles() -> None:
    # The default keeps 64 records, and torch._dynamo.reset() clears no counter.
    dynamo_utils.set_compilation_metrics_limit(1_000_000)
    dynamo_utils.clear_compilation_metrics()
    dynamo_utils.counters.clear()


def attempt_count() -> int:
    return len(dynamo_utils.get_compilation_metrics())


def compile_attempts() -> list[CompileAttempt]:
    attempts = []
    first_names: dict[str, str] = {}
    for record in dynamo_utils.get_compilation_metrics():
        frame = _frame_name(record)
        frame_number = str(record.compile_id).rpartition("/")[0]
        first_names.setdefault(frame_number, frame)
        # The record of an attempt that hit the limit has the frame's number, but not its name.
        if not record.co_name:
            frame = first_names[frame_number]
        failure = None
        if record.fail_type:
            failure = record.fail_reason or record.fail_type
        start = (record.start_time_us or 0) / 1e6
        end = (record.end_time_us or 0) / 1e6
        if record.is_runtime:  # Autotuning: its span also covers the kernels run in between.
            end = start + (record.duration_us or 0) / 1e6
        attempts.append(
            CompileAttempt(
                frame=frame,
                start_s=start,
                end_s=end,
                recompile_reason=record.recompile_reason if record.is_forward else None,
                failure=failure,
            )
        )
    return attempts


def _frame_name(record: Any) -> str:
    """Name a compiled frame. One of torch's own is named by the user's line that called it."""
    if str(record.co_filename).startswith(TORCH_FOLDER):
        for entry in reversed(record.stack_trace or []):
            found = re.fullmatch(r"Line: (\d+), Name: (.+), Filename: (.+)", entry)
            if found is None:
                continue
            line, function, file = found.groups()
            # A plan's wrapper is no more the user's line than torch's own is.
            if "/torch/" not in f"/{file}" and function != "__call__":
                return f"{file}:{line} (a call in {function})"
    return f"{record.co_filename}:{record.co_firstlineno} ({record.co_name})"


def graph_count() -> int:
    return dynamo_utils.counters["stats"]["unique_graphs"]


def cache_hits() -> int:
    return dynamo_utils.counters["inductor"]["fxgraph_cache_hit"]


def recompile_limit(accumulated: bool = False) -> int:
    config = torch._dynamo.config
    return config.accumulated_recompile_limit if accumulated else config.recompile_limit


def can_isolate() -> bool:
    """Return whether this torch can count recompiles apart for each `torch.compile` call."""
    return "isolate_recompiles" in inspect.signature(torch.compile).parameters


def varying_sources() -> list[str]:
    """Return the sizes and integers that changed between calls, named for `dynamic_sources`."""
    by_dim = hasattr(builder, "_parse_source_entry")  # Older torch names only whole tensors.
    found = []
    for frame in pgo.get_code_state().values():
        for source, seen in frame.automatic_dynamic.items():
            if isinstance(seen.size, tuple):
                dims = [dim for dim, size in enumerate(seen.size) if size is pgo.auto_dynamic]
                found += [f"{source}:{dim}" if by_dim else source for dim in dims]
            elif seen.scalar is pgo.auto_dynamic:
                found.append(source)
    return [source for source in dict.fromkeys(found) if "," not in source]


def live_tensor_memory() -> dict[int, int]:
    """Return the bytes of each tensor that a step can reach, packed weights too, by address."""
    found = {}
    for x in gc.get_objects():
        if type(x) not in (torch.Tensor, torch.nn.Parameter) or hasattr(x, FOR_CHECKING):
            continue
        with contextlib.suppress(RuntimeError):  # It has no storage of its own.
            if x.is_mkldnn:
                found[torch.ops.mkldnn.data_ptr(x)] = torch.ops.mkldnn._nbytes(x)
            elif x.device.type == current_device():
                found[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
    return {address: size for address, size in found.items() if address and size}


def mutates(operator: Any) -> bool:
    return operator._schema.is_mutable


def watch_graph_breaks(on_break: Callable[[str, str], None]) -> None:
    """Call `on_break(site, reason)` at each graph break. Only the log gives each one's line."""

    def on_message(message: str) -> None:
        pattern = r"in user code at (.+:\d+)\nGraph Break Reason: (.*)"
        found = re.search(pattern, message, re.DOTALL)
        if found:
            on_break(found[1], found[2])

    _listen("torch._dynamo.symbolic_convert", "graph_breaks", logging.DEBUG, on_message)


def _listen(module: str, artifact: str, level: int, on_message: Callable[[str], object]) -> None:
    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            on_message(record.getMessage())

    log = torch._logging.getArtifactLogger(module, artifact)
    log.setLevel(level)
    log.propagate = False
    log.addHandler(Listener())


def module_being_traced() -> str | None:
    """Return the class of the module whose method is the outermost frame that Dynamo traces."""
    try:
        owner = InstructionTranslator.current_tx().f_locals.get("self")
    except AttributeError:  # Nothing is being traced.
        return None
    return type(owner).__name__ if isinstance(owner, torch.nn.Module) else None


def compiled_modules() -> dict[torch.nn.Module, Any]:
    """Return the live modules that were compiled, wrapped or in place, with their calls."""
    found: dict[torch.nn.Module, Any] = {}
    for module in gc.get_objects():
        # Unlike `isinstance`, this runs none of the object's own code.
        if not issubclass(type(module), torch.nn.Module):
            continue
        call = _compiled_call(module)
        if call is not None:
            original = module._orig_mod if isinstance(module, OptimizedModule) else module
            found[original] = call
    return found


def _compiled_call(module: torch.nn.Module) -> Any:
    """Return a module's compiled function, or None if it has none.

    It is the innermost one, because a decorator on top of it may have copied its attributes.
    """
    for name in ("_compiled_call_impl", "_forward", "forward"):
        layers: list[Any] = [vars(module).get(name)]
        while hasattr(layers[-1], "__wrapped__") and not inspect.ismethod(layers[-1]):
            layers.append(layers[-1].__wrapped__)
        # `torch.compiler.disable` wraps in the same way, but gives no configuration.
        compiled = [layer for layer in layers if hasattr(layer, "get_compiler_config")]
        if compiled:
            return compiled[-1]
    return None


def what_is_compiled(call: Any) -> tuple[CodeType, str, Any]:
    """Return a compiled call's code, the name of a variable, and that variable's value.

    All compiled calls share the code, so the variable tells which call a frame belongs to.
    """
    return call.__code__, "fn", call._torchdynamo_orig_callable


def uncompiled(model: torch.nn.Module) -> torch.nn.Module:
    """Return the model with any `torch.compile` of its modules taken off."""
    if isinstance(model, OptimizedModule) and _compiled_call(model) is not None:
        model = uncompiled(model._orig_mod)
    vars(model).pop("_compiled_call_impl", None)
    call = _compiled_call(model)
    if call is not None:
        model.forward = inspect.unwrap(call, stop=inspect.ismethod)
    for name, child in model._modules.items():
        if child is not None:
            model._modules[name] = uncompiled(child)
    return model


def parameter_of(module: torch.nn.Module, name: str) -> Any:
    return module._parameters[name]


def rewritten_code_ids() -> set[int]:
    """Return the ids of the code that Dynamo runs in place of the functions that it compiled."""
    return set(dynamo_utils.orig_code_map.refs)


def hide_from_dynamo(code: CodeType) -> None:
    skip_code(code)


def profiler_events(profile: torch.profiler.profile) -> list[Any]:
    """Return the raw events in time order, which a peak needs and `key_averages()` lacks."""
    assert profile.profiler is not None and profile.profiler.kineto_results is not None
    return sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())


def device_spans(profile: torch.profiler.profile) -> list[tuple[float, float]]:
    """Return when each kernel or copy ran on the GPU, in seconds from the first event."""
    events = profiler_events(profile)
    spans = []
    for event in events:
        if event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation():
            origin = events[0].start_ns()
            start = (event.start_ns() - origin) / 1e9
            end = (event.end_ns() - origin) / 1e9
            spans.append((start, end))
    return spans


def inductor_settings() -> list[dict[str, Any]]:
    """Return the settings of each live `torch.compile`, after its mode and options."""
    config = torch._inductor.config
    usual = {"triton.cudagraphs": config.triton.cudagraphs, "max_autotune": config.max_autotune}
    wrapper = torch._TorchCompileInductorWrapper
    return [usual | one.config for one in gc.get_objects() if type(one) is wrapper]


def free_blas_workspaces() -> None:
    if torch.cuda.is_initialized():
        torch._C._cuda_clearCublasWorkspaces()


def cuda_graph_skips() -> int:
    return dynamo_utils.counters["inductor"]["cudagraph_skips"]


def watch_cuda_graph_skips(on_skip: Callable[[str], object]) -> None:
    _listen("torch._inductor.cudagraph_utils", "cudagraphs", logging.WARNING, on_skip)


@contextlib.contextmanager
def throwaway_compiles() -> Iterator[None]:
    """Run the whole compiler on this thread, and forget what was compiled."""
    with torch._inductor.config.patch(compile_threads=1, fx_graph_cache=False):
        try:
            yield
        finally:
            torch._dynamo.reset()


def use_compile_cache(folder: Path) -> None:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    torch._inductor.utils.clear_caches()


def end_compile_workers() -> None:
    compiler = torch._inductor.async_compile
    compiler.shutdown_compile_workers()
    if compiler.AsyncCompile.pool.cache_info().currsize:
        compiler.AsyncCompile.pool().shutdown()
        compiler.AsyncCompile.pool.cache_clear()


def draw_random_numbers_as_eager_does() -> None:
    torch._inductor.config.fallback_random = True


def treat_kjt_sizes_as_unbacked() -> bool:
    """Set the flag that came with torchrec's PR 2178. Return False if torch no longer has it."""
    flag = "force_unspec_int_unbacked_size_like_on_torchrec_kjt"
    if not hasattr(torch._dynamo.config, flag):
        return False
    setattr(torch._dynamo.config, flag, True)
    return True


def write_torch_trace(folder: Path) -> None:
    """Do what TORCH_TRACE does, in a process that has already imported torch."""
    os.environ["TORCH_TRACE"] = str(folder)
    torch._logging._internal.LOG_TRACE_HANDLER = None
    torch._logging._init_logs()


def mark_dynamic(tensor: torch.Tensor, dim: int) -> None:
    torch._dynamo.maybe_mark_dynamic(tensor, dim)


def mark_unbacked(tensor: torch.Tensor, dim: int) -> None:
    torch._dynamo.decorators.mark_unbacked(tensor, dim)


def assume(condition: bool) -> None:
    torch._check(condition)


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return tree_map_only(torch.Tensor, function, tree)


def holds_only_tensors(tree: Any) -> bool:
    """Return whether torch can take the tree apart into plain tensors, and rebuild it."""
    return all(leaf is None or type(leaf) is torch.Tensor for leaf in tree_leaves(tree))
