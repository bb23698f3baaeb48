import math

import pytest
from torch import nn

from pt2bench import InputError
from pt2bench.models import user_model
from support import PLANTED, ROOT, bench, bench_here, by_variant, run_rows, statuses

MODELS = PLANTED / "models.py"
QUICKLY = ("compile-granularity", "--backend", "aot_eager")
DYNAMO_ONLY = ("compile-granularity", "--backend", "eager")
ALL_OK = dict.fromkeys(("eager", "per-linear", "per-block", "whole"), "ok")


def test_per_linear_falls_back_at_the_limit_unless_isolated(tmp_path):
    options = ("--gqa", "--seq-lens", "8:12", "--isolate-recompiles", "false,true")
    rows = run_rows(tmp_path, *QUICKLY, *options, "--variant", "per-linear", "--size", "small")
    shared, isolated = (by_variant(rows, isolate_recompiles=x)["per-linear"] for x in (False, True))
    assert shared["status"] == "fallback" and "3 of 15 Linears ran eagerly" in shared["reason"]
    assert (shared["graphs"], shared["extra"]["eager_modules"]) == (8, 3)
    assert (isolated["status"], isolated["extra"]["eager_modules"]) == ("ok", 0)


def test_inductor_is_cold_once_and_then_warm(tmp_path):
    options = ("--variant", "eager", "--variant", "per-linear", "--mode", "train")
    rows = by_variant(run_rows(tmp_path, "compile-granularity", *options))
    row = rows["per-linear"]
    assert row["status"] == "ok" and row["extra"]["cold_cache_hits"] == 0
    assert row["extra"]["warm_cache_hits"] == 2 * row["graphs"]
    saved = rows["eager"]["latency_s"] - row["latency_s"]
    steps = math.ceil(row["compile_cold_s"] / saved) if saved > 0 else "never"
    assert row["extra"]["payback_steps"] == steps


def test_a_checkpointed_block_trains_in_bfloat16_as_one_graph(tmp_path):
    options = ("--mode", "train", "--dtype", "bfloat16", "--checkpoint", "--fullgraph")
    (row,) = run_rows(tmp_path, *DYNAMO_ONLY, *options, "--variant", "per-block")
    assert row["status"] == "ok", row["reason"]
    assert (row["graphs"], row["graph_breaks"]) == (1, 0)


def test_fsdp_updates_compiled_blocks_on_two_ranks(tmp_path):
    options = ("--fsdp", "--optimizer", "sgd", "--variant", "per-block")
    (row,) = run_rows(tmp_path, *DYNAMO_ONLY, *options)
    assert row["status"] == "ok", row["reason"]
    assert row["params"]["world_size"] == 2
    assert (row["extra"]["compiled_modules"], row["extra"]["eager_modules"]) == (2, 0)


@pytest.mark.slow
def test_training_in_bfloat16_with_checkpointing(tmp_path):
    options = ("--mode", "train", "--dtype", "bfloat16", "--checkpoint", "--fullgraph")
    rows = run_rows(tmp_path, *QUICKLY, *options, "--variant", "per-block", "--variant", "whole")
    assert [row["status"] for row in rows] == ["ok", "ok"]


@pytest.mark.slow
def test_fsdp_gradients_are_right_on_two_ranks(tmp_path):
    rows = by_variant(run_rows(tmp_path, *QUICKLY, "--fsdp", "--mode", "train"), world_size=2)
    assert statuses(rows) == ALL_OK | {"whole": "fallback"}


def test_an_awkward_model_gets_no_false_wrong(tmp_path):
    rows = by_variant(
        run_rows(tmp_path, *QUICKLY, "--model", f"{MODELS}:awkward", "--mode", "train")
    )
    assert statuses(rows) == ALL_OK
    assert rows["per-block"]["extra"]["compiled_modules"] == 2
    assert rows["whole"]["break_reasons"][0].startswith("models.py:")
    assert rows["whole"]["params"]["model"] == "models.py:awkward"
    assert "No advice: aot_eager is for debugging" in bench("show", "--results", tmp_path).stdout


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(f"{MODELS}:llama", marks=pytest.mark.slow),
        f"{MODELS}:dlrm",
        pytest.param(f"{ROOT}/examples/encoder_model.py:build", marks=pytest.mark.slow),
    ],
    ids=lambda model: model.rpartition(":")[2],
)
def test_other_peoples_models_train(tmp_path, model):
    options = ("--model", model, "--mode", "train", "--variant", "whole")
    rows = by_variant(run_rows(tmp_path, *QUICKLY, *options))
    assert all(row["latency_s"] and row["graphs"] for row in rows.values()), rows


def test_a_failing_factory_ends_the_run_with_its_line(tmp_path):
    options = ("--model", f"{MODELS}:raises", "--variant", "eager", "--results", tmp_path)
    line = MODELS.read_text().splitlines().index('    raise KeyError("no checkpoint")') + 1
    assert f"models.py:{line}: KeyError" in bench_here("run", *options, status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        ("awkwrad", "did you mean 'awkward'"),
        ("returns_only_the_model", r"models.py:\d+: .* it returned a Linear"),
        ("returns_bare_tensors", "input 1 is a Tensor"),
    ],
)
def test_a_bad_factory_is_named(factory, message):
    with pytest.raises(InputError, match=message):
        user_model.load(f"{MODELS}:{factory}")


def test_blocks_are_the_outermost_repeats_or_the_named_class():
    model = nn.Transformer(8, 2, 2, 3, 16, batch_first=True)
    assert user_model.find_blocks(model) == [*model.encoder.layers, *model.decoder.layers]
    assert len(user_model.find_blocks(model, "MultiheadAttention")) == 8
    assert user_model.find_blocks(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))) == []
    with pytest.raises(InputError, match="did you mean 'LayerNorm'"):
        user_model.find_blocks(model, "LayerNrom")
