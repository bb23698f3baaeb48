"""In any training loop, our optimizers give what a dense table with the same rule gives."""

import copy
import io
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from kernel_support import BACKENDS, device_of
from pt2bench_kernels import TableBatchedEmbeddingBag, optim
from table_support import KINDS, RULES, Model, assert_same_weights, batch, table_optimizer


def step(optimizers, **zeroing):
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad(**zeroing)


def plain(model, optimizers):
    for seed in range(3):
        model(*batch(seed)).backward()
        step(optimizers, set_to_none=seed == 1)


def scaled_and_clipped(model, optimizers):
    scaler = torch.amp.GradScaler("cpu")
    norms = []
    for seed in range(4):
        overflow = 1e38 if seed == 1 else 1
        scaler.scale(model(*batch(seed)) * overflow).backward()
        if seed >= 2:
            for optimizer in optimizers:
                scaler.unscale_(optimizer)
            foreach = seed == 3
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.01, foreach=foreach))
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
        model.zero_grad()
    return norms, scaler.get_scale()


def scheduled(model, optimizers):
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizers[0], gamma=0.5)
    for seed in range(3):
        model(*batch(seed)).backward()
        step(optimizers)
        scheduler.step()


def accumulated_from_one_buffer(model, optimizers):
    ids, offsets = batch(0)
    for _ in range(3):
        model(ids, offsets).backward()
        ids.add_(1).remainder_(6)
    model(*batch(1, size=7, id_type=torch.int32)).backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    step(optimizers)
    return norm


def discarded(model, optimizers):
    model(*batch(0)).backward()
    model.zero_grad()
    model(*batch(1)).backward(inputs=list(model.head.parameters()))
    torch.autograd.grad(model(*batch(2)), model.head.weight)
    step(optimizers)
    plain(model, optimizers)


def checkpointed_twice(model, optimizers):
    for reentrant in (False, True):
        gain = torch.ones((), requires_grad=True)
        losses = [
            checkpoint(lambda x, s=seed: x * model(*batch(s)), gain, use_reentrant=reentrant)
            for seed in range(2)
        ]
        sum(losses).backward()
        step(optimizers)


def with_a_penalty_on_the_weights(model, optimizers):
    for seed in range(2):
        penalty = sum(table.square().sum() for table in model.tables.parameters())
        (model(*batch(seed)) + 0.01 * penalty).backward()
        model(*batch(seed + 5)).backward()
        step(optimizers, set_to_none=False)
    plain(model, optimizers)


def clipped_in_other_ways(model, optimizers):
    model(*batch(0)).backward()
    largest = nn.utils.clip_grad_norm_(model.parameters(), 0.1, norm_type="inf")
    nn.utils.clip_grad_value_(model.parameters(), 0.01)
    step(optimizers)
    return largest


def with_a_hook_on_the_weights(model, optimizers):
    for table in model.tables.parameters():
        table.register_hook(lambda gradient: gradient.clamp(max=0))
    plain(model, optimizers)


def stepped_in_inference_mode(model, optimizers):
    model(*batch(0)).backward()
    with torch.inference_mode():
        step(optimizers)
    plain(model, optimizers)


def with_a_closure(model, optimizers):
    def closure():
        loss = model(*batch(0))
        loss.backward()
        return loss.detach()

    return optimizers[0].step(closure)


def with_nan_in_empty_bags(model, optimizers):
    scaler = torch.amp.GradScaler("cpu")
    ids = torch.tensor([1, 2])
    offsets = torch.tensor([0, 1, 1, 2, 2])
    model.pool(ids, offsets).square().sum(1).sqrt().sum().backward()
    step(optimizers[:1])
    scaler.scale(model.pool(ids, offsets).square().sum(1).sqrt().sum()).backward()
    scaler.step(optimizers[0])


SPARSE_LOOPS = [
    plain,
    scaled_and_clipped,
    scheduled,
    accumulated_from_one_buffer,
    discarded,
    checkpointed_twice,
    with_a_closure,
    stepped_in_inference_mode,
    with_nan_in_empty_bags,
]


def train(loop, kind, rule, **options):
    model = Model(kind, **options)
    optimizers = [table_optimizer(model, rule), torch.optim.SGD(model.head.parameters(), lr=0.1)]
    return model, loop(model, optimizers)


@pytest.fixture
def no_dense_gradient(monkeypatch):
    monkeypatch.delattr("pt2bench_kernels.lookup_gradient.LookupGradient.add_to")


def assert_trains_as_dense(loop, kind, rule, **options):
    ours, got = train(loop, kind, rule, **options)
    dense, want = train(loop, "aten", rule)
    assert_same_weights(ours, dense)
    torch.testing.assert_close(got, want)
    assert not torch.equal(ours.weights()[0], Model(kind).weights()[0])


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loop", SPARSE_LOOPS)
def test_a_loop_trains_as_on_dense_tables_with_no_dense_gradient(
    loop, kind, rule, no_dense_gradient
):
    assert_trains_as_dense(loop, kind, rule)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "loop", [with_a_penalty_on_the_weights, with_a_hook_on_the_weights, clipped_in_other_ways]
)
def test_a_loop_that_needs_the_dense_gradient_gets_it(loop, kind, rule):
    assert_trains_as_dense(loop, kind, rule)


