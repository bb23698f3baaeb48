import torch

BACKENDS = ["native", "triton", "torch"]
DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def device_of(backend):
    """Triton runs on the GPU if there is one, and in its interpreter otherwise."""
    return "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"


def rounding(dtype):
    """One unit in the last place, above float32's error in summing."""
    return {"rtol": max(torch.finfo(dtype).eps, 1e-5), "atol": 2e-5}


def random_bags(seed, rows, batch, longest=5, id_type=torch.int64, device="cpu"):
    torch.manual_seed(seed)
    lengths = torch.randint(longest + 1, (len(rows), batch))
    ids = [torch.randint(n, (int(own.sum()),)) for n, own in zip(rows, lengths, strict=True)]
    offsets = torch.cat([torch.zeros(1), lengths.flatten().cumsum(0)])
    return torch.cat(ids).to(device, id_type), offsets.to(device, id_type)
