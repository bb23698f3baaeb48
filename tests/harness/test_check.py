from dataclasses import dataclass

import numpy as np
import pytest
import torch

from pt2bench.scenario import Normwise
from support import mismatch


@dataclass
class Pair:
    first: object
    second: object


def test_nested_answers_are_compared_leaf_by_leaf():
    def answer(value):
        return {"a": Pair([torch.ones(2), None], {"b": (np.ones(2), value, "text")})}

    assert mismatch(answer(0.5), answer(0.5)) is None
    assert mismatch(answer(0.6), answer(0.5)).startswith("a.second.b.1 is off by up to 0.1")


@pytest.mark.parametrize(
    ("got", "want", "cause"),
    [
        (torch.ones(1), torch.ones(3), "shape"),
        ({"a": 1}, {"a": 1, "b": 2}, "b is missing"),
        (None, torch.ones(1), "NoneType"),
        (torch.tensor([2**60 + 1]), torch.tensor([2**60]), "differs in 1 of 1"),
        (torch.tensor([1.0]), torch.tensor([torch.inf]), "off by"),
        (torch.zeros(9), torch.full((9,), 1e-12), "off by"),
        (torch.tensor([1.001]).half(), torch.tensor([1.0]), "dtype"),
        (torch.tensor([1.001]).half(), torch.tensor([1.0]).double(), "off by"),
    ],
)
def test_differences_are_named(got, want, cause):
    assert cause in mismatch(got, want)


def test_one_element_in_a_million_is_found():
    want = torch.randn(10**6, dtype=torch.float64)
    got = want.float()
    assert mismatch(got, want) is None
    got[-1] += 0.01
    assert "in 1 of 1000000" in mismatch(got, want)


def test_the_tolerance_follows_the_dtype():
    ones = torch.ones(3)
    assert mismatch(ones.bfloat16() * 1.01, ones.bfloat16()) is None
    assert mismatch(ones * 1.01, ones)
    assert mismatch(ones * torch.nan, ones * torch.nan) is None


def test_a_normwise_tolerance_catches_a_spike_and_a_bias():
    want, tolerance = torch.arange(-500, 501) / 500, Normwise(0.08)
    assert mismatch(want + 0.06 * (want == 0), want, tolerance) is None
    assert "off by up to" in mismatch(want + 0.1 * (want == 0), want, tolerance)
    assert "of its norm" in mismatch(want * 1.05, want, tolerance)
    assert mismatch(want * torch.nan, want, tolerance)


def test_a_heavy_tail_sets_the_scale_and_a_few_outliers_do_not():
    spread = torch.randn(10**4, generator=torch.Generator().manual_seed(0))
    heavy = (1.6 * spread).exp()
    assert mismatch(heavy + 0.85e-4 * heavy.mean(), heavy) is None
    spiked = torch.cat([spread, 2.0 ** torch.arange(2, 40)])
    assert mismatch(spiked + 1e-3 * (spiked == spread[0]), spiked)
