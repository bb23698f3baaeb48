"""Every private torchrec and fbgemm API that the scenarios touch, and our patches to them.

`test_private_apis.py` pins them. Nothing is imported or patched until it is asked for.
"""

import logging
import re
from collections.abc import Callable
from typing import Any

import torch


def gauc_functions() -> tuple[Callable[..., Any], Callable[[Any], Any]]:
    """Return the function behind `GAUCMetric.update`, and one from its states to the value."""
    from torchrec.metrics.gauc import compute_window_auc, get_auc_states

    def value(states: Any) -> Any:
        sums = states["auc_sum"].double()
        counts = states["num_samples"].double()
        return compute_window_auc(sums, counts)["gauc"]

    return get_auc_states, value


def padded_gauc_functions() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the two halves of torchrec's GAUC, without its `.item()`: padding and scoring."""
    from torchrec.metrics.gauc import compute_gauc_3d, to_3d

    return to_3d, compute_gauc_3d


def with_unbacked_lengths(sparse: Any) -> Any:
    from torchrec.pt2.utils import kjt_for_pt2_tracing

    return kjt_for_pt2_tracing(sparse)


def take_compile_time_path() -> None:
    """Make torchrec take the code path that it takes under Dynamo, in this whole process."""
    from torchrec.pt2.checks import set_use_torchdynamo_compiling_path

    set_use_torchdynamo_compiling_path(True)


def modules_not_pipelined(pipeline: Any, model: torch.nn.Module) -> list[str]:
    from torchrec.distributed.types import ShardedModule

    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, ShardedModule) and module not in pipeline._pipelined_modules
    ]


def watch_pipelining() -> dict[str, str]:
    """Return a dict that fills, as a pipeline rewrites its model, with why modules are left out."""
    reasons: dict[str, str] = {}

    class Listener(logging.Handler):
        hint = ""

        def emit(self, record: logging.LogRecord) -> None:
            message = record.getMessage()
            if "pipeline_postproc=False" in message:
                self.hint = " by a module, and pipeline_postproc is off"
                return
            found = re.match(r"Module '(.+)' will NOT be pipelined, due to (.+)", message)
            if found:
                reasons.setdefault(found[1], found[2] + self.hint)
                self.hint = ""

    logging.getLogger("torchrec.distributed.train_pipeline").addHandler(Listener())
    return reasons


def patch_for_sharded_fullgraph() -> None:
    """Add what torchrec and fbgemm lack for a sharded model to trace as one graph on a CPU."""
    from torchrec.distributed.embedding_lookup import GroupedPooledEmbeddingsLookup

    # It only matters for fully sharded 2-D parallelism, and Dynamo cannot trace it.
    GroupedPooledEmbeddingsLookup.get_resize_awaitables = lambda self: []  # type: ignore[method-assign]
    for kind in ("unweighted", "unweighted_vbe"):
        _add_meta_kernel(f"split_embedding_codegen_forward_{kind}_pt2_wrapper", _pooled_shape)
        _add_meta_kernel(f"split_embedding_backward_codegen_sgd_{kind}_pt2_wrapper", lambda _: (0,))


def _pooled_shape(named: dict[str, Any]) -> tuple[Any, ...]:
    if "vbe_output_size" in named:
        return (named["vbe_output_size"],)
    bags = named["offsets"].shape[0] - 1
    features = named["D_offsets"].shape[0] - 1
    return bags // features, named["total_D"]


def _add_meta_kernel(name: str, shape_of: Callable[[dict[str, Any]], tuple[Any, ...]]) -> None:
    """Give an fbgemm operator a kernel that only works out its shape, unless it has one."""
    schema = getattr(torch.ops.fbgemm, name).default._schema
    names = [argument.name for argument in schema.arguments]

    def meta(*arguments: Any, **keywords: Any) -> torch.Tensor:
        named = dict(zip(names, arguments, strict=False)) | keywords
        return named["indices"].new_empty(shape_of(named), dtype=torch.float32)

    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"fbgemm::{name}", "Meta"):
        torch.library.register_fake(f"fbgemm::{name}", meta)
