"""torchrec's tools must treat our EmbeddingBagCollection as they treat its own."""

# ruff: noqa: E402

import copy
import io
import os
import pickle
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn

torchrec = pytest.importorskip("torchrec")

from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist, global_settings
from torchrec.distributed.embedding_tower_sharding import EmbeddingTowerSharder
from torchrec.distributed.embeddingbag import (
    EmbeddingBagCollectionSharder,
    ShardedEmbeddingBagCollection,
)
from torchrec.distributed.planner import (
    EmbeddingShardingPlanner,
    ParameterConstraints,
    Topology,
)
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec.distributed.shard import shard, shard_modules
from torchrec.distributed.sharding_plan import (
    construct_module_sharding_plan,
    data_parallel,
    get_default_sharders,
    row_wise,
    table_wise,
)
from torchrec.distributed.types import ShardingPlan
from torchrec.fx import symbolic_trace
from torchrec.inference import modules as inference
from torchrec.models.dlrm import DLRM, DLRMTrain
from torchrec.modules import mc_modules
from torchrec.modules.embedding_tower import EmbeddingTower, tower_input_params
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import (
    FeatureProcessedEmbeddingBagCollection,
)
from torchrec.modules.fused_embedding_modules import fuse_embedding_optimizer
from torchrec.modules.mc_embedding_modules import (
    ManagedCollisionEmbeddingBagCollection,
)
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

from pt2bench_kernels.torchrec import EmbeddingBagCollection as Ours

Theirs = torchrec.EmbeddingBagCollection
CPU = torch.device("cpu")
ROWS = {"shops": 30, "brands": 50}
RULES = {"sgd": (torch.optim.SGD, {}), "adagrad": (RowWiseAdagrad, {"eps": 0.02})}
RATE = 0.3


class Child(Ours):
    pass


