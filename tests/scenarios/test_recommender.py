import dataclasses
import re
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from pt2bench import InputError, Observed, Unsupported, cases
from pt2bench.data import draws, shared
from pt2bench.scenarios import gauc, jagged_embedding
from pt2bench.scenarios.jagged_embedding import weights
from support import ROOT, by_variant, mismatch, run_rows, statuses

embedding_steps = import_module("pt2bench.scenarios.jagged_embedding.steps")
QUICKLY = ("--backend", "aot_eager")


def test_embedding_steps_through_the_command(tmp_path):
    rows = run_rows(tmp_path, "jagged-embedding", "--step", "forward,adagrad", *QUICKLY)
    for step in ("forward", "adagrad"):
        own = by_variant(rows, step=step)
        timed = dict.fromkeys(("fbgemm", "aten", "aten-stacked", "compiled", "native"), "ok")
        if step == "adagrad":
            timed["native-optim"] = "ok"
        assert statuses(own) == timed | {"triton": "checked"}
        assert own["triton"]["latency_s"] is None
        extra = own["native"]["extra"]
        assert extra["bandwidth_share"] == extra["bytes_per_s"] / extra["bandwidth_bytes_per_s"]


def first_mismatch(case, step):
    reference = embedding_steps.float64(case)
    for batch in embedding_steps.stream(case):
        got, want = (one.answer(one(batch)) for one in (step, reference))
        if problem := mismatch(got, want, jagged_embedding.case.tolerance(case)):
            return problem
    return None


SMALL_CASE = jagged_embedding.case.Case(
    tables=2, rows=1500, dim=12, batch=40, lengths="skewed", zipf=1.1
)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("pooling", ["sum", "mean", "weighted"])
@pytest.mark.parametrize("step", ["sgd", "adagrad"])
def test_every_option_passes_its_check_and_a_lost_update_does_not(
    step, pooling, dtype, monkeypatch
):
    case = dataclasses.replace(SMALL_CASE, step=step, pooling=pooling, dtype=dtype)
    for build in (embedding_steps.aten, embedding_steps.aten_stacked, embedding_steps.native):
        assert first_mismatch(case, build(case)) is None
    monkeypatch.setattr(embedding_steps, "_aten_update", lambda *_: None)
    assert first_mismatch(case, embedding_steps.aten(case)).startswith("weights")


@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize("pooling", ["sum", "mean", "weighted"])
def test_quantized_tables_pass_their_check_and_a_changed_code_does_not(dtype, pooling):
    case = dataclasses.replace(SMALL_CASE, dim=(16, 8), pooling=pooling, dtype=dtype)
    for build in (embedding_steps.fbgemm, embedding_steps.native):
        assert first_mismatch(case, build(case)) is None
    with mock.patch.object(weights, "filled", return_value=weights.filled(case)) as filled:
        for table in weights.tables_in(filled(), case):
            table[:, -1] ^= 1
        changed = embedding_steps.native(case)
    assert first_mismatch(case, changed).startswith("pooled")
    with pytest.raises(Unsupported, match="cannot be trained"):
        embedding_steps.native(dataclasses.replace(case, step="sgd"))


def test_each_table_has_its_own_sizes_in_every_variant():
    flags = {"rows": "30:900", "dim": "4:20", "bag": "1:7", "lengths": "fixed", "step": "adagrad"}
    (named,) = cases.expand(jagged_embedding.scenario, "smoke", flags)
    case, batch = named.case, next(embedding_steps.stream(named.case))
    assert (named.params["tables"], named.params["dim"]) == (2, [4, 20])
    assert [len(table.ids) for table in batch.by_table] == [case.batch, 7 * case.batch]
    assert [table.shape for table in jagged_embedding.tables(case)] == [(30, 4), (900, 20)]
    for build in (embedding_steps.fbgemm, embedding_steps.aten, embedding_steps.native):
        assert first_mismatch(case, build(case)) is None
    assert jagged_embedding.case.reduced(case).table_rows == (30, 50)
    with pytest.raises(InputError, match="--rows has 2 and --dim has 3"):
        cases.expand(jagged_embedding.scenario, "smoke", flags | {"dim": "4:4:4"})


def test_a_users_kernel_races_beside_the_built_in_ones(tmp_path):
    names = ("segment-reduce", "embedding-bag")
    options = ("--tables", "1", "--variant", names[0], "--variant", names[1])
    rows = by_variant(run_rows(tmp_path, ROOT / "examples/own_kernel.py", *options))
    assert statuses(rows) == dict.fromkeys(names, "ok") and rows[names[0]]["params"]["dim"] == 32
    assert names[0] not in jagged_embedding.scenario.variants


