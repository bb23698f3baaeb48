import pytest

from support import by_variant, run_rows, statuses

pytest.importorskip("torchrec")


def test_unbacked_lengths_spare_the_recompile(tmp_path):
    variants = ("--variant", "fullgraph", "--variant", "fullgraph-unbacked")
    rows = by_variant(run_rows(tmp_path, "kjt-compile", "--backend", "eager", *variants))
    assert statuses(rows) == {"fullgraph": "ok", "fullgraph-unbacked": "ok"}
    assert rows["fullgraph"]["recompiles"] == 1
    assert rows["fullgraph-unbacked"]["recompiles"] == 0


def test_patched_sharded_tables_compile_as_one_graph_on_two_ranks(tmp_path):
    options = ("--sharded", "--backend", "eager", "--variant", "fullgraph-patched")
    (row,) = run_rows(tmp_path, "kjt-compile", *options)
    assert row["status"] == "ok", row["reason"]
    assert row["params"]["world_size"] == 2
    assert (row["graphs"], row["recompiles"], row["graph_breaks"]) == (1, 0, 0)


@pytest.mark.slow
def test_unbacked_lengths_spare_the_recompile_on_inductor(tmp_path):
    variants = ("--variant", "fullgraph-unbacked", "--backend", "inductor")
    (row,) = run_rows(tmp_path, "kjt-compile", *variants)
    assert (row["status"], row["graphs"], row["recompiles"]) == ("ok", 1, 0)


@pytest.mark.slow
def test_the_dynamo_flag_changes_nothing(tmp_path):
    variants = ("--variant", "fullgraph", "--variant", "fullgraph-flag")
    assert [row["recompiles"] for row in run_rows(tmp_path, "kjt-compile", *variants)] == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("variable_batch", [False, True])
def test_sharded_fullgraph_needs_the_patch(tmp_path, variable_batch):
    variants = ("--variant", "fullgraph-unbacked", "--variant", "fullgraph-patched")
    rows = run_rows(
        tmp_path, "kjt-compile", "--sharded", "--variable-batch", variable_batch, *variants
    )
    own = by_variant(rows, variable_batch=variable_batch, world_size=2)
    assert statuses(own) == {"fullgraph-unbacked": "error", "fullgraph-patched": "ok"}
    assert own["fullgraph-patched"]["recompiles"] <= variable_batch


def test_the_three_paths_agree_except_on_an_empty_batch(tmp_path):
    rows = run_rows(tmp_path, "compile-path", "--backend", "aot_eager")
    assert set(statuses(by_variant(rows, batch=8)).values()) == {"ok"}
    empty = by_variant(rows, batch=0)
    assert empty["eager"]["status"] == "ok"
    assert (
        empty["eager-compile-path"]["status"] == empty["eager-compile-path"]["expected"] == "error"
    )


def test_the_modules_left_out_of_the_pipeline(tmp_path):
    rows = by_variant(run_rows(tmp_path, "pipeline"))
    assert set(statuses(rows).values()) == {"ok"}
    without, with_postproc = (
        rows[name]["extra"] for name in ("sparse-dist", "sparse-dist-postproc")
    )
    assert without["not_pipelined"] == ["module", "function"]
    assert with_postproc["not_pipelined"] == ["function"]
    assert "pipeline_postproc is off" in without["not_pipelined_reasons"]["module"]


def test_every_collection_takes_the_same_dlrm_step(tmp_path):
    rows = by_variant(run_rows(tmp_path, "dlrm-step", "--optimizer", "adagrad"))
    assert statuses(rows) == dict.fromkeys(
        ("torchrec", "torchrec-fused", "ours", "ours-optim", "ours-fused"), "ok"
    )
