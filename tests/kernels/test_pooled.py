import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kernel_support import BACKENDS, DTYPES, device_of, random_bags, rounding
from pt2bench_kernels import TableBatchedEmbeddingBag, embedding_bag
from pt2bench_kernels.lookup_gradient import LookupGradient
from pt2bench_kernels.lookups import checked_bags
from pt2bench_kernels.rule import Rule

DIMS = st.sampled_from([1, 3, 4, 8, 13, 16, 40, 128, 131, 300])
POOLINGS = st.sampled_from(["sum", "mean", "max", "weighted"])
PADDINGS = st.sampled_from([None, None, 0, -2])
ID_TYPES = st.sampled_from([torch.int32, torch.int64])


def aten(weight, ids, offsets, mode, scales, padding_idx=None):
    options = {"mode": mode, "per_sample_weights": scales, "include_last_offset": True}
    return F.embedding_bag(ids.long(), weight, offsets.long(), padding_idx=padding_idx, **options)


@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=25)
@given(st.integers(0, 99), DIMS, POOLINGS, st.sampled_from(DTYPES), ID_TYPES, PADDINGS)
def test_values_and_gradients_match_aten_in_float64(
    backend, seed, dim, pooling, dtype, id_type, padding_idx
):
    ids, offsets = random_bags(seed, [5], 5, id_type=id_type, device=device_of(backend))
    mode = pooling.replace("weighted", "sum")
    leaves = [torch.randn(5, dim).to(ids.device, dtype).requires_grad_(), None]
    if pooling == "weighted":
        leaves[1] = torch.randn(len(ids), device=ids.device, requires_grad=True)
    exact = [None if x is None else x.detach().double().requires_grad_() for x in leaves]
    options = {"mode": mode, "padding_idx": padding_idx, "backend": backend}
    got = embedding_bag(leaves[0], ids, offsets, per_sample_weights=leaves[1], **options)
    want = aten(exact[0], ids, offsets, mode, exact[1], padding_idx)
    gradient = torch.randn_like(got)
    got.backward(gradient)
    want.backward(gradient.double())
    assert got.dtype == dtype
    torch.testing.assert_close(got.double(), want, **rounding(dtype))
    for leaf, reference in zip(leaves, exact, strict=True):
        if leaf is not None:
            torch.testing.assert_close(leaf.grad.double(), reference.grad, **rounding(leaf.dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_width_of_the_native_kernels(dtype):
    ids, offsets = random_bags(0, [3], 6)
    for dim in (*range(1, 140), *range(140, 560, 7), 256, 257, 512):
        weight = torch.randint(-9, 9, (3, dim)).to(dtype).requires_grad_()  # Sums are exact.
        for mode in ("sum", "max"):
            got = embedding_bag(weight, ids, offsets, mode=mode, backend="native")
            want = aten(weight.float(), ids, offsets, mode, None).to(dtype)
            gradients = (torch.autograd.grad(x, weight, want.sign())[0] for x in (got, want))
            assert torch.equal(got, want) and torch.equal(*gradients), (dim, mode)


@pytest.mark.parametrize("backend", BACKENDS)
def test_maxima_of_ties_nans_infinities_and_padding_alone(backend):
    nan = torch.nan
    inf = torch.inf
    device = device_of(backend)
    weight = torch.tensor([[1, nan, -inf, 2], [1, 5, -inf, nan], [9, 9, 9, 9]], requires_grad=True)
    ids = torch.tensor([2, 0, 1, 2, 1, 0])
    offsets = torch.tensor([0, 3, 4, 4, 6])
    want = aten(weight, ids, offsets, "max", None, 2)
    moved = [x.to(device) for x in (weight, ids, offsets)]
    for grad in (False, True):
        with torch.set_grad_enabled(grad):
            got = embedding_bag(*moved, mode="max", padding_idx=2, backend=backend).cpu()
        torch.testing.assert_close(got, want, equal_nan=True)
    assert torch.equal(*(torch.autograd.grad(x.sum(), weight)[0] for x in (got, want)))
    with pytest.raises(IndexError, match="padding_idx 3 is out of range"):
        embedding_bag(*moved, padding_idx=3)


def test_ids_too_wide_to_share_32_bits_with_their_bag():
    rows = 2**22
    bags = 2**10 + 1
    ids = torch.randint(rows - 50, rows, (2 * bags,))
    offsets = torch.arange(0, 2 * bags + 1, 2)
    weight = torch.zeros(rows, 1, requires_grad=True)
    gradient = torch.randn(bags, 1)
    for scales in (None, torch.rand(2 * bags)):
        got = embedding_bag(weight, ids, offsets, per_sample_weights=scales, backend="native")
        want = aten(weight, ids, offsets, "sum", scales)
        torch.testing.assert_close(*(torch.autograd.grad(x, weight, gradient) for x in (got, want)))


def fbgemm_module(tables, mode, optimizer):
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    return tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, dim, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for rows, dim in tables],
        optimizer=tbe.OptimType["EXACT_SGD" if optimizer == "sgd" else "EXACT_ROWWISE_ADAGRAD"],
        learning_rate=0.1,
        pooling_mode=tbe.PoolingMode[mode.upper()],
    )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
