import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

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


def roc_auc_score(*arguments, **options):
    """`make gpu` does not carry scikit-learn."""
    return pytest.importorskip("sklearn.metrics").roc_auc_score(*arguments, **options)


def by_scikit_learn(scores, labels, lengths, weights, weighting):
    weights = torch.ones_like(scores) if weights is None else weights
    aucs = []
    shares = []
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
    lengths=st.lists(
        st.sampled_from([0, 1, 2, 3, 9, 17, 70, 190, 300, 1030]), min_size=1, max_size=3
    ),
    weighted=st.booleans(),
    weighting=WEIGHTINGS,
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_matches_scikit_learn(form, seed, lengths, weighted, weighting, dtype):
    torch.manual_seed(seed)
    lengths = [*lengths, 2]
    shape = (2, sum(lengths))
    scores = (torch.randn(shape) * 3).round().to(dtype)
    labels = torch.randint(2, shape).to(dtype)
    weights = torch.randint(4, shape).to(dtype) / 4 if weighted else None
    got = FORMS[form](scores, labels, torch.tensor(lengths), weights, weighting=weighting)
    for task in range(2):
        own = weights[task] if weighted else None
        want = by_scikit_learn(scores[task], labels[task], lengths, own, weighting)
        assert got[task].item() == pytest.approx(want, abs=1e-11, nan_ok=True)


# Each is a list of groups, and each group a list of (score, label, weight).
TIED_AT_THE_TOP = [(0.2, 0, 1), (0.7, 0, 1), (0.7, 1, 1), (0.4, 1, 1)]
EDGE_CASES = {
    "a tie, with the negative first": [TIED_AT_THE_TOP],
    "a tie, with the positive first": [TIED_AT_THE_TOP[::-1]],
    "a tie beside a long group of one class": [TIED_AT_THE_TOP, [(n, 1, 1) for n in range(40)]],
    "nothing but ties": [[(0.3, 1, 1), (0.3, 0, 1), (0.3, 0, 1)]],
    "scores of zero, like padding": [[(0.6, 0, 1), (0.0, 1, 1), (0.0, 1, 1)]],
    "negative scores between empty groups": [
        [],
        [(-4, 1, 1), (-6, 0, 1)],
        [],
        [(-1, 0, 1), (-2, 1, 1), (-3, 0, 1), (-0.5, 0, 1)],
        [],
    ],
    "a weight of zero": [[(0.8, 0, 0), (0.5, 1, 2), (0.3, 0, 1), (0.1, 1, 1)]],
    "tiny weights": [[(0.4, 1, 3e-7), (0.2, 0, 2e-6), (0.6, 0, 1e-6)]],
    "tiny weights after huge ones": [
        [(0.9, 1, 4e12), (0.1, 0, 3e11)],
        [(0.5, 1, 2e-6), (0.8, 0, 1e-6), (0.2, 0, 3e-6)],
    ],
}


def edge_case(name):
    """Return the scores, labels, lengths and weights of one task."""
    samples = [sample for group in EDGE_CASES[name] for sample in group]
    scores, labels, weights = torch.tensor(samples, dtype=torch.float32).T.contiguous()[:, None]
    lengths = torch.tensor([len(group) for group in EDGE_CASES[name]])
    return scores, labels, lengths, weights


@pytest.mark.parametrize("form", FORMS)
def test_edge_cases_match_scikit_learn(form):
    for name in EDGE_CASES:
        scores, labels, lengths, weights = edge_case(name)
        want = by_scikit_learn(scores[0], labels[0], lengths.tolist(), weights[0], "equal")
        got = FORMS[form](scores, labels, lengths, weights, weighting="equal")
        assert got.item() == pytest.approx(want, abs=1e-7), name
        if (weights == 1).all():
            unweighted = FORMS[form](scores, labels, lengths, None, weighting="equal")
            assert unweighted.item() == pytest.approx(want, abs=1e-7), name


@pytest.mark.parametrize("name", EDGE_CASES)
def test_our_statement_of_torchrecs_definition_matches_torchrec(name):
    metrics = pytest.importorskip("torchrec.metrics.gauc")
    tasks = [pytest.importorskip("torchrec.metrics.rec_metric").RecTaskInfo(name="click")]
    metric = metrics.GAUCMetric(world_size=1, my_rank=0, batch_size=1, tasks=tasks)
    scores, labels, lengths, weights = edge_case(name)
    metric.update(
        predictions={"click": scores},
        labels={"click": labels},
        weights={"click": weights},
        num_candidates=lengths,
    )
    want = metric.compute()["gauc-click|lifetime_gauc"].item()
    batch = Groups(scores, labels, lengths, weights, torch.ones_like(scores))
    assert oracles.gauc_as_torchrec_defines_it(batch).item() == pytest.approx(want, abs=1e-4)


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
    labels = torch.tensor([0, 1, 0, 1, 0])
    lengths = torch.tensor([5])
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
    metric = GAUC()
    labels = torch.tensor([0, 1])
    lengths = torch.tensor([2])
    for scores in ([0.1, 0.9], [0.9, 0.1], [0.2, 0.3], [0.5, 0.5]):
        metric.update(torch.tensor(scores), labels, lengths)
    assert metric.compute().item() == 2.5 / 4
    metric.reset()
    assert metric.compute().isnan()


