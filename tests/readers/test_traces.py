"""Embedding traces that `torch.save` wrote."""

import gzip

import numpy as np
import pytest
import torch

from log_support import (
    bags_of,
)
from pt2bench import InputError


def test_a_trace_is_read_and_other_pickles_are_not(tmp_path):
    def save(name, *content):
        with gzip.open(tmp_path / name, "wb") as stream:
            torch.save(content, stream)
        return tmp_path / name

    ids, lengths = torch.tensor([9, 4, 9, 70]), torch.tensor([[1, 2], [0, 1]])
    good = save("good", ids, torch.tensor([0, 1, 3, 3, 4]), lengths)
    assert bags_of(good, 2) == [[([1, 0, 1], [1, 2]), ([0], [0, 1])]]
    with pytest.raises(InputError, match="running sum"):
        bags_of(save("bad", ids, torch.tensor([0, 1, 2, 3, 4]), lengths), 2)
    with pytest.raises(InputError, match="other objects"):
        bags_of(save("object", np.random.default_rng()), 2)