@pytest.mark.parametrize("pooling", ["sum", "mean", "weighted"])
def test_repeated_ids_update_as_fbgemm_does(backend, optimizer, pooling):
    pytest.importorskip("fbgemm_gpu")
    tables = [(2, 8), (50, 36), (3000, 4)]
    device = device_of(backend)
    mode = "mean" if pooling == "mean" else "sum"
    theirs = fbgemm_module(tables, mode, optimizer)
    ours = TableBatchedEmbeddingBag(
        tables, mode=mode, optimizer=optimizer, learning_rate=0.1, backend=backend, device=device
    )
    for their_table, table in zip(theirs.split_embedding_weights(), ours.tables(), strict=True):
        their_table.copy_(table)
    for seed in range(2):
        batch = 12 if backend == "triton" else 700
        inputs = random_bags(seed, [rows for rows, _ in tables], batch, longest=14)
        inputs += (torch.rand(len(inputs[0])),) if pooling == "weighted" else ()
        got = ours(*(x.to(device) for x in inputs))
        want = theirs(*inputs)
        torch.testing.assert_close(got.cpu(), want, rtol=1e-4, atol=1e-3)
        gradient = torch.randn_like(want)
        got.backward(gradient.to(device))
        want.backward(gradient)
    for their_table, table in zip(theirs.split_embedding_weights(), ours.tables(), strict=True):
        torch.testing.assert_close(table.cpu(), their_table, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_adagrad_on_odd_dims_follows_its_definition(backend, dtype):
    tables = [(5, 1), (7, 19)]
    device = device_of(backend)
    module = TableBatchedEmbeddingBag(
        tables, optimizer="adagrad", learning_rate=0.5, dtype=dtype, backend=backend, device=device
    )
    exact = [table.double().requires_grad_() for table in module.tables()]
    ids, offsets = random_bags(0, [5, 7], 6, device=device)
    pooled = module(ids, offsets)
    gradient = torch.randn_like(pooled)
    pooled.backward(gradient)
    for number, part in enumerate(gradient.double().split([1, 19], 1)):
        own = offsets[6 * number : 6 * number + 7]
        aten(exact[number], ids[own[0] : own[-1]], own - own[0], "sum", None).backward(part)
        change = exact[number].grad
        want = exact[number] - 0.5 * change / (change.square().mean(1, True).sqrt() + 1e-8)
        torch.testing.assert_close(module.tables()[number].double(), want, **rounding(dtype))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_hot_id_gets_its_whole_gradient(backend):
    device = device_of(backend)
    counts = torch.tensor([5, 2200, 70, 0], device=device)
    ids = torch.repeat_interleave(counts)[torch.randperm(2275, device=device)]
    weight = torch.zeros(4, 4, device=device, requires_grad=True)
    offsets = torch.arange(0, 2276, 25, device=device)
    embedding_bag(weight, ids, offsets, backend=backend).sum().backward()
    assert torch.equal(weight.grad, counts[:, None].expand(4, 4).float())


@pytest.mark.parametrize("backend", BACKENDS[1:2])
@settings(max_examples=6)
@example([0, 128, 256, 1, 700, 127, 0], "mean", 4, None)
@example([300], "weighted", 260, 1)
@given(
    st.lists(st.sampled_from([0, 1, 31, 127, 128, 129, 300]), min_size=1, max_size=4),
    st.sampled_from(["sum", "mean", "weighted"]),
    st.sampled_from([3, 8]),
    PADDINGS,
)
def test_long_bags_and_runs_are_split_and_lose_nothing(backend, lengths, pooling, dim, padding):
    device = device_of(backend)
    torch.manual_seed(0)
    offsets = torch.tensor([0, *lengths], device=device).cumsum(0)
    ids = torch.randint(8, (sum(lengths),), device=device).clamp(max=2)  # Mostly one id.
    weight = torch.randn(3, dim, device=device, requires_grad=True)
    scales = torch.rand(len(ids), device=device) if pooling == "weighted" else None
    mode = pooling.replace("weighted", "sum")
    exact = weight.detach().double().requires_grad_()
    options = {"mode": mode, "padding_idx": padding, "backend": backend}
    got = embedding_bag(weight, ids, offsets, per_sample_weights=scales, **options)
    want = aten(exact, ids, offsets, mode, None if scales is None else scales.double(), padding)
    gradient = torch.randn_like(got)
    got.backward(gradient)
    want.backward(gradient.double())
    torch.testing.assert_close(got.double(), want, rtol=1e-5, atol=1e-4)
    torch.testing.assert_close(weight.grad.double(), exact.grad, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("backend", [b for b in BACKENDS if device_of(b) == "cpu"])
@pytest.mark.parametrize("at", [3, 200, 299])
def test_a_bad_id_is_found_anywhere_in_a_long_bag(backend, at):
    ids = torch.zeros(300, dtype=torch.int64)
    ids[at] = 4
    with pytest.raises((IndexError, RuntimeError), match="out of range"):
        embedding_bag(torch.ones(4, 2), ids, torch.tensor([0, 1, 300]), backend=backend)


def test_the_update_is_bit_identical_at_any_thread_count():
    inputs = random_bags(0, [9, 5000, 300], 2000)
    results = []
    before = torch.get_num_threads()
    for threads in (1, 2, 5):
        torch.manual_seed(0)
        module = TableBatchedEmbeddingBag([(9, 32), (5000, 32), (300, 32)], optimizer="adagrad")
        torch.set_num_threads(threads)
        module(*inputs).backward(torch.randn(2000, 96))
        results.append(module.weights)
    torch.set_num_threads(before)
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


@pytest.mark.parametrize("backend", BACKENDS)
def test_half_tables_are_summed_in_float32(backend):
    weight = torch.tensor([[256.0], [1.0], [-256.0]], device=device_of(backend)).bfloat16()
    ids, offsets = (torch.tensor(x, device=weight.device) for x in ([0, 1, 2], [0, 3]))
    assert embedding_bag(weight, ids, offsets, backend=backend).item() == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_strided_inputs_empty_bags_and_an_empty_batch(backend):
    device = device_of(backend)
    weight = torch.randn(6, 9, device=device).T.requires_grad_()
    ids = torch.arange(8, device=device)[::2]
    offsets = torch.tensor([0, 9, 0, 9, 4, 9], device=device)[::2]
    pooled = embedding_bag(weight, ids, offsets, mode="mean", backend=backend)
    torch.testing.assert_close(pooled, torch.stack([0 * weight[0], weight[ids].mean(0)]))
    nothing = embedding_bag(weight, ids[:0], offsets[:1], backend=backend)
    nothing.sum().backward()
    assert nothing.shape == (0, 6) and not weight.grad.any()


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_the_last_row_of_a_table_beyond_two_to_the_31(backend):
    rows = 2**24 + 3
    device = device_of(backend)
    options = {"dtype": torch.float16, "initialize": False, "device": device}  # Never touched.
    module = TableBatchedEmbeddingBag(
        [(rows, 128)], optimizer="sgd", learning_rate=1, backend=backend, **options
    )
    module.tables()[0][-1] = 3
    inputs = (torch.tensor(x, dtype=torch.int32, device=device) for x in ([rows - 1], [0, 1]))
    pooled = module(*inputs)
    pooled.sum().backward()
    assert (pooled == 3).all() and (module.tables()[0][-1] == 2).all()


def test_an_id_beyond_two_to_the_32(tmp_path):
    rows = 2**32 + 2
    table = torch.from_file(str(tmp_path / "sparse"), True, 2 * rows, dtype=torch.float16)
    table = table.view(rows, 2)
    table[1] = 1
    table[-1] = torch.tensor([10, 20])
    pooled = embedding_bag(table, torch.tensor([rows - 1, 1]), torch.tensor([0, 2]))
    assert pooled.tolist() == [[11, 21]]


BAD_BAGS = [
    ([0, 1, 2, 4], [0, 2, 4], "out of range"),
    ([0, -1, 2, 3], [0, 2, 4], "negative"),
    ([0, 1, 2, 2**62], [0, 2, 4], "out of range"),
    ([0, 1, 2, 3], [0, 9, 4], "decrease"),
    ([0, 1, 2, 3], [0, 2, 3], "end at"),
    ([0, 1, 2, 3], [0, 2, 2**40], "end at"),
    ([0, 1, 2, 3], [-5, 2, 4], "start at 0"),
    ([0, 1, 2, 3], [0], "end at"),
]


@pytest.mark.parametrize("backend", [b for b in BACKENDS if device_of(b) == "cpu"])
@pytest.mark.parametrize(("ids", "offsets", "cause"), BAD_BAGS)
def test_bad_bags_are_named_and_change_nothing(backend, ids, offsets, cause):
    module = TableBatchedEmbeddingBag([(9, 4), (4, 4)], optimizer="adagrad", backend=backend)
    before = module.weights.clone()
    bags = (torch.tensor(ids), torch.tensor(offsets))
    with pytest.raises((ValueError, IndexError, RuntimeError), match=cause):
        module(*bags)
    checked = checked_bags([module.weights], module._lookup(*bags, sample_weights=None))
    gradient = LookupGradient(torch.ones(len(offsets) // 2, 8), checked, backend)
    rule = Rule(rate=torch.tensor(1.0), momentum=module.momentum, eps=torch.tensor(1e-8))
    with pytest.raises((ValueError, IndexError, RuntimeError), match=cause):
        gradient.apply([module.weights], rule)
    assert torch.equal(module.weights, before) and not module.momentum.any()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weight": torch.ones(4, 2).double()}, "dtype"),
        ({"weight": torch.ones(4)}, "rows, dim"),
        ({"indices": torch.ones(2)}, "indices must have dtype"),
        ({"offsets": torch.tensor([0, 2]).int()}, "like indices"),
        ({"indices": torch.ones(2, dtype=torch.long, device="meta")}, "one device"),
        ({"per_sample_weights": torch.ones(3)}, "shape"),
        ({"per_sample_weights": torch.ones(2).half()}, "dtype"),
        ({"per_sample_weights": torch.ones(2), "mode": "mean"}, "need mode 'sum'"),
        ({"mode": "median"}, "mode"),
        ({"per_sample_weights": torch.ones(2), "mode": "max"}, "need mode 'sum'"),
        ({"backend": "fpga"}, "backend"),
    ],
)
def test_mismatched_arguments_are_named(change, cause):
    bag = {"indices": torch.tensor([0, 1]), "offsets": torch.tensor([0, 2])}
    with pytest.raises((TypeError, ValueError), match=cause):
        embedding_bag(**{"weight": torch.ones(4, 2), **bag, **change})


def test_converting_the_module_leaves_the_momentum_exact():
    module = TableBatchedEmbeddingBag([(3, 4)], optimizer="adagrad")
    module.momentum.fill_(1e-10)
    assert module.half().weights.dtype == torch.float16
    assert torch.equal(module.momentum, torch.full((3,), 1e-10))
