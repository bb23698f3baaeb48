import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_support import BACKENDS, DTYPES, device_of
from pt2bench_kernels import jagged_attention

ACTIVATIONS = ["softmax", "silu"]


def is_seen(query, key, history, causal, window):
    if query == key:
        return True
    if (causal and key > query) or (query >= history and key >= history):
        return False
    return window is None or abs(min(query, history) - min(key, history)) <= window


def in_float64(q, k, v, offsets, activation, causal=True, scale=None, divisor=1.0, **mask):
    """Attend within one sequence at a time, with a mask that is worked out pair by pair."""
    scale = q.shape[2] ** -0.5 if scale is None else scale
    lengths = offsets.diff().tolist()
    targets = mask.get("num_targets")
    results = [v[:0].double()]
    for number, length in enumerate(lengths):
        rows = slice(offsets[number], offsets[number + 1])
        history = length if targets is None else length - int(targets[number])
        pairs = itertools.product(range(length), repeat=2)
        seen = [is_seen(*pair, history, causal, mask.get("window")) for pair in pairs]
        seen = torch.tensor(seen, dtype=torch.bool, device=q.device).view(length, length)
        scores = scale * torch.einsum("ihd,jhd->hij", q[rows].double(), k[rows].double())
        if activation == "softmax":
            weights = scores.masked_fill(~seen, -math.inf).softmax(2)
        else:
            weights = F.silu(scores) * seen / divisor
        results.append(torch.einsum("hij,jhd->ihd", weights, v[rows].double()))
    return torch.cat(results) + 0 * (q.sum() + k.sum())


def batch_of(lengths, heads=2, dim=16, value_dim=None, dtype=torch.float32, device="cpu"):
    torch.manual_seed(sum(lengths))
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], device=device)
    dims = (dim, dim, value_dim or dim)
    q, k, v = (torch.randn(sum(lengths), heads, size).to(device, dtype) for size in dims)
    return q, k, v, offsets


def with_gradients(function, q, k, v, offsets, **options):
    leaves = [tensor.detach().requires_grad_() for tensor in (q, k, v)]
    out = function(*leaves, offsets, **options)
    torch.manual_seed(1)
    gradient = torch.randn(out.shape).to(q.device, q.dtype).to(out.dtype)
    return out, *torch.autograd.grad(out, leaves, gradient)


def assert_right(backend, q, k, v, offsets, **options):
    got = with_gradients(jagged_attention, q, k, v, offsets, backend=backend, **options)
    want = with_gradients(in_float64, q, k, v, offsets, **options)
    error = 1e-5 if q.dtype == torch.float32 else 3 * torch.finfo(q.dtype).eps
    for ours, right in zip(got, want, strict=True):
        assert ours.dtype == q.dtype
        # A gradient that should be 0 is the difference of two sums over the values' dim.
        size = max([1.0, v.shape[2] / 32, *right.abs().flatten().tolist()])
        torch.testing.assert_close(ours.double(), right.double(), rtol=0, atol=error * size)


@st.composite
def calls(draw, longest):
    lengths = draw(st.lists(st.integers(0, 5) | st.integers(0, longest), max_size=3))
    shape = {
        "heads": draw(st.integers(1, 2)),
        "dim": draw(st.sampled_from([1, 3, 16, 24, 64, 83])),
        "value_dim": draw(st.sampled_from([1, 7, 32, 48, 64, 130])),
        "dtype": draw(st.sampled_from(DTYPES)),
    }
    options = {
        "activation": draw(st.sampled_from(ACTIVATIONS)),
        "causal": draw(st.booleans()),
        "scale": draw(st.sampled_from([None, -0.2])),
        "window": draw(st.none() | st.integers(0, longest)),
    }
    if options["activation"] == "silu":
        options["divisor"] = draw(st.sampled_from([1.0, 7]))
    if draw(st.booleans()):
        targets = [draw(st.integers(0, length)) for length in lengths]
        options["num_targets"] = torch.tensor(targets, dtype=torch.int32)
    return lengths, shape, options


@settings(max_examples=150)
@given(call=calls(longest=200))
def test_native_against_float64(call):
    lengths, shape, options = call
    assert_right("native", *batch_of(lengths, **shape), **options)


