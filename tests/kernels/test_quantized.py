import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_support import BACKENDS, device_of, random_bags
from pt2bench_kernels import QuantizedTableBatchedEmbeddingBag as Quantized


def dequantized(rows, bits):
    rows = rows.cpu().numpy()
    scale, bias = rows[:, :4].copy().view("<f2").astype(float).T[:, :, None]
    code_bits = np.unpackbits(rows[:, 4:], axis=1, bitorder="little").reshape(len(rows), -1, bits)
    return torch.from_numpy(scale * (code_bits @ 2 ** np.arange(bits)) + bias), scale


def assert_matches_float64(backend, seed, dims, bits, pooling):
    device = device_of(backend)
    mode = "mean" if pooling == "mean" else "sum"
    ids, offsets = random_bags(seed, [7] * len(dims), 3)
    scales = torch.randn(len(ids)) if pooling == "weighted" else None
    floats = [torch.randn(7, dim, device=device) for dim in dims]
    module = Quantized.from_float(floats, bits=bits, mode=mode, backend=backend)
    got = module(*(x if x is None else x.to(device) for x in (ids, offsets, scales))).cpu()
    exact = None if scales is None else scales.double()
    for number, (table, part) in enumerate(zip(module.tables(), got.split(dims, 1), strict=True)):
        options = {"mode": mode, "per_sample_weights": exact, "include_last_offset": True}
        want = F.embedding_bag(ids, dequantized(table, bits)[0], offsets, **options)
        torch.testing.assert_close(part.double(), want[3 * number :][:3], rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=10)
@given(
    seed=st.integers(0, 99),
    sizes=st.lists(st.sampled_from([1, 3, 8, 21, 150]), min_size=1, max_size=2),
    bits=st.sampled_from([4, 8]),
    pooling=st.sampled_from(["sum", "mean", "weighted"]),
)
def test_matches_the_dequantized_table(backend, seed, sizes, bits, pooling):
    assert_matches_float64(backend, seed, [size * 8 // bits for size in sizes], bits, pooling)


@pytest.mark.parametrize("bits", [4, 8])
def test_every_width_of_the_native_kernel(bits):
    sizes = [*range(1, 70), *range(70, 560, 13), 128, 256, 257]
    assert_matches_float64("native", 0, [size * 8 // bits for size in sizes], bits, "weighted")


@pytest.mark.parametrize("bits", [4, 8])
def test_fbgemm_reads_the_same_bytes_the_same_way(bits):
    tbe = pytest.importorskip("fbgemm_gpu.split_table_batched_embeddings_ops_inference")
    shapes = [(30, 16), (9, 136)]
    ours = Quantized.from_float([torch.randn(shape) for shape in shapes], bits=bits)
    kind = (tbe.SparseType(f"int{bits}"), tbe.EmbeddingLocation.HOST)
    theirs = tbe.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", *shape, *kind) for shape in shapes], device="cpu", output_dtype=tbe.SparseType.FP32
    )
    theirs.initialize_weights()
    theirs.weights_host[: len(ours.weights)] = ours.weights
    bags = random_bags(0, [30, 9], 20, id_type=torch.int32)
    torch.testing.assert_close(ours(*bags), theirs(*bags), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("bits", [4, 8])
def test_each_value_is_within_half_a_step(bits):
    torch.manual_seed(0)
    table = torch.randn(6, 32) * torch.tensor([1, 1e-3, 1e-7, 300, 0, 1e-3])[:, None]
    table[-1] += 100.03
    values, step = dequantized(Quantized.from_float([table], bits=bits).tables()[0], bits)
    assert ((values - table).abs().numpy() <= 0.501 * step).all()
    assert step[0] <= 1.01 * float(table[0].max() - table[0].min()) / (2**bits - 1)


def test_what_cannot_work_is_named():
    module = Quantized([(4, 8)])
    bag = (torch.tensor([1]), torch.tensor([0, 1]))
    assert not module(*bag).any()
    with pytest.raises(IndexError, match="out of range"):
        module(torch.tensor([4]), bag[1])
    with pytest.raises(RuntimeError, match="no gradient"):
        module(*bag, torch.ones(1, requires_grad=True))
    with pytest.raises(ValueError, match="even dims"):
        Quantized([(4, 3)], bits=4)
    with pytest.raises(ValueError, match="table 1 has NaN, or values beyond"):
        Quantized.from_float([torch.ones(2, 2), torch.full((2, 2), -1e6)])
    with pytest.raises(RuntimeError, match=r"\[\(4, 8\)\] in 8 bits, but .* in 4 bits"):
        Quantized([(4, 16)], bits=4).load_state_dict(module.state_dict())
