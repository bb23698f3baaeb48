"""The measures of quality against other libraries, and their intervals against simulation."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.metrics import accuracy_score
from sklearn.metrics.pairwise import paired_cosine_distances

from pt2bench import InputError
from pt2bench.jobs.tune.sparing import Blame
from pt2bench.measure.quality import Loss, shortfall
from pt2bench.protocol import InputLoss, LayersBlamed, Losses
from pt2bench.scenarios.compile_granularity import subsets
from pt2bench.scenarios.compile_granularity.case import Case
from pt2bench.scenarios.compile_granularity.qualities import Quality
from tune_support import SERVABLE


def mean_loss(measure, got, want, batch=None):
    batch = batch or (torch.zeros(len(want["embedding"] if isinstance(want, dict) else want)),)
    totals, units = Quality(Case(quality=measure)).losses(got, want, batch)
    return float(totals.sum() / units.sum())


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 9), st.integers(2, 9), st.floats(0.01, 3))
def test_each_measure_agrees_with_another_library(seed, examples, classes, noise):
    draw = np.random.default_rng(seed)
    want = draw.normal(size=(examples, classes))
    got = want + noise * draw.normal(size=want.shape)
    pair = torch.tensor(got), torch.tensor(want)
    divergence = stats.entropy(special.softmax(want, 1), special.softmax(got, 1), axis=1).mean()
    assert mean_loss("top1", *pair) == pytest.approx(
        1 - accuracy_score(want.argmax(1), got.argmax(1))
    )
    assert mean_loss("cosine", *pair) == pytest.approx(paired_cosine_distances(got, want).mean())
    assert mean_loss("kl", *pair) == pytest.approx(divergence)
    assert mean_loss("kl", *(one.softmax(1) for one in pair)) == pytest.approx(divergence)


def test_padding_is_no_evidence():
    want = torch.tensor([[[1.0, 0], [1, 0], [1, 0], [1, 0]]])
    got = torch.tensor([[[0.0, 1], [1, 0], [1, 0], [1, 0]]])
    assert mean_loss("tokens", got, want, {"attention_mask": torch.tensor([[1, 1, 0, 0]])}) == 0.5


@pytest.mark.parametrize("measure", ["top1", "cosine", "kl"])
def test_an_output_that_is_no_number_loses_all(measure):
    want = torch.tensor([[2.0, 1.0]])
    assert mean_loss(measure, torch.tensor([[torch.nan, 1.0]]), want) == 1


def test_the_worst_part_of_an_output_counts():
    want = {"embedding": torch.ones(2, 4), "other": torch.ones(2, 4)}
    assert mean_loss("cosine", want | {"other": -torch.ones(2, 4)}, want) == pytest.approx(2)


@pytest.mark.parametrize("shape", [(4, 1), (4,), (4, 3, 8, 8)])
def test_a_measure_that_could_not_fail_or_is_ambiguous_is_refused(shape):
    with pytest.raises(InputError, match="two or more values in the last dim"):
        mean_loss("top1", torch.ones(shape), torch.ones(shape))


@pytest.mark.parametrize("function", ["similarity", "distance"])
def test_the_users_own_may_be_a_score_or_an_error(function):
    want = {"embedding": torch.randn(5, 8, generator=torch.Generator().manual_seed(0))}
    got = {"embedding": want["embedding"] + 0.3}
    expected = mean_loss("cosine", got, want)
    assert mean_loss(f"{SERVABLE}:{function}", got, want) == pytest.approx(expected, rel=1e-3)


def test_a_repeated_example_counts_once_however_it_is_padded():
    def batch(*sentences, length):
        ids = torch.tensor([one + [0] * (length - len(one)) for one in sentences])
        return {"input_ids": ids, "attention_mask": (ids > 0).long()}

    inputs = [batch([1], [2, 3], length=4), batch([1], [4], length=2), batch([4], [1], length=3)]
    (spare,) = subsets.spare(Case(timed_inputs=1), inputs)
    assert spare.given is inputs[0] and spare.is_new == [False, True]


def loss_of(by_example, are_counts):
    by_input = [InputLoss(row.sum(), len(row), len(row), row.max()) for row in by_example]
    return Loss(Losses(by_input, are_counts))


DRAWS = {
    "even": (lambda draw, shape: draw.gamma(8, 0.005 / 8, shape), False),
    "skewed": (lambda draw, shape: 0.005 * draw.lognormal(-2, 2, shape), False),
    "by batch": (
        lambda draw, shape: 0.005 * draw.exponential(1, (shape[0], 1)) * np.ones(shape),
        False,
    ),
    "flips": (lambda draw, shape: 1.0 * (draw.random(shape) < 0.005), True),
}


@pytest.mark.parametrize("inputs", [4, 12, 120])
@pytest.mark.parametrize(("sample", "are_counts"), DRAWS.values(), ids=DRAWS)
def test_a_plan_that_is_just_at_its_limit_is_seldom_shown_within_it(sample, are_counts, inputs):
    draw = np.random.default_rng(0)
    passed = [loss_of(sample(draw, (inputs, 8)), are_counts).is_within(0.5) for _ in range(400)]
    assert np.mean(passed) <= 0.05


def test_the_interval_of_counts_is_at_least_the_exact_binomial_one():
    flips = np.zeros((100, 8))
    flips[[3, 50, 70], 0] = 1
    exact = stats.binomtest(3, 800).proportion_ci()
    _, low, high = loss_of(flips, are_counts=True).interval
    assert low <= 100 * exact.low and high == pytest.approx(100 * exact.high)


def test_it_says_how_many_inputs_are_needed_and_that_many_do():
    few = loss_of(np.zeros((10, 8)), are_counts=True)
    needed = few.inputs_needed(0.5)
    assert not few.is_within(0.5) and 736 <= 8 * needed <= 760
    assert f"about {needed} distinct inputs" in shortfall(few, 0.5, available=10)
    assert loss_of(np.zeros((needed, 8)), are_counts=True).is_within(0.5)
    assert loss_of(np.full((10, 8), 0.01), are_counts=False).inputs_needed(0.5) is None


def test_the_layers_that_lose_most_for_their_work_are_kept_exact_first():
    blame = Blame(LayersBlamed({"a": 1, "b": 50, "c": 49}, {"a": 10, "b": 100, "c": 1}))
    assert blame.to_keep_exact((), share=0.6) == ("c",)
    assert blame.to_keep_exact(("c",), share=0.5) == ("b", "c")
    assert blame.to_keep_exact((), share=1) == ()
