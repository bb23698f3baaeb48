"""16-bit tables keep small updates on average, and a seed decides how."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernel_support import BACKENDS, device_of
from pt2bench_kernels import TableBatchedEmbeddingBag, optim

NARROW = [torch.float16, torch.bfloat16]


def moved(start, change, dtype, backend="native", steps=1, fused=True, **options):
    """Subtract `change` from each element of `start` in each step, and return the table."""
    device = device_of(backend)
    rows = len(start)
    options |= {"dtype": dtype, "backend": backend, "device": device, "learning_rate": 1}
    tables = TableBatchedEmbeddingBag([start.shape], optimizer="sgd" if fused else None, **options)
    tables.tables()[0].copy_(start)
    optimizer = None if fused else optim.SGD(tables, lr=1)
    offsets = torch.arange(rows + 1, device=device)
    for _ in range(steps):
        tables(offsets[:-1], offsets).backward(change.expand(start.shape).to(device))
        if optimizer:
            optimizer.step()
            optimizer.zero_grad()
    return tables.tables()[0].cpu()


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("start", [1.0, -1.5, 3e-6])
def test_updates_far_below_the_spacing_add_up(dtype, start, fused):
    table = torch.full((256, 19), start).to(dtype)
    spacing = table[0, 0].nextafter(table.new_tensor(torch.inf)).float() - table[0, 0].float()
    change = spacing / 50
    after = moved(table, change, dtype, steps=100, fused=fused, seed=0)
    by_column = (table.double() - after.double()).mean(0) / (100 * change)
    assert by_column.mean() == pytest.approx(1, abs=0.03)
    assert by_column.tolist() == pytest.approx([1] * 19, abs=0.2)
    nearest = moved(table, change, dtype, steps=3, fused=fused, stochastic_rounding=False)
    assert torch.equal(nearest, table)


@given(st.sampled_from(NARROW), st.integers(0, 2**64), st.integers(-26, 10), st.integers(1, 40))
def test_each_back_end_picks_the_same_neighbour_of_the_exact_value(dtype, seed, exponent, dim):
    torch.manual_seed(seed % 1000)
    start = (torch.randn(3, dim) * 2.0**exponent).to(dtype)
    change = torch.randn(3, dim) * 2.0**exponent * torch.tensor([[0], [1], [1e-3]])
    exact = start.float() - change
    first, *others = (moved(start, change, dtype, backend, seed=seed) for backend in BACKENDS)
    below = first.nextafter(first.new_tensor(-torch.inf)).float()
    above = first.nextafter(first.new_tensor(torch.inf)).float()
    assert ((below < exact) & (exact < above)).all()
    assert all(torch.equal(first, other) for other in others)


def test_the_seed_decides_and_follows_torch_by_default():
    def after(torch_seed, **options):
        torch.manual_seed(torch_seed)
        return moved(torch.ones(64, 8), torch.tensor(1e-3), torch.bfloat16, steps=3, **options)

    assert torch.equal(after(1), after(1))
    assert not torch.equal(after(1), after(2))
    assert torch.equal(after(1, seed=7), after(2, seed=7))