def test_bytes_moved_by_hand():
    case = jagged_embedding.case.Case(tables=2, rows=1, dim=4, batch=3, bag=5, step="sgd")
    forward = 30 * (16 + 8) + 7 * 8 + 6 * 16
    batch = next(embedding_steps.stream(case))
    assert embedding_steps.bytes_moved(case, batch) == forward + 6 * 16 + 2 * 2 * 16


@pytest.mark.parametrize(("slope", "rows"), [(0.5, 1000), (0.9, 3_000_000), (1.0, 50), (1.5, 1000)])
def test_zipf_follows_its_law(slope, rows):
    ranks = draws.zipf_ranks(np.random.default_rng(0), 200_000, rows, slope)
    law = np.cumsum(np.arange(1, rows + 1) ** -slope)
    for rank in (0, 9, rows // 2, rows - 1):
        assert (ranks <= rank).mean() == pytest.approx(law[rank] / law[-1], abs=0.004)


def test_gauc_variants_run_as_labelled(tmp_path):
    rows = by_variant(run_rows(tmp_path, "gauc", "--tasks", "2", "--weighted", *QUICKLY))
    odd = {"torchrec-compiled": "fallback", "triton": "checked"}
    assert statuses(rows) == dict.fromkeys(gauc.scenario.variants, "ok") | odd
    assert rows["torchrec-compiled"]["graphs"] == 0 and rows["padded-compiled"]["graph_breaks"] == 1
    for name in ("padded-mended", "jagged-compiled"):
        assert (rows[name]["graphs"], rows[name]["graph_breaks"]) == (1, 0)


def test_only_padding_is_refused_when_it_would_not_fit():
    case = gauc.Case(data="huge.csv", file_slots=10**13)
    with pytest.raises(Unsupported, match="needs about"):
        gauc.steps.padded(case)
    assert callable(gauc.steps.jagged(case))


@pytest.mark.slow
def test_movietweetings(tmp_path, public_data):
    data = ("--data", public_data / "movietweetings_scored.csv")
    variants = ("--variant", "jagged", "--variant", "native", "--variant", "torchrec")
    rows = run_rows(
        tmp_path, "gauc", *data, *variants, "--weighting", "equal,impressions,positives"
    )
    known = {"equal": 0.7964199512, "impressions": 0.8071773081, "positives": 0.8034594972}
    for weighting, value in known.items():
        for name in ("jagged", "native"):
            got = by_variant(rows, weighting=weighting)[name]["extra"]["gauc"]
            assert got == pytest.approx(value, abs=1e-10)
    theirs = by_variant(rows, weighting="equal")["torchrec"]
    assert theirs["status"] == "ok" and "ties" in theirs["extra"]["note"]
    assert by_variant(rows, weighting="positives")["torchrec"]["status"] == "unsupported"


def test_movietweetings_as_bags(tmp_path, public_data):
    data = ("--data", public_data / "movietweetings_100k_ratings.dat")
    rows = run_rows(
        tmp_path, "jagged-embedding", *data, "--variant", "fbgemm", "--variant", "native"
    )
    assert statuses(by_variant(rows)) == {"fbgemm": "ok", "native": "ok"}


def test_layout_steps(tmp_path):
    rows = run_rows(tmp_path, "jagged-layout", "--step", "backward,lookup")
    for step in ("backward", "lookup"):
        timed = dict.fromkeys(("fbgemm", "torch", "native"), "ok")
        assert statuses(by_variant(rows, step=step)) == timed | {"triton": "checked"}


@pytest.mark.parametrize(
    "target",
    [
        pytest.param("sm_80", marks=pytest.mark.slow),
        "sm_90",
        pytest.param("gfx942", marks=pytest.mark.slow),
    ],
)
def test_triton_kernels_build_for_each_gpu_without_spills(tmp_path, target):
    rows = run_rows(tmp_path, "triton-build", "--dtype", "bfloat16", "--target", target)
    assert len(rows) == 16 and {row["status"] for row in rows} == {"checked"}
    for row in rows:
        assert row["extra"]["spill_bytes"] == 0 < row["extra"]["registers"], row
        # Attention's products go through shared memory, which its warps must wait for.
        if row["variant"] not in ("attention", "query-gradient", "key-gradient"):
            assert row["extra"]["barriers"] == 0, row
    extra = {row["variant"]: row["extra"] for row in rows}
    for kernel in ("pooled-lookup", "bag-spans", "update-rows", "copy-bags", "attention"):
        assert extra[kernel]["load_bytes"] == 16, kernel
    assert (extra["pooled-lookup"]["launches"], extra["pooled-lookup"]["sorts"]) == (2, 0)
    assert (extra["update-rows"]["launches"], extra["update-rows"]["sorts"]) == (4, 1)
    assert extra["sweep-groups"]["launches"] > 10  # torch's own operations count too.


def test_the_build_figures_can_get_worse(tmp_path):
    options = ("--target", "sm_80", "--dim", "32767", "--variant", "update-rows")
    (row,) = run_rows(tmp_path, "triton-build", *options)
    assert row["extra"]["spill_bytes"] > 0 and row["extra"]["load_bytes"] < 16


@pytest.mark.parametrize("step", ["forward", "sgd"])
def test_variants_share_the_pages_of_their_tables_and_each_starts_afresh(tmp_path, step):
    case = dataclasses.replace(SMALL_CASE, step=step)
    private = weights.filled(case)
    (tmp_path / "memory").touch()
    shared.use(tmp_path / "memory")
    try:
        first, second = weights.filled(case), weights.filled(case)
        first += 1
        assert torch.equal(second, private)
        shared.use(tmp_path / "memory")  # As the next variant does.
        assert torch.equal(weights.filled(case), private)
    finally:
        shared.use(tmp_path / "none")
    copies = (tmp_path / "memory").stat().st_size // private.nbytes
    assert copies == (1 if step == "forward" else 2)


def test_a_reference_that_runs_during_a_check_leaves_the_variants_tables_alone(tmp_path):
    case = dataclasses.replace(SMALL_CASE, step="sgd")
    (tmp_path / "memory").touch()
    try:
        shared.use(tmp_path / "memory")
        of_variant = weights.filled(case).add_(1)
        as_trained = of_variant.clone()
        shared.use(tmp_path / "memory")  # As a worker that learns the rounding does.
        jagged_embedding.scenario.make_reference(case)
    finally:
        shared.use(tmp_path / "none")
    assert torch.equal(of_variant, as_trained)


@pytest.mark.parametrize("pages", ["small", "huge", "own"])
def test_all_variants_ask_for_the_same_pages_unless_told(pages, monkeypatch):
    if not Path("/sys/kernel/mm/transparent_hugepage").exists():
        pytest.skip("needs a kernel with huge pages")
    asked = {}

    def note_pages(case, step, tables):
        for block in re.split(r"\n(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text()):
            start, end = (int(edge, 16) for edge in block.split()[0].split("-"))
            if start <= tables[-1].data_ptr() < end:
                asked[name] = " hg" in block.partition("VmFlags")[2]
        return Observed(step)

    monkeypatch.setattr(embedding_steps, "checked", note_pages)
    for name in ("fbgemm", "aten", "native"):
        getattr(embedding_steps, name)(dataclasses.replace(SMALL_CASE, pages=pages))
    assert asked == {"fbgemm": pages == "huge", "aten": pages == "huge", "native": pages != "small"}
    assert jagged_embedding.case.Case().pages == "small"


@pytest.mark.parametrize(
    "variant",
    [
        "native",
        pytest.param("torchrec", marks=pytest.mark.slow),
        pytest.param("torchrec-bounded", marks=pytest.mark.slow),
    ],
)
def test_a_file_in_batches_keeps_its_gauc(tmp_path, variant):
    rng = np.random.default_rng(0)
    users, labels, scores = rng.integers(30, size=120), rng.integers(2, size=120), rng.random(120)
    lines = [f"{u},{y},{s}" for u, y, s in zip(users, labels, scores, strict=True)]
    (tmp_path / "log.csv").write_text("\n".join(["user,label,score", *lines]))
    mixed = [users == user for user in set(users) if len(set(labels[users == user])) == 2]
    expected = np.mean([roc_auc_score(labels[own], scores[own]) for own in mixed])
    data = ("--data", tmp_path / "log.csv", "--batch", "1,7")
    rows = run_rows(tmp_path / "results", "gauc", *data, "--variant", variant, *QUICKLY)
    assert [row["extra"]["gauc"] for row in rows] == pytest.approx([expected] * 2, abs=1e-6)
