"""Small models from transformers and torchrec, each as it is and with planted slowdowns."""

import fnmatch
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pt2bench import Scenario


@dataclass(frozen=True)
class Case:
    net: str = "bert"
    trains: bool = False
    compiles: bool = False
    tokens: int = 64
    backend: str = "inductor"


CASES = {
    "bert eager": Case(),
    "llama eager training": Case("llama", trains=True),
    "dlrm eager": Case("dlrm"),
    "dlrm training eager": Case("dlrm", trains=True),
    "bert compiled": Case(compiles=True, tokens=8),
    "llama compiled training": Case("llama", trains=True, compiles=True, tokens=8),
    "dlrm compiled": Case("dlrm", compiles=True, tokens=8),
}
BERT = "encoder.layer.*."
LLAMA = "model.layers.*."
DENSE = "dense_arch.model._mlp.*._linear"
OVER = "over_arch.model.0._mlp.*._linear"
# By case and slowdown: the modules that get it, and how much.
PLANTED = {
    "bert eager": {
        "extra_operator": (BERT + "output.LayerNorm", 48),
        "wider_shape": (BERT + "attention.self.query", 3),
        "lost_fusion": (BERT + "intermediate.intermediate_act_fn", 3),
        "layout_copy": (BERT + "attention.output.dense", 8),
        "change_of_dtype": (BERT + "intermediate.dense", 1),
        "python_loop": ("embeddings.LayerNorm", 40_000),
    },
    "llama eager training": {
        "extra_operator": (LLAMA + "input_layernorm", 256),
        "wider_shape": (LLAMA + "mlp.down_proj", 2),
        "lost_fusion": (LLAMA + "mlp.act_fn", 8),
        "layout_copy": (LLAMA + "mlp.up_proj", 12),
        "change_of_dtype": (LLAMA + "mlp.gate_proj", 1),
        "python_loop": ("model.norm", 100_000),
    },
    "dlrm eager": {
        "extra_operator": ("inter_arch", 48),
        "wider_shape": (DENSE, 1),
        "layout_copy": ("inter_arch", 12),
        "change_of_dtype": (DENSE, 1),
        "python_loop": ("dense_arch", 10_000),
    },
    "dlrm training eager": {
        "extra_operator": (DENSE, 64),
        "lost_fusion": (OVER, 8),
        "change_of_dtype": (DENSE, 1),
    },
    "bert compiled": {
        "extra_operator": (BERT + "output.LayerNorm", 64),
        "wider_shape": (BERT + "attention.self.query", 3),
        "lost_fusion": (BERT + "intermediate.intermediate_act_fn", 4),
        "change_of_dtype": (BERT + "attention.output.dense", 1),
        "graph_break": (BERT + "intermediate.intermediate_act_fn", 1),
    },
    "llama compiled training": {
        "extra_operator": (LLAMA + "input_layernorm", 256),
        "wider_shape": (LLAMA + "mlp.down_proj", 2),
        "change_of_dtype": (LLAMA + "mlp.gate_proj", 1),
        "graph_break": (LLAMA + "mlp.act_fn", 1),
    },
    "dlrm compiled": {
        "extra_operator": (DENSE, 96),
        "change_of_dtype": (DENSE, 1),
        "graph_break": (DENSE, 1),
    },
}
SEQUENCES = 4
VOCABULARY = 1000
FEATURES = [f"feature_{number}" for number in range(8)]
SIZES = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}

scenario = Scenario("planted-causes", Case, presets={"quick": CASES})
scenario.tolerance(lambda case: 1e-2)
scenario.built_once(lambda case: True)


@scenario.batches
def batches(case: Case) -> Iterator[Any]:
    import torch

    if case.net != "dlrm":
        yield torch.randint(VOCABULARY, (SEQUENCES, case.tokens))
        return
    bags = SEQUENCES * case.tokens
    lengths = torch.full((len(FEATURES) * bags,), 2)
    yield torch.randn(bags, 13), torch.randint(VOCABULARY, (int(lengths.sum()),)), lengths


def _model(case: Case) -> Any:
    import torch

    torch.manual_seed(0)
    if case.net == "dlrm":
        from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
        from torchrec.models.dlrm import DLRM

        tables = [EmbeddingBagConfig(VOCABULARY, 32, key, feature_names=[key]) for key in FEATURES]
        return DLRM(EmbeddingBagCollection(tables), 13, [512, 256, 32], [512, 512, 256, 1])
    import transformers

    if case.net == "bert":
        bert = transformers.BertConfig(vocab_size=VOCABULARY, intermediate_size=1024, **SIZES)
        return transformers.BertModel(bert, add_pooling_layer=False).eval()
    llama = transformers.LlamaConfig(vocab_size=VOCABULARY, intermediate_size=704, **SIZES)
    llama.use_cache = False
    return transformers.LlamaForCausalLM(llama)


def _step(case: Case, model: Any) -> Callable[[Any], Any]:
    import torch

    call = torch.compile(model) if case.compiles else model
    if case.net == "dlrm":
        from torchrec import KeyedJaggedTensor

    def step(batch: Any) -> Any:
        with torch.set_grad_enabled(case.trains):
            if case.net == "dlrm":
                dense, ids, lengths = batch
                out = call(dense, KeyedJaggedTensor(FEATURES, ids, lengths=lengths).sync())
            else:
                out = call(batch)[0]
        if case.trains:
            model.zero_grad()
            out.square().mean().backward()
        return out.detach()

    return step


@scenario.reference
def reference(case: Case) -> Callable[[Any], Any]:
    return _step(Case(case.net, case.trains), _model(case))


@scenario.baseline
def clean(case: Case) -> Callable[[Any], Any]:
    return _step(case, _model(case))


@scenario.variant
def twin(case: Case) -> Callable[[Any], Any]:
    return _step(case, _model(case))


def planted_in(case: Case) -> dict[str, tuple[str, int]]:
    (name,) = [name for name, listed in CASES.items() if listed == case]
    return PLANTED[name]


def _add_variant(slowdown: str) -> None:
    def build(case: Case) -> Callable[[Any], Any]:
        import slowdowns

        pattern, amount = planted_in(case)[slowdown]
        model = _model(case)
        for name, module in list(model.named_modules()):
            if fnmatch.fnmatch(name, pattern) and name.count(".") == pattern.count("."):
                getattr(slowdowns, slowdown)(module, amount)
        return _step(case, model)

    build.__name__ = slowdown
    scenario.variant(build, only_if=lambda case: slowdown in planted_in(case))


for slowdown in sorted({name for planted in PLANTED.values() for name in planted}):
    _add_variant(slowdown)