@settings(max_examples=25)
@given(call=calls(longest=300))
def test_the_torch_form_against_float64(call):
    lengths, shape, options = call
    assert_right("torch", *batch_of(lengths, **shape), **options)


@settings(max_examples=12)
@given(call=calls(longest=80))
def test_triton_against_float64(call):
    lengths, shape, options = call
    device = device_of("triton")
    if "num_targets" in options:
        options["num_targets"] = options["num_targets"].to(device)
    assert_right("triton", *batch_of(lengths, device=device, **shape), **options)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("window", [None, 0, 5, 33])
def test_each_query_sees_exactly_its_keys(backend, causal, window):
    lengths, targets = [70, 0, 19, 3], [21, 0, 0, 3]
    q, k, _, offsets = batch_of(lengths, heads=1, device=device_of(backend))
    # With these values, a result's columns are its weights.
    v = torch.cat([torch.eye(length, 70) for length in lengths])[:, None].to(q.device)
    options = {"causal": causal, "window": window, "backend": backend}
    out = jagged_attention(q, k, v, offsets, num_targets=offsets.new_tensor(targets), **options)
    want = [
        [key < length and is_seen(query, key, length - count, causal, window) for key in range(70)]
        for length, count in zip(lengths, targets, strict=True)
        for query in range(length)
    ]
    assert (out[:, 0] != 0).tolist() == want


@pytest.mark.parametrize("causal", [True, False])
def test_softmax_agrees_with_aten(causal):
    q, k, v, offsets = batch_of([333], heads=3, dim=64)
    by_head = [tensor.transpose(0, 1) for tensor in (q, k, v)]
    theirs = F.scaled_dot_product_attention(*by_head, is_causal=causal).transpose(0, 1)
    torch.testing.assert_close(jagged_attention(q, k, v, offsets, causal=causal), theirs)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_huge_scores_neither_overflow_nor_vanish(backend, activation):
    q, k, v, offsets = batch_of([70], heads=1, dim=4, device=device_of(backend))
    options = {"activation": activation, "scale": 100.0}
    got = with_gradients(jagged_attention, q, k, v, offsets, backend=backend, **options)
    want = with_gradients(in_float64, q, k, v, offsets, **options)
    for ours, right in zip(got, want, strict=True):
        assert (ours - right).abs().max() < 1e-3 * right.abs().max()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("spoilt", range(3))