@pytest.fixture
def one_rank(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = dist.FileStore(str(tmp_path / "store"), 1)
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def build(kind, data_type="FP32", **options):
    """Seed torch and build a collection, whose features are named after its tables."""
    torch.manual_seed(5)
    tables = [
        torchrec.EmbeddingBagConfig(rows, 8, name, torchrec.DataType[data_type])
        for name, rows in ROWS.items()
    ]
    return kind(tables, **options)


def build_in_backward(kind, rule, **options):
    collection = build(kind, **options)
    optimizer, settings = RULES[rule]
    apply_optimizer_in_backward(optimizer, collection.parameters(), {"lr": RATE, **settings})
    return collection


def build_fused(rule, **options):
    return build(Ours, optimizer=rule, learning_rate=RATE, eps=0.02, **options)


def batch(seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(1, 4, (6,), generator=generator)
    ids = torch.randint(30, (int(lengths.sum()),), generator=generator)
    return torchrec.KeyedJaggedTensor(list(ROWS), ids, lengths=lengths)


def pooled(model, seed):
    output = model(batch(seed))
    if isinstance(output, tuple):  # Managed collisions also return the remapped ids.
        output = output[0]
    return output.values()


def train(model, seed=0, optimizer=None):
    """Return the outputs of three steps on one batch, and check that the tables moved."""
    outputs = []
    for _ in range(3):
        output = pooled(model, seed)
        output.cos().sum().backward()
        if optimizer is not None:
            optimizer.step()
        outputs.append(output.detach())
    assert not torch.equal(outputs[1], outputs[2])
    return outputs


def plan_for(model, world_size=1, **constraint):
    constraints = {name: ParameterConstraints(**constraint) for name in ROWS}
    planner = EmbeddingShardingPlanner(Topology(world_size, "cpu"), constraints=constraints)
    return planner.plan(model, get_default_sharders())


def shard_fused(model, **options):
    plan = plan_for(model, compute_kernels=["fused"])
    return DistributedModelParallel(model, plan=plan, **options)


def with_positions(collection):
    positions = PositionWeightedModuleCollection(dict.fromkeys(ROWS, 4))
    with torch.no_grad():
        for weight in positions.parameters():
            weight.copy_(torch.tensor([0.5, 2.0, -1.0, 3.0]))
    return FeatureProcessedEmbeddingBagCollection(collection, positions)


def with_collisions(collection):
    modules = {
        name: mc_modules.MCHManagedCollisionModule(rows, CPU, mc_modules.LFU_EvictionPolicy(), 1)
        for name, rows in ROWS.items()
    }
    configs = collection.embedding_bag_configs()
    collisions = mc_modules.ManagedCollisionCollection(modules, configs)
    return ManagedCollisionEmbeddingBagCollection(collection, collisions)


def test_the_classes_can_still_be_told_apart():
    for _ in range(2):  # The second answers could come from a cache.
        assert isinstance(build(Ours), Theirs) and issubclass(Ours, Ours)
        assert not isinstance(build(Theirs), Ours) and not issubclass(Theirs, Ours)
    assert Child not in (Ours, Theirs)
    assert tower_input_params(build(Ours)) == tower_input_params(build(Theirs))


@pytest.mark.parametrize("kind", [Ours, Theirs, Child])
def test_copies_keep_their_class(kind):
    collection = build(kind)
    saved = io.BytesIO()
    torch.save(collection, saved)
    saved.seek(0)
    loaded = torch.load(saved, weights_only=False)
    for twin in (loaded, pickle.loads(pickle.dumps(collection)), copy.deepcopy(collection)):
        assert type(twin) is kind
        assert torch.equal(pooled(twin, 0), pooled(collection, 0))
    assert pickle.loads(pickle.dumps(kind)) is kind


def test_the_compiler_tells_the_classes_apart():
    torch._dynamo.reset()
    graphs = []

    def record(graph, inputs):
        graphs.append(graph.code)
        return graph

    features = batch(0)
    features.sync()
    call = torch.compile(lambda module: module(features).values(), backend=record, fullgraph=True)
    torch.testing.assert_close(call(build(Theirs)), call(build(Ours)))
    assert ["pt2bench" in code for code in graphs] == [False, True]


def test_plans_are_the_same():
    plans = [plan_for(nn.Sequential(build(kind, device="meta")), 4) for kind in (Ours, Theirs)]
    assert list(plans[0].plan["0"]) == list(ROWS)
    assert plans[0] == plans[1]


@pytest.mark.parametrize("rule", RULES)
def test_a_fused_optimizer_is_planned_as_one_in_backward_is(rule):
    def sizes_and_kernels(collection):
        enumerator = EmbeddingEnumerator(Topology(2, "cpu"), batch_size=16)
        options = enumerator.enumerate(collection, get_default_sharders())
        return [(option.compute_kernel, option.total_storage) for option in options]

    want = sizes_and_kernels(build_in_backward(Theirs, rule))
    assert sizes_and_kernels(copy.deepcopy(build_fused(rule))) == want


def by_hand(model):
    tables = {name: row_wise() for name in ROWS}
    plan = construct_module_sharding_plan(model[0], tables, device_type="cpu")
    return DistributedModelParallel(model, plan=ShardingPlan({"0": plan}))


WAYS_TO_SHARD = {
    "default": DistributedModelParallel,
    "root": lambda model: DistributedModelParallel(model[0]),
    "sharder": lambda model: DistributedModelParallel(
        model, sharders=[EmbeddingBagCollectionSharder()]
    ),
    "planner": shard_fused,
    "by hand": by_hand,
    "shard": lambda model: shard(model[0], table_wise(rank=0), device=CPU),
    "shard_modules": lambda model: shard_modules(model, device=CPU),
}


@pytest.mark.parametrize("way", WAYS_TO_SHARD)
def test_sharded_tables_start_and_train_the_same(one_rank, way):
    results = []
    for kind in (Ours, Theirs):
        collection = build_in_backward(kind, "adagrad", device=torch.device("meta"))
        model = WAYS_TO_SHARD[way](nn.Sequential(collection))
        assert any(isinstance(part, ShardedEmbeddingBagCollection) for part in model.modules())
        # The default plan replicates tables this small, and leaves them to the dense optimizer.
        results.append(train(model, optimizer=torch.optim.SGD(model.parameters(), 0.1)))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("rule", RULES)
def test_a_fused_optimizer_survives_sharding(one_rank, rule):
    collection = copy.deepcopy(build(Ours, device="meta", optimizer=rule, eps=0.02))
    collection.learning_rate = RATE
    settings = {"learning_rate": 9.0}
    sharded = shard_fused(collection, sharders=[EmbeddingBagCollectionSharder(settings)])
    unsharded = build_fused(rule)
    weights = {key: x.local_tensor() for key, x in sharded.state_dict().items()}
    unsharded.load_state_dict(weights)
    unsharded.reset_optimizer_state()
    got = train(sharded)
    torch.testing.assert_close(got, train(unsharded))
    torch.testing.assert_close(
        got, train(shard_fused(build_in_backward(Theirs, rule, device="meta")))
    )
    assert settings == {"learning_rate": 9.0}


def test_sharding_refuses_to_lose_a_fused_optimizer(one_rank):
    with pytest.raises(ValueError, match=r"'shops' data_parallel .*compute_kernels=\['fused'\]"):
        shard(build_fused("sgd"), data_parallel(), device=CPU)

    frozen = build_fused("sgd")
    frozen.embedding_bags["brands"].requires_grad_(False)
    with pytest.raises(ValueError, match="'brands' is frozen"):
        shard_fused(frozen)

    trained = build_fused("adagrad")
    train(trained)
    with pytest.raises(ValueError, match="drop the Adagrad state"):
        shard_fused(trained)


def test_two_optimizers_for_one_table_are_refused(one_rank):
    for use in (train, shard_fused):
        with pytest.raises(ValueError, match="both optimizer='sgd' and one from apply_optimizer"):
            use(build_in_backward(Ours, "adagrad", optimizer="sgd"))


@pytest.mark.parametrize("rule", RULES)
def test_an_optimizer_in_backward_needs_no_sharding(rule):
    got, want = (train(build_in_backward(kind, rule)) for kind in (Ours, Theirs))
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize(
    ("wrap", "place"),
    [
        (with_positions, nn.Sequential),
        (with_positions, shard_fused),
        (with_collisions, nn.Sequential),
        (with_collisions, lambda module: by_hand(nn.Sequential(module))),
    ],
)
def test_wrappers_train_the_same(one_rank, wrap, place):
    options = {"is_weighted": wrap is with_positions}
    want = train(place(wrap(build_in_backward(Theirs, "sgd", **options))))
    got = train(place(wrap(build_in_backward(Ours, "sgd", **options))))
    torch.testing.assert_close(got, want)
    got = train(place(wrap(build_fused("sgd", **options))))
    torch.testing.assert_close(got, want)


def test_a_tower_is_planned_the_same():
    planner = EmbeddingShardingPlanner(Topology(2, "cpu"))
    towers = [EmbeddingTower(build(kind), nn.Identity()) for kind in (Ours, Theirs)]
    got, want = (planner.plan(tower, [EmbeddingTowerSharder()]) for tower in towers)
    assert list(got.plan[""]) == list(ROWS)
    assert got == want


def test_a_pipeline_trains_dlrm_the_same(one_rank):
    def losses(collection):
        model = shard_fused(DLRMTrain(DLRM(collection, 2, [8], [4, 1])))
        pipeline = TrainPipelineSparseDist(model, torch.optim.SGD(model.parameters(), 0.1), CPU)
        batches = (Batch(torch.ones(3, 2), batch(0), torch.tensor([0, 1, 1])) for _ in range(5))
        return [pipeline.progress(batches)[0] for _ in range(3)]

    got = losses(build_fused("adagrad", device="meta"))
    want = losses(build_in_backward(Theirs, "adagrad", device="meta"))
    torch.testing.assert_close(got, want)


def test_fuse_embedding_optimizer_replaces_it():
    results = []
    for kind in (Ours, Theirs):
        model = fuse_embedding_optimizer(
            nn.Sequential(build(kind)), torch.optim.SGD, {"lr": RATE}, CPU
        )
        results.append(train(model))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_tables_leave_the_meta_device_as_their_configs_say():
    collection = build_fused("adagrad", device="meta").to_empty(device=CPU)
    collection.apply(lambda part: getattr(part, "reset_parameters", lambda: None)())
    torch.testing.assert_close(train(collection), train(build_in_backward(Theirs, "adagrad")))


def quantize_with_mapping(model):
    mapping = {torch.typename(type(model[0])): torchrec.quant.EmbeddingBagCollection}
    return inference.quantize_inference_model(model, mapping, {"shops": torch.quint4x2})


WAYS_TO_QUANTIZE = {
    "default": inference.quantize_inference_model,
    "mapping": quantize_with_mapping,
    "embeddings": lambda model: inference.quantize_embeddings(model, torch.qint8, inplace=False),
    "pruned": lambda model: inference.quantize_inference_model(
        inference.set_pruning_data(model, {"brands": 40})
    ),
}


@pytest.mark.parametrize("way", WAYS_TO_QUANTIZE)
def test_quantised_outputs_are_the_same(way):
    quantize = WAYS_TO_QUANTIZE[way]
    want = quantize(nn.Sequential(build(Theirs)))
    for collection in (build(Ours), build_fused("adagrad")):
        got = quantize(nn.Sequential(collection))
        assert list(got.state_dict()) == list(want.state_dict())
        assert not list(got.parameters())
        assert torch.equal(pooled(got, 1), pooled(want, 1))


def test_a_quantised_model_is_sharded_the_same(monkeypatch):
    # Without this, torchrec asks for CUDA whatever the device.
    monkeypatch.setattr(global_settings, "PROPOGATE_DEVICE", True)
    outputs = []
    for kind in (Ours, Theirs):
        model = inference.quantize_inference_model(nn.Sequential(build(kind)))
        weights = inference.get_table_to_weights_from_tbe(model)
        model, plan = inference.shard_quant_model(model, 1, "cpu", "cpu")
        assert list(plan.plan["0"]) == list(ROWS)
        inference.assign_weights_to_tbe(model, weights)
        outputs.append(pooled(model, 1))
    assert outputs[0].any() and torch.equal(*outputs)


def test_position_weighted_tables_are_quantised_the_same():
    outputs = []
    for kind in (Ours, Theirs):
        model = nn.Sequential(nn.Sequential(with_positions(build(kind, is_weighted=True))))
        outputs.append(pooled(inference.quantize_inference_model(model), 1))
    assert torch.equal(*outputs)


def test_bfloat16_tables_are_quantised_from_their_exact_values():
    ours = build(Ours, "BF16")
    theirs = build(Theirs)
    theirs.load_state_dict(ours.state_dict())
    got, want = (inference.quantize_inference_model(nn.Sequential(x)) for x in (ours, theirs))
    assert torch.equal(pooled(got, 1), pooled(want, 1))
    assert ours.embedding_bags["shops"].weight.dtype == torch.bfloat16


def test_a_traced_model_keeps_the_fused_optimizer():
    traced = symbolic_trace(nn.Sequential(build_fused("adagrad")))
    want = train(symbolic_trace(nn.Sequential(build_in_backward(Theirs, "adagrad"))))
    for model in (copy.deepcopy(traced), pickle.loads(pickle.dumps(traced)), traced):
        torch.testing.assert_close(train(model), want)


def test_traced_dlrm_is_the_same_and_runs_hooks_once():
    outputs = []
    for kind in (Ours, Theirs):
        collection = build(kind)
        collection.register_forward_hook(
            lambda module, inputs, out: torchrec.KeyedTensor(list(ROWS), [8, 8], out.values() * 3)
        )
        traced = symbolic_trace(DLRM(collection, 2, [8], [4, 1]))
        outputs.append(traced(torch.ones(3, 2), batch(2)))
    torch.testing.assert_close(*outputs)


def test_a_collection_is_traced_by_itself():
    got, want = (symbolic_trace(build(kind)) for kind in (Ours, Theirs))
    assert torch.equal(pooled(got, 2), pooled(want, 2))
    for options in ({"optimizer": "sgd"}, {"backend": "torch"}):
        with pytest.raises(ValueError, match="Trace a module that holds it"):
            symbolic_trace(build(Ours, **options))


def test_torchscript_takes_it_only_once_it_is_quantised():
    with pytest.raises(TypeError, match="Quantise the model first"):
        torch.jit.script(nn.Sequential(build(Ours)))
    outputs = []
    for kind in (Ours, Theirs):
        model = inference.quantize_inference_model(DLRM(build(kind), 2, [8], [4, 1]))
        traced = symbolic_trace(model, leaf_modules=["IntNBitTableBatchedEmbeddingBagsCodegen"])
        outputs.append(torch.jit.script(traced)(torch.ones(3, 2), batch(2)))
    assert torch.equal(*outputs)


def train_on_two_ranks(rank, path):
    dist.init_process_group("gloo", store=dist.FileStore(path, 2), rank=rank, world_size=2)
    collections = [
        lambda: build_in_backward(Theirs, "adagrad", device="meta"),
        lambda: build_in_backward(Ours, "adagrad", device="meta"),
        lambda: build_fused("adagrad", device="meta"),
    ]
    results = []
    for make in collections:
        collection = make()
        tables = {"shops": table_wise(rank=1), "brands": row_wise()}
        plan = construct_module_sharding_plan(collection, tables, device_type="cpu")
        model = DistributedModelParallel(nn.Sequential(collection), plan=ShardingPlan({"0": plan}))
        results.append(train(model, seed=rank))
    torch.testing.assert_close(results[1], results[0])
    torch.testing.assert_close(results[2], results[0])
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_train_the_same(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    commands = [[sys.executable, __file__, rank, str(tmp_path / "store")] for rank in "01"]
    ranks = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [rank.wait(timeout=180) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


if __name__ == "__main__":
    train_on_two_ranks(int(sys.argv[1]), sys.argv[2])
