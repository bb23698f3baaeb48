import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from kernel_support import BACKENDS, device_of
from pt2bench.scenarios.gauc import oracles, steps
from pt2bench.scenarios.gauc.groups import Groups
from pt2bench_kernels import GAUC, gauc

WEIGHTINGS = st.sampled_from(["equal", "impressions", "positives"])


def kernel(backend):
    def call(*tensors, weighting):
        moved = (None if x is None else x.to(device_of(backend)) for x in tensors)
        return gauc(*moved, weighting=weighting, backend=backend).cpu()

    return call


FORMS = {backend: kernel(backend) for backend in BACKENDS} | {
    "jagged": steps.jagged_gauc,
    "padded": steps.padded_gauc,
    "oracle": lambda *x, weighting: oracles.gauc(Groups(*x, torch.ones_like(x[0])), weighting),
}


def by_scikit_learn(scores, labels, lengths, weights, weighting):
    weights = torch.ones_like(scores) if weights is None else weights
    aucs, shares = [], []
    for s, y, w in zip(
        *(x.double().split(lengths) for x in (scores, labels, weights)), strict=True
    ):
        if (w * y).sum() > 0 and (w * (1 - y)).sum() > 0:
            aucs.append(roc_auc_score(y, s, sample_weight=w))
            shares.append(
                {"equal": 1, "impressions": w.sum(), "positives": (w * y).sum()}[weighting]
            )
    return np.average(aucs, weights=shares) if aucs else float("nan")


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=20)
@given(
    seed=st.integers(0, 99),
    lengths=st.lists(st.sampled_from([0, 1, 2, 3, 9, 17, 70, 300, 1030]), min_size=1, max_size=3),
    weighted=st.booleans(),
    weighting=WEIGHTINGS,
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_matches_scikit_learn(form, seed, lengths, weighted, weighting, dtype):
    torch.manual_seed(seed)
    lengths = [*lengths, 2]
    shape = (2, sum(lengths))
    scores, labels = (torch.randn(shape) * 3).round().to(dtype), torch.randint(2, shape).to(dtype)
    weights = torch.randint(4, shape).to(dtype) / 4 if weighted else None
    got = FORMS[form](scores, labels, torch.tensor(lengths), weights, weighting=weighting)
    for task in range(2):
        own = weights[task] if weighted else None
        want = by_scikit_learn(scores[task], labels[task], lengths, own, weighting)
        assert got[task].item() == pytest.approx(want, abs=1e-11, nan_ok=True)


def known_cases(folder):
    for case in json.loads((folder / "gauc.json").read_text()):
        scores, labels, weights = (
            None if case[key] is None else torch.tensor([case[key]], dtype=torch.float32)
            for key in ("predictions", "labels", "weights")
        )
        yield case, (scores, labels, torch.tensor(case["lengths"]), weights)


@pytest.mark.parametrize("form", FORMS)
def test_known_answers(form, known_answers):
    for case, inputs in known_cases(known_answers):
        got = FORMS[form](*inputs, weighting="equal").item()
        assert got == pytest.approx(case["gauc"], abs=1e-7), case["name"]


def test_our_statement_of_torchrecs_definition(known_answers):
    for case, inputs in known_cases(known_answers):
        got = oracles.gauc_as_torchrec_defines_it(Groups(*inputs, torch.ones_like(inputs[0])))
        assert got.item() == pytest.approx(case["torchrec_1_8"], abs=1e-4), case["name"]


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_million_samples_in_one_group(backend):
    torch.manual_seed(0)
    scores = torch.rand(10**6).mul(5000).round()
    labels = torch.rand(10**6) * 5000 < scores
    got = gauc(scores, labels, torch.tensor([10**6]), backend=backend)
    assert got.shape == () and got.item() == pytest.approx(roc_auc_score(labels, scores), abs=1e-10)


@pytest.mark.parametrize("form", BACKENDS)
def test_infinities_signed_zeros_and_nothing(form):
    scores = torch.tensor([-torch.inf, -0.0, 0.0, torch.inf, torch.inf])
    labels, lengths = torch.tensor([0, 1, 0, 1, 0]), torch.tensor([5])
    assert FORMS[form](scores, labels, lengths, weighting="equal").item() == pytest.approx(4 / 6)
    assert FORMS[form](scores[:0], labels[:0], lengths[:0], weighting="equal").isnan()


@pytest.mark.parametrize("backend", [b for b in BACKENDS if device_of(b) == "cpu"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"predictions": [0.1, 0.2, float("nan")]}, "NaN"),
        ({"labels": [0, 1, 2]}, "0 or 1"),
        ({"labels": [0.5, 1, 0]}, "0 or 1"),
        ({"labels": [0, 1]}, "shape"),
        ({"lengths": [2, 2]}, "sum to"),
        ({"lengths": [2]}, "sum to"),
        ({"lengths": [4, -1]}, "negative"),
        ({"lengths": [2.0, 1.0]}, "dtype"),
        ({"weights": [1.0, -1.0, 1.0]}, "not negative"),
        ({"weights": [1.0, 1.0, float("inf")]}, "finite"),
    ],
)
def test_bad_input_is_named(backend, change, cause):
    given = {"predictions": [0.1, 0.2, 0.3], "labels": [0, 1, 0], "lengths": [2, 1], **change}
    with pytest.raises((ValueError, TypeError, RuntimeError), match=cause):
        gauc(**{name: torch.tensor(value) for name, value in given.items()}, backend=backend)


def test_the_metric_accumulates_and_resets():
    metric, labels, lengths = GAUC(), torch.tensor([0, 1]), torch.tensor([2])
    for scores in ([0.1, 0.9], [0.9, 0.1], [0.2, 0.3], [0.5, 0.5]):
        metric.update(torch.tensor(scores), labels, lengths)
    assert metric.compute().item() == 2.5 / 4
    metric.reset()
    assert metric.compute().isnan()


RANK = """
import sys, torch, torch.distributed as dist
from pt2bench_kernels import GAUC
rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[2], 2), rank=rank, world_size=2)
metric = GAUC()
for _ in range(1 + 2 * rank):
    metric.update(torch.tensor([1.0 - rank, rank]), torch.tensor([0, 1]), torch.tensor([2]))
print(metric.compute().item(), metric.compute().item())
dist.destroy_process_group()
"""


def test_the_metric_sums_across_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    commands = [[sys.executable, "-c", RANK, rank, tmp_path / "store"] for rank in "01"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    assert [rank.communicate(timeout=120)[0].split()[-2:] for rank in ranks] == [["0.75"] * 2] * 2
