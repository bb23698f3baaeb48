"""The update in backward gives the dense result, or refuses before it changes anything."""

import copy
import io
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor

from kernel_support import BACKENDS, DTYPES, device_of
from pt2bench_kernels import TableBatchedEmbeddingBag
from pt2bench_kernels.torchrec import EmbeddingBagCollection
from table_support import (
    EPS,
    KINDS,
    RATE,
    RULES,
    Model,
    assert_same_weights,
    batch,
    table_optimizer,
)


def fused(kind, rule="adagrad", compiled=False):
    model = Model(kind, optimizer=rule, learning_rate=RATE, eps=EPS)
    if compiled:
        torch._dynamo.reset()
        model.compile(backend="aot_eager", fullgraph=True)
    return model


def checkpointed(model, seed, reentrant):
    gain = torch.ones((), requires_grad=True)
    bags = batch(seed)
    return checkpoint(lambda x: x * model(*bags), gain, use_reentrant=reentrant)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_scaled_loss_is_refused_and_an_unscaled_one_then_trains(kind, compiled):
    model = fused(kind, compiled=compiled)
    with pytest.raises(RuntimeError, match="before GradScaler") as kept:
        torch.amp.GradScaler("cpu").scale(model(*batch(0))).backward()
    assert_same_weights(model, Model(kind))
    torch.amp.GradScaler("cpu", enabled=False).scale(model(*batch(0))).backward()
    assert not torch.equal(model.weights()[0], Model(kind).weights()[0]), kept


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_only_a_pass_that_is_for_the_tables_updates_them(kind, compiled):
    model = fused(kind, compiled=compiled)
    scales = torch.ones(len(batch(0)[0]), requires_grad=True)
    torch.autograd.grad(model(*batch(0), scales), [scales, model.head.weight], allow_unused=True)
    model(*batch(0), scales).backward(inputs=[scales, model.head.weight])
    with pytest.raises(RuntimeError, match="cannot return the gradient"):
        torch.autograd.grad(model(*batch(0)), list(model.parameters()), allow_unused=True)
    assert_same_weights(model, Model(kind))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_lookups_under_checkpoints_give_the_dense_gradients_and_one_update(kind, reentrant, rule):
    ours = fused(kind, rule)
    dense = Model("aten")
    optimizer = table_optimizer(dense, rule)
    for _ in range(2):
        for model in (ours, dense):
            model.zero_grad()
            losses = [checkpointed(model, seed, reentrant) for seed in range(2)]
            (sum(losses) + model(*batch(2, size=3))).backward()
        optimizer.step()
        torch.testing.assert_close(ours.head.weight.grad, dense.head.weight.grad)
        assert_same_weights(ours, dense)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_that_would_see_new_weights_is_refused(reentrant):
    model = fused("flat")
    first, second = (checkpointed(model, seed, reentrant) for seed in range(2))
    first.backward()
    with pytest.raises(RuntimeError, match="sum of the losses"):
        second.backward()


def test_a_gradient_of_sample_weights_that_would_see_new_weights_is_refused():
    model = fused("flat")
    scales = torch.ones(len(batch(0)[0]), requires_grad=True)
    first, second = (model(*batch(0), scales) for _ in range(2))
    first.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        second.backward()


def test_a_failed_pass_leaves_nothing_for_the_next():
    ours = fused("flat")
    unbroken = fused("flat")
    scales = torch.ones(len(batch(1)[0]), requires_grad=True)
    scales.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError) as kept:
        ours(*batch(1), scales).backward()
    for model in (ours, unbroken):
        model(*batch(0)).backward()
    assert torch.equal(ours.tables.weights, unbroken.tables.weights), kept


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_trains_its_own_tables(kind):
    model = fused(kind)
    twin = copy.deepcopy(model)
    twin(*batch(0)).backward()
    assert_same_weights(model, Model(kind))
    model(*batch(0)).backward()
    assert_same_weights(model, twin)


