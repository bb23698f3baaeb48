"""A collection's fused optimizer, as settings for torchrec's sharded tables."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torchrec.distributed.embedding_types import EmbeddingComputeKernel
from torchrec.distributed.types import ParameterSharding

if TYPE_CHECKING:
    from pt2bench_kernels.torchrec.collection import EmbeddingBagCollection

RULES = {"sgd": EmbOptimType.EXACT_SGD, "adagrad": EmbOptimType.EXACT_ROWWISE_ADAGRAD}


def fused_params_for(
    collection: "EmbeddingBagCollection", plan: Mapping[str, ParameterSharding]
) -> dict[str, Any]:
    """Return the `fused_params` that train as `collection` does, or raise if none would."""
    assert collection.optimizer is not None
    collection.require_one_optimizer()
    for name, bag in collection.embedding_bags.items():
        if plan[name].compute_kernel == EmbeddingComputeKernel.DENSE.value:
            raise ValueError(
                f"the plan makes table '{name}' {plan[name].sharding_type} with the dense kernel, "
                f"which cannot run optimizer='{collection.optimizer}'. Make the plan with an "
                "EmbeddingShardingPlanner whose constraints give each table "
                "ParameterConstraints(compute_kernels=['fused']), or build the collection with "
                "optimizer=None and give its tables to a torch optimizer"
            )
        if not bag.weight.requires_grad:
            raise ValueError(
                f"table '{name}' is frozen, but torchrec would train it once it is sharded. "
                "Instead of freezing it, put it in a collection of its own with learning_rate=0"
            )
    momentum = collection.momentum
    if momentum is not None and not momentum.is_meta and momentum.any():
        raise ValueError(
            "sharding would drop the Adagrad state that these tables have gathered. Shard before "
            "the first step, or call reset_optimizer_state() to start again"
        )
    return {
        "optimizer": RULES[collection.optimizer],
        "learning_rate": collection.learning_rate,
        "eps": collection.eps,
    }
