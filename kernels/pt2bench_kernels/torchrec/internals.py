"""Every use of torchrec's private API.

Four of its steps must know more about our collection, and offer no hook, so they are wrapped. Any
other module passes through the wrappers unchanged.
"""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torchrec.distributed import sharding_plan
from torchrec.distributed.embedding_types import EmbeddingComputeKernel
from torchrec.distributed.embeddingbag import (
    EmbeddingBagCollectionSharder,
    ShardedEmbeddingBagCollection,
)
from torchrec.distributed.types import ParameterSharding, ShardingEnv, ShardingType
from torchrec.optim import RowWiseAdagrad
from torchrec.quant import embedding_modules as quantized_modules

from pt2bench_kernels.torchrec.identity import StandIn
from pt2bench_kernels.torchrec.sharding import fused_params_for

OPTIMIZERS = {"sgd": torch.optim.SGD, "adagrad": RowWiseAdagrad}

_their_shardable_parameters = EmbeddingBagCollectionSharder.shardable_parameters
_their_compute_kernel = sharding_plan._get_compute_kernel
_their_sharded_init = ShardedEmbeddingBagCollection.__init__
_their_quantize_state_dict = quantized_modules.quantize_state_dict


def install() -> None:
    """Put the wrappers in place of torchrec's functions."""
    EmbeddingBagCollectionSharder.shardable_parameters = _shardable_parameters
    sharding_plan._get_compute_kernel = _compute_kernel
    ShardedEmbeddingBagCollection.__init__ = _sharded_init
    quantized_modules.quantize_state_dict = _quantize_state_dict


def has_optimizer_in_backward(weight: Tensor) -> bool:
    """Return whether `apply_optimizer_in_backward` was called on `weight`."""
    return hasattr(weight, "_in_backward_optimizers")


def _is_ours(module: nn.Module) -> bool:
    return isinstance(type(module), StandIn)


@functools.wraps(_their_shardable_parameters)
def _shardable_parameters(self: EmbeddingBagCollectionSharder, module: Any) -> dict[str, Tensor]:
    """Mark fused tables for the code that makes plans, which sees only their weights."""
    weights = _their_shardable_parameters(self, module)
    # Here and not in the constructor, because a copy of a parameter loses the marks.
    if _is_ours(module) and module.optimizer:
        for weight in weights.values():
            weight._pt2bench_fused = True
            # The planner reads this, to leave room for the optimizer's state.
            weight._optimizer_classes = [OPTIMIZERS[module.optimizer]]
    return weights


@functools.wraps(_their_compute_kernel)
def _compute_kernel(sharder: Any, param: Tensor, sharding_type: str, device_type: str) -> str:
    """Give fused tables the fused kernel in a plan made by hand, unless they are replicated."""
    if hasattr(param, "_pt2bench_fused") and sharding_type != ShardingType.DATA_PARALLEL.value:
        return EmbeddingComputeKernel.FUSED.value
    return _their_compute_kernel(sharder, param, sharding_type, device_type)


@functools.wraps(_their_sharded_init)
def _sharded_init(
    self: ShardedEmbeddingBagCollection,
    module: Any,
    table_name_to_parameter_sharding: Mapping[str, ParameterSharding],
    env: ShardingEnv,
    fused_params: Mapping[str, Any] | None = None,
    *rest: Any,
    **options: Any,
) -> None:
    """Hand a collection's fused optimizer to the sharded tables that replace it."""
    plan = table_name_to_parameter_sharding
    if _is_ours(module) and module.optimizer:
        # Ours wins over the sharder's, as one from apply_optimizer_in_backward does.
        fused_params = dict(fused_params or {}) | fused_params_for(module, plan)
    _their_sharded_init(self, module, plan, env, fused_params, *rest, **options)


@functools.wraps(_their_quantize_state_dict)
def _quantize_state_dict(module: Any, *rest: Any, **options: Any) -> torch.device:
    """Show the quantiser only tables, and none in bfloat16: it takes nothing else."""
    if _is_ours(module):
        module = module.embedding_bags
        if any(weight.dtype == torch.bfloat16 for weight in module.parameters()):
            module = copy.deepcopy(module).float()
    return _their_quantize_state_dict(module, *rest, **options)