@pytest.mark.parametrize("backend", BACKENDS)
def test_group_ids_in_any_order(backend):
    torch.manual_seed(0)
    lengths = [5, 1, 40, 9]
    device = device_of(backend)
    ids = torch.tensor([2**62, -3, 7, 0]).repeat_interleave(torch.tensor(lengths))
    scores = torch.rand(2, 55)
    labels = torch.randint(2, (2, 55))
    weights = torch.rand(55)
    order = torch.randperm(55)
    *samples, own, ids = (x[..., order].to(device) for x in (scores, labels, weights, ids))
    metric = GAUC(2, backend=backend)
    metric.update(*samples, weights=own, group_ids=ids)
    want = [by_scikit_learn(scores[t], labels[t], lengths, weights, "equal") for t in range(2)]
    for got in (metric.compute(), gauc(*samples, weights=own, group_ids=ids, backend=backend)):
        assert got.tolist() == pytest.approx(want, abs=1e-11)


def test_bad_group_ids_are_named():
    scores = torch.rand(3)
    labels = torch.tensor([2, 0, 1])
    ids = torch.tensor([9, 1, 1])
    for groups, cause in [
        ({}, "either by lengths or by group_ids"),
        ({"group_ids": ids, "lengths": ids}, "either by lengths or by group_ids"),
        ({"group_ids": ids[1:]}, "group_ids must have shape"),
        ({"group_ids": ids.float()}, "group_ids must have dtype"),
        ({"group_ids": ids}, "sample 0 has 2"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            gauc(scores, labels, **groups)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_many_groups_on_both_sides_of_sorting_at_any_thread_count(dtype, weighted):
    torch.manual_seed(0)
    lengths = [3, 0, 512, 513, 192, 193, 500, 500, 40, 5000, 2, 9000, 700, 17] * 2
    scores = torch.randn(sum(lengths)).mul(300).round().to(dtype)
    scores[::97] = -0.0
    scores[1::97] = 1e30
    labels = torch.randint(2, scores.shape)
    before = torch.get_num_threads()
    weights = (torch.rand(scores.shape, dtype=dtype) + 1) * torch.finfo(dtype).max ** 0.8
    weights = weights if weighted else None
    values = set()
    for threads in (1, 2, 7):
        torch.set_num_threads(threads)
        values.add(gauc(scores, labels, torch.tensor(lengths), weights, backend="native").item())
    torch.set_num_threads(before)
    want = by_scikit_learn(scores, labels, lengths, weights, "equal")
    assert list(values) == [pytest.approx(want, abs=1e-11)]


def stream_of_users(tasks=2):
    own = torch.Generator().manual_seed(0)
    ids = torch.randint(12, (300,), generator=own)
    scores = torch.rand(tasks, 300, generator=own)
    weights = torch.rand(300, generator=own)
    labels = torch.randint(2, (tasks, 300), generator=own)
    return scores.round(decimals=1), labels, weights, ids


def over_the_whole_stream(scores, labels, weights, ids, weighting):
    order = ids.argsort()
    lengths = ids.bincount().tolist()
    return [
        by_scikit_learn(own[order], truth[order], lengths, weights[order], weighting)
        for own, truth in zip(scores, labels, strict=True)
    ]


@pytest.mark.parametrize("weighting", ["equal", "impressions", "positives"])
@pytest.mark.parametrize("carried_by", ["itself", "state_dict", "deepcopy"])
def test_a_user_who_spans_batches_counts_once(weighting, carried_by):
    stream = stream_of_users()
    metric = GAUC(2, weighting=weighting)
    for start in range(0, 300, 7):
        scores, labels, weights, ids = (x[..., start : start + 7].clone() for x in stream)
        metric.update(scores, labels, weights=weights, group_ids=ids)
        scores.zero_(), ids.zero_()  # As a loader that reuses its buffers does.
        if start == 140 and carried_by == "deepcopy":
            metric = copy.deepcopy(metric)
        if start == 140 and carried_by == "state_dict":
            state = metric.state_dict()
            metric = GAUC(2, weighting=weighting)
            metric.load_state_dict(state)
    want = over_the_whole_stream(*stream, weighting)
    assert metric.compute().tolist() == metric.compute().tolist() == pytest.approx(want, abs=1e-11)
    metric.reset()
    assert metric.compute().isnan().all()


def test_a_compiled_update_by_ids_does_not_compile_for_each_batch():
    torch._dynamo.reset()
    graphs = []
    stream = stream_of_users()
    metric = GAUC(2)
    update = torch.compile(
        metric.update, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    for scores, labels, weights, ids in zip(*(x.split(10, -1) for x in stream), strict=True):
        update(scores, labels, weights=weights, group_ids=ids)
    assert len(graphs) <= 2
    assert metric.compute().tolist() == pytest.approx(over_the_whole_stream(*stream, "equal"))


def test_a_long_stream_can_be_copied_and_a_state_without_its_samples_is_refused():
    metric = GAUC()
    ids = torch.tensor([4, 4])
    for _ in range(2000):
        metric.update(torch.tensor([0.1, 0.9]), torch.tensor([0, 1]), group_ids=ids)
    assert pickle.loads(pickle.dumps(metric)).compute() == 1
    state = {key: value for key, value in metric.state_dict().items() if key in GAUC().state_dict()}
    with pytest.raises(RuntimeError, match="lacks its samples"):
        GAUC().load_state_dict(state)
