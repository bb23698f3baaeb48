"""Corrupt any leaf of an answer, at any scale, and the check must notice."""

import collections
import types

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pt2bench import answers
from pt2bench.worker.check import Check
from pt2bench.worker.error_scale import ErrorScale
from support import mismatch, with_rounding

SCALES = st.integers(-30, 30).map(lambda exponent: 10.0**exponent)
CONTAINERS = [
    list,
    tuple,
    collections.deque,
    lambda parts: dict(enumerate(parts)),
    lambda parts: types.SimpleNamespace(**{f"part{at}": x for at, x in enumerate(parts)}),
]
CORRUPTIONS = {
    "scaled": lambda x, at: x.mul_(1.01),
    "one element moved": lambda x, at: x[at].add_(0.01 * x.abs().max()),
    "one element lost": lambda x, at: x[at].fill_(torch.nan),
    "negated": lambda x, at: x.neg_(),
    "zeroed": lambda x, at: x.zero_(),
}


@settings(max_examples=300)
@given(st.data(), st.lists(SCALES, min_size=1, max_size=4), st.sampled_from(sorted(CORRUPTIONS)))
def test_any_leaf_at_any_scale_beside_any_mask(data, scales, corruption):
    generator = torch.Generator().manual_seed(data.draw(st.integers(0, 99)))
    leaves = [torch.randn(64, generator=generator) * scale for scale in scales]
    masked = data.draw(st.sampled_from([0, 1, 32, 56]))
    for leaf, scale in zip(leaves, scales, strict=True):
        leaf[:masked] = -scale * data.draw(st.sampled_from([1e4, 1e7, torch.inf]))
    outer, inner = (data.draw(st.sampled_from(CONTAINERS)) for _ in range(2))

    def nested(parts):
        return outer([inner(parts[:1]), inner(parts[1:])])

    rounded = [leaf * (1 + 1e-6 * torch.randn(64, generator=generator)) for leaf in leaves]
    assert mismatch(nested(rounded), nested(leaves)) is None
    victim = data.draw(st.sampled_from(rounded))[masked:]
    CORRUPTIONS[corruption](victim, data.draw(st.integers(0, len(victim) - 1)))
    assert mismatch(nested(rounded), nested(leaves))


@settings(max_examples=40, deadline=None)
@given(SCALES, st.integers(0, 299_999), st.sampled_from(sorted(CORRUPTIONS)), st.booleans())
def test_a_tensor_that_is_checked_in_parts(scale, position, corruption, is_masked):
    generator = torch.Generator().manual_seed(position)
    want = torch.randn(300_000, generator=generator) * scale
    if is_masked:
        want[(position + 1) % 3 :: 3] = -1e7 * scale
    got = want * (1 + 1e-6 * torch.randn(300_000, generator=generator))
    assert mismatch(got, want) is None
    CORRUPTIONS[corruption](got, position)
    assert mismatch(got, want)


def test_a_large_tensors_scale_is_that_of_its_parts_or_a_little_less():
    part = torch.randn(1000, generator=torch.Generator().manual_seed(0))
    part[:200] = torch.tensor([0, torch.nan, torch.inf, -1e9]).repeat(50)
    exact, cut = (ErrorScale.of(x).bands for x in (part, part.repeat(300)))
    assert len(exact) == len(cut) == 2
    for small, large in zip(exact, cut, strict=True):
        assert 0.99 * small.typical <= large.typical <= small.typical


def recorded(build, batches, folder):
    return with_rounding(folder, build, batches)


def training(autocast, dtype=torch.float32):
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, activation="gelu").to(dtype)
    direction = torch.randn(16, 4, 32).to(dtype)

    def step(x):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            output = model(x.to(dtype))
        names, parameters = zip(*model.named_parameters(), strict=True)
        gradients = torch.autograd.grad(output, parameters, direction)
        found = {"output": output, **dict(zip(names, gradients, strict=True))}
        return {name: value.float() for name, value in found.items()}

    return step


@pytest.mark.parametrize(("autocast", "fault"), [(False, 1.001), (True, 1.1)])
def test_the_tolerance_follows_the_computation_and_not_the_output(tmp_path, autocast, fault):
    batch = torch.randn(16, 4, 32, generator=torch.Generator().manual_seed(1))
    expected = recorded(lambda: training(autocast), [batch], tmp_path)
    exact = answers.flatten(training(False, torch.float64)(batch))
    assert Check().mismatch(exact, expected) is None
    for place, leaf in exact.items():
        assert Check().mismatch(exact | {place: leaf * fault}, expected), place


def test_a_near_tie_in_topk_may_fall_either_way_and_a_clear_order_may_not(tmp_path):
    scores = torch.tensor([9.0, 5.0, 5.0000005, 1.0, 3.0])

    def top(x):
        return (x * 1.1).topk(2).indices

    expected = recorded(lambda: top, [scores], tmp_path)
    for second in (1, 2):
        assert Check().mismatch(answers.flatten(torch.tensor([0, second])), expected) is None
    assert Check().mismatch(answers.flatten(torch.tensor([4, 2])), expected)


def test_an_answer_with_no_number_is_refused(tmp_path):
    with pytest.raises(ArithmeticError, match="no number"):
        recorded(lambda: lambda x: (x * torch.nan, len(x)), [torch.ones(3)], tmp_path)


def test_what_is_zero_in_theory_may_be_any_noise_but_no_more(tmp_path):
    x = torch.randn(64, 8, generator=torch.Generator().manual_seed(0))

    def centred(x):
        return {"x": x, "sums": (x - x.mean(0)).sum(0)}

    expected = recorded(lambda: centred, [x], tmp_path)
    other_order = answers.flatten(centred(x.flip(0)) | {"x": x})
    assert not torch.equal(other_order["sums",], expected.leaves["sums",])
    assert Check().mismatch(other_order, expected) is None
    assert Check().mismatch(other_order | {("sums",): torch.full((8,), 0.01)}, expected)
    assert expected.uncomparable() == ["sums (only rounding noise)"]
