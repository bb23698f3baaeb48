"""torchrec's `EmbeddingBagCollection`, with all its tables behind one kernel call."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, fx, nn
from torchrec.modules.embedding_configs import EmbeddingBagConfig, pooling_type_to_str
from torchrec.modules.embedding_modules import EmbeddingBagCollection as TorchrecCollection
from torchrec.modules.embedding_modules import get_embedding_names_by_table
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor, KeyedTensor
from torchrec.sparse.tensor_dict import maybe_td_to_kjt

from pt2bench_kernels.huge_pages import use_huge_pages
from pt2bench_kernels.lookup_gradient import LookupGradient
from pt2bench_kernels.lookups import Lookup
from pt2bench_kernels.tables import NO_PADDING, route
from pt2bench_kernels.torchrec import variable_batch
from pt2bench_kernels.torchrec.identity import StandIn
from pt2bench_kernels.torchrec.internals import has_optimizer_in_backward
from pt2bench_kernels.trained_tables import TrainedTables

DTYPES = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}


class EmbeddingBagCollection(
    TrainedTables, TorchrecCollection, metaclass=StandIn, original=TorchrecCollection
):
    """It has torchrec's parameters and `state_dict`, and from one seed the same first weights.

    An optimizer from `optim` trains it with no dense gradient. With `optimizer` "sgd" or "adagrad"
    (row-wise), `backward()` updates the tables itself, and their `grad` stays None.

    torchrec takes this class for its own, so sharding and quantising replace it with torchrec's
    modules.
    """

    embedding_bags: nn.ModuleDict
    _adagrad_state_is_lost = False

    def __init__(
        self,
        tables: Sequence[EmbeddingBagConfig],
        is_weighted: bool = False,
        device: torch.device | str | None = None,
        *,
        optimizer: str | None = None,
        learning_rate: float = 0.01,
        eps: float = 1e-8,
        backend: str = "auto",
        huge_pages: bool = True,
        stochastic_rounding: bool = True,
        seed: int | None = None,
    ) -> None:
        self._configs = list(tables)
        dtype = _dtype_of(self._configs)
        _check_tables(self._configs, is_weighted)
        # On the meta device, because huge pages must be asked for before a table is filled.
        super().__init__(self._configs, is_weighted, torch.device("meta"))
        self._set_up_training(
            optimizer=optimizer,
            learning_rate=learning_rate,
            eps=eps,
            stochastic_rounding=stochastic_rounding,
            seed=seed,
        )
        self._is_weighted = is_weighted
        self.backend = backend
        for config in self._configs:
            shape = (config.num_embeddings, config.embedding_dim)
            weight = torch.empty(shape, dtype=dtype, device=device)
            if huge_pages:
                use_huge_pages(weight)
            bag: Any = self.embedding_bags[config.name]
            bag.weight = nn.Parameter(weight)
            bag.reset_parameters()  # Only to draw the random numbers that torchrec's would.
        self._rows = tuple(config.num_embeddings for config in self._configs)
        self._dims = tuple(config.embedding_dim for config in self._configs)
        self._features = [
            (number, name, pooling_type_to_str(config.pooling))
            for number, config in enumerate(self._configs)
            for name in config.feature_names
        ]
        self._names = [name for own in get_embedding_names_by_table(self._configs) for name in own]
        self._widths = [self._dims[number] for number, _, _ in self._features]
        momentum = None
        if optimizer == "adagrad":
            momentum = weight.new_empty(sum(self._rows), dtype=torch.float32)
        self.register_buffer("momentum", momentum, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.device.type == "meta":
            return
        for config, weight in zip(self._configs, self._weights(), strict=True):
            with torch.no_grad():
                config.init_fn(weight)
        self.reset_optimizer_state()

    def reset_optimizer_state(self) -> None:
        """Start a fused Adagrad again from the present weights."""
        self._adagrad_state_is_lost = False
        if self.momentum is not None:
            self.momentum.zero_()

    def forward(self, features: KeyedJaggedTensor) -> KeyedTensor:
        if isinstance(features, fx.Proxy):
            return self._trace(features)
        features = maybe_td_to_kjt(features, None)
        ids = features.values()
        varies = features.variable_stride_per_key()
        offsets = variable_batch.even_offsets(features) if varies else features.offsets()
        sample_weights = features.weights().float() if self._is_weighted else None
        routes = self._routes(features.keys())
        if self.optimizer and torch.is_grad_enabled():
            self.require_one_optimizer()
        lookup = Lookup(
            indices=ids,
            offsets=offsets.to(ids.dtype),
            sample_weights=sample_weights,
            rows=self._rows,
            dims=self._dims,
            routes=routes,
            padding=NO_PADDING,
            backend=self.backend,
        )
        pooled = self._pool(lookup)
        if features.inverse_indices_or_none() is not None:
            names = [name for _, name, _ in self._features]
            pooled = variable_batch.whole_batch(pooled.split(self._widths, 1), names, features)
        return KeyedTensor(keys=self._names, values=pooled, length_per_key=self._widths)

    def _trace(self, features: fx.Proxy) -> Any:
        """Record the lookup in an FX graph as one call, since it branches on the batch."""
        if self is not getattr(features.tracer, "root", None):
            # Not a call of the module: its hooks are in the graph already, and would run twice.
            return features.tracer.create_proxy("call_method", "forward", (self, features), {})
        # A graph cannot call its own root, so that gets torchrec's lookups.
        if self.optimizer or self.backend != "auto":
            raise ValueError(
                "a collection traced by itself runs torchrec's lookups, without its optimizer or "
                "backend. Trace a module that holds it, such as torch.nn.Sequential(collection)"
            )
        return super().forward(features)

    def __prepare_scriptable__(self) -> NoReturn:
        raise TypeError(
            "TorchScript cannot run pt2bench_kernels' EmbeddingBagCollection. Quantise the model "
            "first, or load its state_dict into one built with torchrec's class"
        )

    def require_one_optimizer(self) -> None:
        """Raise if a table has an optimizer from `apply_optimizer_in_backward` beside ours."""
        for config, weight in zip(self._configs, self._weights(), strict=True):
            if has_optimizer_in_backward(weight):
                raise ValueError(
                    f"table '{config.name}' has both optimizer='{self.optimizer}' and one from "
                    "apply_optimizer_in_backward. Build the collection with optimizer=None, or "
                    "leave its tables out of that call"
                )

    def _weights(self) -> list[Any]:
        return [bag.weight for bag in self.embedding_bags.values()]

    def _shapes_of_tables(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return self._rows, self._dims

    def _routes(self, keys: Sequence[str]) -> str:
        places = {key: place for place, key in enumerate(keys)}
        routes = str(len(keys))
        for table, name, mode in self._features:
            if name not in places:
                raise KeyError(f"the batch has no feature '{name}'; its keys are {list(keys)}")
            routes += route(table, places[name], mode, trains=True)
        return routes

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    @property
    def device(self) -> torch.device:
        return self._weights()[0].device

    def optimizer_state_dict(self) -> dict[str, Tensor]:
        """Return the fused optimizer's state, for a checkpoint that keeps only named tensors."""
        if not self.optimizer:
            return {}
        state = {"learning_rate": self._rate}
        if self._rounds_at_random:
            state["seed"] = self._seed
        if self.momentum is not None:
            names = (f"{config.name}.momentum" for config in self._configs)
            state |= zip(names, self.momentum.split(list(self._rows)), strict=True)
        return state

    def load_optimizer_state_dict(self, state: Mapping[str, Tensor]) -> None:
        own = self.optimizer_state_dict()
        if _sizes(state) != _sizes(own):
            raise ValueError(
                f"the optimizer's state has {_sizes(state)}, but these tables need {_sizes(own)}"
            )
        for name in own.keys() & state.keys():
            own[name].copy_(state[name])
        self._adagrad_state_is_lost = False

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """Keep the optimizer's state in the metadata, because torchrec refuses any further key."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.optimizer and hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["optimizer"] = self.optimizer_state_dict()

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:  # type: ignore[override]
        weight = state.get(f"{prefix}embedding_bags.{self._configs[0].name}.weight")
        if weight is not None:
            self._resume_optimizer(metadata, weight.device)
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def _resume_optimizer(self, metadata: Mapping[str, Any], device: torch.device) -> None:
        if self.momentum is not None and self.momentum.is_meta:
            # With `assign=True`, the tables leave the meta device, and the momentum must follow.
            self.momentum = torch.zeros_like(self.momentum, device=device)
        saved = metadata.get("optimizer", {})
        # A loader that fills our own state_dict in place leaves its metadata as it was.
        is_our_own = saved.get("learning_rate") is self._rate
        if saved and not is_our_own and _sizes(saved) == _sizes(self.optimizer_state_dict()):
            self.load_optimizer_state_dict(saved)
        elif self.momentum is not None and not self.momentum.is_meta:
            metadata_is_lost = is_our_own or "version" not in metadata
            self._adagrad_state_is_lost = metadata_is_lost and not self.momentum.any()

    def _update_fused(self, lookup: LookupGradient) -> None:
        if self._adagrad_state_is_lost:
            raise RuntimeError(
                "the tables were loaded from a state_dict without its metadata, which holds "
                "Adagrad's state. To resume, save optimizer_state_dict() too, and give it to "
                "load_optimizer_state_dict(). To start Adagrad afresh, call reset_optimizer_state()"
            )
        super()._update_fused(lookup)


def _sizes(state: Mapping[str, Tensor]) -> dict[str, list[int]]:
    """Leave out the seed, which only 16-bit tables have, and none from an earlier release."""
    return {name: list(tensor.shape) for name, tensor in state.items() if name != "seed"}


def _check_tables(configs: Sequence[EmbeddingBagConfig], is_weighted: bool) -> None:
    names = set()
    for config in configs:
        if config.name in names:
            raise ValueError(f"two tables are named '{config.name}'")
        names.add(config.name)
        mode = pooling_type_to_str(config.pooling)
        if is_weighted and mode != "sum":
            raise ValueError(f"weights need pooling by sum, but '{config.name}' has {mode}")


def _dtype_of(configs: Sequence[EmbeddingBagConfig]) -> torch.dtype:
    names = sorted({config.data_type.name for config in configs})
    if len(names) != 1 or names[0] not in DTYPES:
        raise ValueError(
            f"a collection takes one or more tables, all in one of {', '.join(DTYPES)}; "
            f"these have the data types {names}"
        )
    return DTYPES[names[0]]