@pytest.mark.parametrize("backend", [one for one in BACKENDS if device_of(one) == "cpu"])
def test_each_back_end_accumulates_and_clips(backend, no_dense_gradient):
    assert_trains_as_dense(accumulated_from_one_buffer, "collection", "adagrad", backend=backend)


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(1, 6), st.booleans()), min_size=1))
def test_any_lookups_add_up_to_the_dense_gradient(lookups):
    def loop(model, optimizers):
        for seed, size, weighted in lookups:
            ids, offsets = batch(seed, size)
            model(ids, offsets, torch.rand(len(ids)) if weighted else None).backward()
        norm = nn.utils.get_total_norm([table.grad for table in model.tables.parameters()])
        step(optimizers)
        return norm

    ours, got = train(loop, "flat", "adagrad")
    dense, want = train(loop, "aten", "adagrad")
    torch.testing.assert_close(got, want)
    assert_same_weights(ours, dense)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_model_accumulates_and_clips(kind, backend, no_dense_gradient):
    torch._dynamo.reset()

    def compiled(model, optimizers):
        model.compile(backend=backend, fullgraph=True, dynamic=True)
        return accumulated_from_one_buffer(model, optimizers)

    ours, got = train(compiled, kind, "adagrad")
    dense, want = train(accumulated_from_one_buffer, "aten", "adagrad")
    torch.testing.assert_close(got, want)
    assert_same_weights(ours, dense)


def test_a_hook_that_comes_after_the_lookup_is_refused():
    model = Model("flat")
    table_optimizer(model, "sgd")
    loss = model(*batch(0))
    model.tables.weights.register_hook(lambda gradient: gradient)
    with pytest.raises(RuntimeError, match="after register_hook"):
        loss.backward()


def test_a_table_that_is_frozen_for_one_lookup_misses_only_that():
    def loop(model, optimizers):
        first = next(model.tables.parameters())
        for seed, trains in enumerate([True, False, True]):
            first.requires_grad_(trains)
            model(*batch(seed)).backward()
        step(optimizers)

    assert_trains_as_dense(loop, "collection", "adagrad")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_or_copied_job_goes_on_as_an_unbroken_one(kind, dtype):
    def start(seed):
        model = Model(kind, seed=seed)
        model.tables.to(dtype)
        return model, table_optimizer(model, "adagrad")

    model, optimizer = start(seed=1)
    optimizer.param_groups[0]["lr"] = 0.03
    plain(model, [optimizer])
    file = io.BytesIO()
    torch.save([model.state_dict(), optimizer.state_dict()], file)
    file.seek(0)
    resumed = start(seed=2)
    for part, state in zip(resumed, torch.load(file), strict=True):
        part.load_state_dict(state)
    copied = copy.deepcopy((model, optimizer))
    plain(model, [optimizer])
    for other, its_optimizer in (resumed, copied):
        plain(other, [its_optimizer])
        torch.testing.assert_close(other.weights(), model.weights(), rtol=0, atol=0)


def test_float16_tables_train_under_a_scaler():
    model = Model("flat", dtype=torch.float16)
    dense = Model("aten")
    for one in (model, dense):
        scaled_and_clipped(one, [table_optimizer(one, "sgd")])
    torch.testing.assert_close(model.weights()[0].float(), dense.weights()[0], rtol=4e-3, atol=1e-4)


def test_the_gradient_reads_as_the_dense_one():
    ours = Model("collection")
    dense = Model("aten")
    table_optimizer(ours, "sgd")
    for model in (ours, dense):
        model(*batch(0)).backward()
    got, want = (next(model.tables.parameters()).grad for model in (ours, dense))
    torch.testing.assert_close(got.data.norm(), want.norm())
    torch.testing.assert_close(torch.tensor(got.tolist()), want)
    torch.testing.assert_close(copy.deepcopy(got), want)


def test_a_gradient_that_is_not_finite_is_refused_and_changes_nothing():
    model = Model("flat")
    optimizer = table_optimizer(model, "adagrad")
    (model(*batch(0)) * torch.inf).backward()
    with pytest.raises(FloatingPointError, match="not finite"):
        optimizer.step()
    assert_same_weights(model, Model("flat"))


def test_misuse_is_named():
    tables = TableBatchedEmbeddingBag([(9, 3), (6, 4)])
    with pytest.raises(TypeError, match="own module"):
        optim.SGD(tables.parameters())
    with pytest.raises(ValueError, match="optimizer=None"):
        optim.SGD(TableBatchedEmbeddingBag([(2, 2)], optimizer="sgd"))
    optimizer = optim.RowwiseAdagrad(tables)
    with pytest.raises(ValueError, match="other parameters"):
        optimizer.add_param_group({"params": [torch.ones(1)]})
    with pytest.raises(RuntimeError, match="cannot return the gradient"):
        torch.autograd.grad(tables(*batch(0)).sum(), tables.weights)
    other = {"weights": torch.ones_like(tables.weights, requires_grad=True)}
    with pytest.raises(RuntimeError, match="functional_call"):
        torch.func.functional_call(tables, other, batch(0)).sum().backward()

    tables(*batch(0)).sum().backward()
    optimizer.step()
    with pytest.raises(ValueError, match=r"'sum': \[15\]"):
        optim.SGD(tables).load_state_dict(optimizer.state_dict())
    tables.load_state_dict(copy.deepcopy(tables.state_dict()), assign=True)
    with pytest.raises(RuntimeError, match="build it again"):
        optimizer.step()


def test_stored_optimizers_train_on_as_they_did():
    saved = torch.load(Path(__file__).parents[1] / "fixtures/checkpoints-3/optimizers.pt")
    flat = Model("flat", dtype=torch.bfloat16)
    optimizer = table_optimizer(flat, "adagrad")
    collection = Model("collection", optimizer="adagrad")
    collection.tables.bfloat16()
    flat.load_state_dict(saved["flat"])
    optimizer.load_state_dict(saved["optimizer"])
    collection.load_state_dict(saved["collection"])
    for model in (flat, collection):
        model(*batch(0)).backward()
    optimizer.step()
    torch.testing.assert_close([flat.weights(), collection.weights()], saved["one_step_later"])
