"""Which releases of torch, fbgemm, torchrec and Triton go together, and how to get them."""

MATCHED = {
    "2.11": {"fbgemm": "1.6", "torchrec": "1.6", "triton": "3.6"},
    "2.12": {"fbgemm": "1.7", "torchrec": "1.7", "triton": "3.7"},
    "2.13": {"fbgemm": "1.8", "torchrec": "1.8", "triton": "3.7"},
    "2.14": {"fbgemm": "1.9", "torchrec": "1.9", "triton": "3.8"},
}
DISTRIBUTIONS = {
    "fbgemm": ("fbgemm-gpu", "fbgemm-gpu-cpu"),
    "torchrec": ("torchrec",),
    "triton": ("triton",),
}
# Later torchmetrics cannot compute torchrec's metrics.
TORCHREC_NEEDS = ("tensordict", "torchmetrics==1.0.3", "tqdm", "pyre-extensions")
MODULES = {
    "fbgemm": ("fbgemm_gpu.split_table_batched_embeddings_ops_training",),
    "torchrec": ("torchrec.metrics.gauc", "torchrec.distributed.train_pipeline"),
    "triton": ("triton",),
}


def fix_for(need: str, torch_version: str, fbgemm_wheel: str) -> str:
    """Return the sentence that tells a user how to get `need` beside this torch."""
    major_and_minor = ".".join(torch_version.split(".")[:2])
    matched = MATCHED.get(major_and_minor, {})
    pin = f"=={matched[need]}.*" if need in matched else ""
    if need == "fbgemm":
        wanted = fbgemm_wheel + pin
        return f"Fix: pip uninstall -y fbgemm-gpu fbgemm-gpu-cpu && pip install '{wanted}'"
    if need == "torchrec":
        # Without --no-deps, pip would overwrite the CPU fbgemm with the CUDA one.
        return (
            f"Fix, once fbgemm works: pip install {' '.join(TORCHREC_NEEDS)} "
            f"&& pip install --no-deps 'torchrec{pin}'"
        )
    if need in ("compiler", "native"):
        return "Fix: install a C++17 compiler with OpenMP (apt install g++), or point CXX at one."
    if need == "cuda":
        return "Fix: use a machine with a GPU and a CUDA build of torch, or --device cpu."
    return f"Fix: pip install '{need}{pin}'"
