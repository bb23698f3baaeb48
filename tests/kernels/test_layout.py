import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_support import BACKENDS, DTYPES, device_of, random_bags
from pt2bench_kernels import embedding_sequence, jagged_to_padded, padded_to_jagged


def padded_by_loop(values, offsets, length, padding=0):
    padded = values.new_full((len(offsets) - 1, length, *values.shape[1:]), padding)
    for bag, rows in enumerate(values.split(offsets.diff().tolist())):
        padded[bag, : min(len(rows), length)] = rows[:length]
    return padded


@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=25)
@given(
    seed=st.integers(0, 99),
    bags=st.integers(0, 5),
    length=st.integers(0, 7),
    row=st.sampled_from([(), (1,), (3,), (16,), (2, 5), (131,)]),
    dtype=st.sampled_from([*DTYPES, torch.int64, torch.bool]),
    padding=st.sampled_from([0, 1]),
)
def test_there_and_back(backend, seed, bags, length, row, dtype, padding):
    ids, offsets = random_bags(seed, [9], bags, device=device_of(backend))
    values = (torch.randn(len(ids), *row) * 9).to(ids.device, dtype)
    padded = jagged_to_padded(values, offsets, length, padding, backend=backend)
    assert torch.equal(padded, padded_by_loop(values, offsets, length, padding))
    position = torch.arange(len(ids), device=ids.device) - offsets[:-1].repeat_interleave(
        offsets.diff()
    )
    values[position >= length] = 0
    assert torch.equal(padded_to_jagged(padded, offsets, backend=backend), values)


@pytest.mark.parametrize("backend", BACKENDS)
def test_gradients(backend):
    offsets = torch.tensor([0, 1, 1, 5], device=device_of(backend))
    values, padded = (
        torch.randn(shape, dtype=torch.float64, device=offsets.device, requires_grad=True)
        for shape in ((5, 1), (3, 2, 1))
    )
    check = torch.autograd.gradcheck
    assert check(lambda x: jagged_to_padded(x, offsets, 2, 7.0, backend=backend), values)
    assert check(lambda x: padded_to_jagged(x, offsets, backend=backend), padded)


def test_agrees_with_fbgemm_on_a_batch_large_enough_for_threads():
    pytest.importorskip("fbgemm_gpu")
    ids, offsets = random_bags(0, [9], 700, longest=30)
    values = torch.randn(64, len(ids)).T
    theirs = torch.ops.fbgemm.jagged_to_padded_dense(values.contiguous(), [offsets], [20], -1.0)
    assert torch.equal(jagged_to_padded(values, offsets.int(), 20, -1.0), theirs)
    back, _ = torch.ops.fbgemm.dense_to_jagged(theirs, [offsets], len(ids))
    assert torch.equal(padded_to_jagged(theirs, offsets), back)


@pytest.mark.parametrize("backend", BACKENDS)
def test_sequence_lookup_and_its_gradient(backend):
    ids, offsets = random_bags(1, [6], 4, device=device_of(backend))
    weight = torch.randn(6, 5, device=ids.device, requires_grad=True)
    got = embedding_sequence(weight, ids, offsets, 3, backend=backend)
    want = padded_by_loop(weight[ids], offsets, 3)
    assert torch.equal(got, want)
    gradient = torch.randn_like(got)
    torch.testing.assert_close(*(torch.autograd.grad(x, weight, gradient) for x in (got, want)))


@pytest.mark.parametrize("backend", [b for b in BACKENDS if device_of(b) == "cpu"])
@pytest.mark.parametrize(
    ("offsets", "cause"), [([0, 9, 4], "decrease"), ([0, 2, 3], "end at"), ([1, 2, 4], "start at")]
)
def test_bad_offsets_are_named(backend, offsets, cause):
    with pytest.raises((ValueError, RuntimeError), match=cause):
        jagged_to_padded(torch.ones(4, 2), torch.tensor(offsets), 3, backend=backend)
    with pytest.raises((ValueError, RuntimeError), match=cause):
        padded_to_jagged(torch.ones(2, 3, 2), torch.tensor(offsets), 4, backend=backend)
    ids = torch.tensor([0, 1, 1, 0])
    with pytest.raises((ValueError, RuntimeError), match=cause):
        embedding_sequence(torch.ones(2, 2), ids, torch.tensor(offsets), 3, backend=backend)
    with pytest.raises((IndexError, RuntimeError), match="out of range"):
        embedding_sequence(torch.ones(1, 2), ids, torch.tensor([0, 4]), 1, backend=backend)
