"""A small HSTU that learns to tell each history's next item from a random one."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pt2bench_kernels as kernels
from pt2bench.scenario import Observed, Step, current_device
from pt2bench.scenarios.jagged_attention.case import HSTU_LAYERS, Case
from pt2bench.scenarios.jagged_attention.forms import Attend, Histories

LEARNING_RATE = 0.1
# The loss is a mean over thousands of rows, so at the dense rate a table's row would barely move.
TABLE_LEARNING_RATE = 4.0


class Items(NamedTuple):
    ids: Tensor
    """`[3, total]`: the item in each row, the next one, and a random one."""
    histories: Histories


class Table(NamedTuple):
    weight: Tensor
    look_up: Callable[[Tensor], Tensor]
    optimizer: torch.optim.Optimizer | None
    """None if the table updates itself."""


class Layer(nn.Module):
    def __init__(self, case: Case, attend: Attend) -> None:
        super().__init__()
        width = case.heads * case.dim
        self.attend = attend
        self.head_shape = (case.heads, case.dim)
        self.input_norm = nn.LayerNorm(width)
        self.projection = nn.Linear(width, 4 * width)
        self.output_norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, width)

    def forward(self, rows: Tensor, histories: Histories) -> Tensor:
        gate, *by_row = F.silu(self.projection(self.input_norm(rows))).chunk(4, 1)
        q, k, v = (part.unflatten(1, self.head_shape) for part in by_row)
        attended = self.attend(q, k, v, histories).flatten(1)
        return rows + self.output(self.output_norm(attended) * gate)


def torch_table(case: Case, dtype: torch.dtype = torch.float32) -> Table:
    """Return torch's own table, with the sparse gradient that makes it quick."""
    shape = (case.rows, case.heads * case.dim)
    weight = torch.empty(shape, dtype=dtype, device=current_device(), requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=TABLE_LEARNING_RATE)
    return Table(weight, lambda ids: F.embedding(ids, weight, sparse=True), optimizer)


def our_table(case: Case, backend: str) -> Table:
    module = kernels.TableBatchedEmbeddingBag(
        [(case.rows, case.heads * case.dim)],
        optimizer="sgd",
        learning_rate=TABLE_LEARNING_RATE,
        device=current_device(),
        backend=backend,
        huge_pages=False,  # As torch's table has.
    )

    def look_up(ids: Tensor) -> Tensor:
        one_id_per_bag = torch.arange(len(ids) + 1, device=ids.device)
        return module(ids, one_id_per_bag)

    return Table(module.tables()[0], look_up, optimizer=None)


def training_step(case: Case, attend: Attend, table: Table) -> Step:
    """Build the step. It is checked by its loss, and by how far the weights have moved."""
    device, dtype = table.weight.device, table.weight.dtype
    torch.manual_seed(0)  # Each table draws its own amount of random numbers.
    table.weight.detach().copy_(torch.empty(table.weight.shape).uniform_(-0.1, 0.1))
    layers = nn.ModuleList(Layer(case, attend) for _ in range(HSTU_LAYERS)).to(device, dtype)
    column_weights = torch.randn(table.weight.shape[1]).to(device, torch.float64)
    optimizers: list[torch.optim.Optimizer] = [torch.optim.SGD(layers.parameters(), LEARNING_RATE)]
    if table.optimizer is not None:
        optimizers.append(table.optimizer)

    def step(batch: Items) -> Tensor:
        rows, next_items, random_items = table.look_up(batch.ids.flatten()).chunk(3)
        for layer in layers:
            rows = layer(rows, batch.histories)
        lead = (rows * (next_items - random_items)).sum(1)
        loss = F.softplus(-lead).mean()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    def weights() -> dict[str, Tensor]:
        dense = torch.cat([weight.detach().flatten() for weight in layers.parameters()])
        pieces = table.weight.detach().split(4096)
        row_checksums = torch.cat([piece.double() @ column_weights for piece in pieces])
        return {"layers": dense.double(), "table": row_checksums}

    start = weights()

    def answer(loss: Tensor) -> dict[str, Tensor]:
        moved = {name: now - start[name] for name, now in weights().items()}
        return {"loss": loss, **moved}

    return Observed(step, answer)