@pytest.mark.parametrize("backend", [one for one in BACKENDS if device_of(one) == "cpu"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dim", [3, 32])
@pytest.mark.parametrize(
    ("rule", "rate", "gradient"),
    [("sgd", 1, torch.nan), ("adagrad", 1, torch.inf), ("sgd", 1e30, 1e30), ("adagrad", 1, 1e30)],
)
def test_no_value_that_is_not_finite_is_written(backend, dtype, dim, rule, rate, gradient):
    tables = TableBatchedEmbeddingBag(
        [(2, dim)], optimizer=rule, learning_rate=rate, dtype=dtype, backend=backend
    )
    before = copy.deepcopy(tables.state_dict())
    pooled = tables(torch.tensor([1]), torch.tensor([0, 1]))
    with pytest.raises((FloatingPointError, RuntimeError), match="not finite"):
        pooled.backward(torch.full((1, dim), gradient))
    torch.testing.assert_close(tables.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("backend", [one for one in BACKENDS if device_of(one) == "cpu"])
def test_a_dense_gradient_does_show_an_overflow(backend):
    tables = TableBatchedEmbeddingBag([(2, 1)], backend=backend)
    (tables(torch.tensor([1]), torch.tensor([0, 1])) * torch.inf).backward()
    assert tables.weights.grad.tolist() == [0, torch.inf]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", KINDS)
def test_a_job_resumes_from_its_state_dict_alone(kind, dtype):
    unbroken = fused(kind)
    resumed = Model(kind, optimizer="adagrad", eps=EPS, seed=5)
    for model in (unbroken, resumed):
        model.tables.to(dtype)
    unbroken(*batch(0)).backward()
    file = io.BytesIO()
    torch.save(unbroken.state_dict(), file)
    file.seek(0)
    resumed.load_state_dict(torch.load(file))
    for model in (unbroken, resumed):
        model(*batch(0)).backward()
    torch.testing.assert_close(resumed.weights(), unbroken.weights(), rtol=0, atol=0)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_collection_whose_checkpoint_lost_the_adagrad_state_does_not_train_on(in_place):
    unbroken = fused("collection")
    resumed = fused("collection")
    unbroken(*batch(0)).backward()
    state = dict(unbroken.state_dict())  # As safetensors keeps it.
    if in_place:  # As torch.distributed.checkpoint loads it.
        saved = state
        state = resumed.state_dict()
        for name, tensor in state.items():
            tensor.copy_(saved[name])
    resumed.load_state_dict(state)
    with pytest.raises(RuntimeError, match="load_optimizer_state_dict"):
        resumed(*batch(0)).backward()
    resumed.tables.load_optimizer_state_dict(unbroken.tables.optimizer_state_dict())
    for model in (unbroken, resumed):
        model(*batch(0)).backward()
    assert_same_weights(resumed, unbroken)


def test_the_profiler_sees_no_copy_of_the_gradient():
    tables = TableBatchedEmbeddingBag([(2, 4096)], optimizer="sgd")
    pooled = tables(torch.tensor([1]), torch.tensor([0, 1]))
    gradient = torch.ones_like(pooled)
    with torch.profiler.profile(profile_memory=True) as profile:
        pooled.backward(gradient)
    assert max(event.cpu_memory_usage for event in profile.events()) < gradient.nbytes


@pytest.mark.parametrize("whole", [False, True])
def test_a_collection_from_version_2_trains_on_as_it_did(whole):
    file = Path(__file__).parents[1] / "fixtures/checkpoints-2/collection.pt"
    saved = torch.load(file, weights_only=False)
    collection = saved["module"]
    if not whole:
        configs = [EmbeddingBagConfig(5, 3, "a"), EmbeddingBagConfig(4, 2, "b")]
        collection = EmbeddingBagCollection(configs, optimizer="adagrad")
        collection.load_state_dict(saved["state_dict"])
        collection.load_optimizer_state_dict(saved["optimizer"])
    bags = KeyedJaggedTensor(["a", "b"], torch.tensor([1, 1, 4, 3]), lengths=torch.tensor([3, 1]))
    collection(bags).values().square().sum().backward()
    torch.testing.assert_close(dict(collection.state_dict()), saved["one_step_later"])