def test_a_nan_shows_in_its_own_sequence_and_in_no_other(backend, activation, spoilt):
    *qkv, offsets = batch_of([21, 9, 18], heads=1, dim=5, device=device_of(backend))
    options = {"activation": activation, "backend": backend}
    clean = with_gradients(jagged_attention, *qkv, offsets, **options)
    qkv[spoilt][25] = math.nan
    dirty = with_gradients(jagged_attention, *qkv, offsets, **options)
    assert dirty[0][25].isnan().all()
    for one, other in zip(clean, dirty, strict=True):
        assert torch.equal(one[:21], other[:21]) and torch.equal(one[30:], other[30:])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_views_of_one_projection_and_a_broadcast_gradient(backend, activation):
    device = device_of(backend)
    offsets = torch.tensor([0, 9, 5, 9, 22], device=device, dtype=torch.int32)[::2]
    projected = torch.randn(22, 3 * 2 * 16 + 1, device=device, requires_grad=True)
    q, k, v = projected[:, 1:].unflatten(1, (3, 2, 16)).unbind(1)
    v = v.mT.contiguous().mT
    got = jagged_attention(q, k, v, offsets, activation=activation, backend=backend)
    want = in_float64(q, k, v, offsets, activation).float()
    torch.testing.assert_close(got, want)
    ours, right = (torch.autograd.grad(x.sum(), projected, retain_graph=True) for x in (got, want))
    torch.testing.assert_close(ours, right, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("window", [None, 100])
def test_every_thread_count_gives_the_same_bits(activation, causal, window):
    q, k, v, offsets = batch_of([3, 700, 0, 90], heads=2, dim=24)
    targets = torch.tensor([1, 70, 0, 5])
    options = {"activation": activation, "causal": causal, "window": window, "num_targets": targets}
    before = torch.get_num_threads()
    results = []
    try:
        for threads in (1, 2, 3, 8):
            torch.set_num_threads(threads)
            results.append(with_gradients(jagged_attention, q, k, v, offsets, **options))
    finally:
        torch.set_num_threads(before)
    for result in results[1:]:
        assert all(map(torch.equal, result, results[0]))


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_memory_is_linear_in_the_length(backend):
    def largest_allocation(length):
        batch = batch_of([length], heads=1)
        with torch.profiler.profile(profile_memory=True) as profile:
            with_gradients(jagged_attention, *batch, backend=backend)
        events = profile.profiler.kineto_results.events()
        return max(event.nbytes() for event in events if event.name() == "[memory]")

    assert largest_allocation(2048) <= 4 * largest_allocation(512)


def test_autocast_brings_the_three_to_its_dtype():
    q, k, v, offsets = batch_of([5, 9])
    with torch.autocast("cpu", torch.bfloat16):
        out = jagged_attention(q, k, v.bfloat16(), offsets)
    assert torch.equal(out, jagged_attention(q.bfloat16(), k.bfloat16(), v.bfloat16(), offsets))


def test_a_second_derivative_is_refused():
    q, k, v, offsets = batch_of([5])
    q.requires_grad_()
    out = jagged_attention(q, k, v, offsets)
    (gradient,) = torch.autograd.grad(out.sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.sum().backward()


# A failed assertion would end the process's use of a real GPU.
CHECKED_BACKENDS = [backend for backend in BACKENDS if device_of(backend) == "cpu"]


@pytest.mark.parametrize("backend", CHECKED_BACKENDS)
@pytest.mark.parametrize(
    ("offsets", "options", "cause"),
    [
        ([1, 3, 8], {}, "start at 0"),
        ([0, 9, 8], {}, "not decrease"),
        ([0, 3, 7], {}, "end at the number of"),
        ([0, 3, 9], {}, "end at the number of"),
        ([0], {}, "end at the number of"),
        ([0, 3, 8], {"num_targets": torch.tensor([4, 0])}, "from 0 to its sequence's length"),
        ([0, 3, 8], {"num_targets": torch.tensor([0, -1])}, "from 0 to its sequence's length"),
        ([0, 3, 8], {"activation": "silu", "divisor": 0}, "divisor must be finite and not 0"),
        ([0, 3, 8], {"activation": "silu", "divisor": math.nan}, "divisor must be finite"),
    ],
)
def test_bad_values_name_their_cause(backend, offsets, options, cause):
    q, k, v, _ = batch_of([8])
    with pytest.raises((ValueError, RuntimeError), match=cause):
        jagged_attention(q, k, v, torch.tensor(offsets), backend=backend, **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"activation": "relu"}, "softmax or silu"),
        ({"divisor": 2.0}, "divisor is for activation='silu'"),
        ({"activation": "silu", "divisor": torch.ones(2)}, "must be one number"),
        ({"window": -1}, "window must not be negative"),
        ({"window": 1.5}, "window must be a whole number"),
        ({"num_targets": 1}, "num_targets must be a tensor"),
        ({"num_targets": torch.tensor([1, 1])}, r"num_targets must have shape \[1\]"),
        ({"offsets": torch.tensor([0.0, 8.0])}, "offsets must have dtype"),
        ({"q": torch.zeros(8, 32)}, r"q must be \[total, heads, dim\]"),
        ({"k": torch.zeros(8, 2, 4)}, r"k must have shape \[8, 2, 16\]"),
        ({"v": torch.zeros(7, 2, 4)}, r"v must have shape \[8, 2, 4\]"),
        ({"v": torch.zeros(8, 2, 16).half()}, "v must have dtype torch.float32"),
        ({"q": torch.zeros(8, 2, 16).double()}, "q must have dtype"),
    ],
)
def test_bad_arguments_name_their_cause(change, cause):
    arguments = dict(zip(("q", "k", "v", "offsets"), batch_of([8]), strict=True))
    with pytest.raises((ValueError, TypeError), match=cause):
        jagged_attention(**arguments | change)
