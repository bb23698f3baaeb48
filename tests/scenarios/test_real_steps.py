"""Optimizers, autocast and decoding, on other people's models, and models that once misled."""

import pytest

from support import PLANTED, ROOT, SMALL, bench_here, by_variant, run_rows, statuses

MODELS = PLANTED / "models.py"
MISLEADING = PLANTED / "misleading_models.py"
GPT2 = ROOT / "examples" / "gpt2_steps.py"
QUICKLY = ("compile-granularity", "--backend", "aot_eager")


def only(*variants):
    return [word for variant in variants for word in ("--variant", variant)]


@pytest.mark.parametrize(
    ("model", "flags", "blocks"),
    [
        (f"{MODELS}:gpt2", "--optimizer adamw --autocast bfloat16", {"GPT2Block": 2}),
        (f"{GPT2}:decoding", "", {"GPT2Block": 2}),
        (f"{GPT2}:decoding_with_a_static_cache", "", {"GPT2Block": 2}),
        pytest.param(f"{MODELS}:t5", "", {"T5Block": 4}, marks=pytest.mark.slow),
        pytest.param(
            f"{MODELS}:bert",
            "--optimizer sgd --autocast float16",
            {"BertLayer": 2},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            f"{MODELS}:resnet", "--optimizer adamw", {"ResNetBasicLayer": 5}, marks=pytest.mark.slow
        ),
    ],
    ids=["gpt2", "dynamic cache", "static cache", "t5", "bert", "resnet"],
)
def test_transformers_models_are_timed_unchanged(tmp_path, model, flags, blocks):
    (row,) = run_rows(tmp_path, *QUICKLY, "--model", model, *flags.split(), *only("per-block"))
    assert (row["status"], row["extra"]["blocks"]) == ("ok", blocks), row["reason"]
    assert row["extra"].get("loss") == ("the model's own" if flags else None)


@pytest.mark.parametrize("flags", ["--mode decode", "--optimizer adamw --autocast bfloat16"])
def test_the_llamas_real_steps(tmp_path, flags):
    (row,) = run_rows(tmp_path, *QUICKLY, *flags.split(), *only("per-block"))
    assert row["status"] == "ok", row["reason"]


def test_updated_weights_are_checked(tmp_path):
    options = ("--model", f"{MODELS}:drifts_when_compiled", "--optimizer", "sgd", *only("whole"))
    (row,) = run_rows(tmp_path, *QUICKLY, *options, status=1)
    assert row["status"] == "wrong" and "update.bias" in row["reason"]


def test_a_linear_that_is_wrapped_but_bypassed_is_a_fallback(tmp_path):
    options = ("--model", f"{MODELS}:stock_encoder", "--mode", "train", *only("per-linear"))
    (row,) = run_rows(tmp_path, *QUICKLY, *options)
    assert row["status"] == "fallback" and "without being called" in row["reason"]
    assert (row["extra"]["eager_modules"], row["extra"]["compiled_modules"]) == (2, 6)


def test_the_limit_that_was_hit_is_the_one_named(tmp_path):
    options = ("--model", f"{MODELS}:many_linears", "--isolate-recompiles", *only("per-linear"))
    (row,) = run_rows(tmp_path, "compile-granularity", "--backend", "eager", *options)
    assert row["status"] == "fallback" and "accumulated recompile limit of 12" in row["reason"]


def run_misleading(results, factory, *options, status=0):
    model = f"{MISLEADING}:{factory}"
    return by_variant(run_rows(results, *QUICKLY, "--model", model, *options, status=status))


@pytest.mark.parametrize(
    ("factory", "flags", "variant", "status", "cause"),
    [
        ("huge_mask", "", "whole", "wrong", "is off"),
        ("only_nans", "", "eager", "error", "no number"),
        ("wrong_buffer", "--mode train", "whole", "wrong", "recent_peak"),
    ],
)
def test_a_bad_answer_that_is_easy_to_miss(tmp_path, factory, flags, variant, status, cause):
    row = run_misleading(tmp_path, factory, *flags.split(), *only(variant), status=1)[variant]
    assert row["status"] == status
    assert cause in row["reason"]


def test_a_model_that_its_factory_compiled_runs_eagerly_as_the_baseline(tmp_path):
    rows = run_misleading(tmp_path, "compiled_by_its_factory", *only("eager", "whole"), status=1)
    assert statuses(rows) == {"eager": "ok", "whole": "wrong"}
    assert rows["eager"]["graphs"] == 0
    assert "is off" in rows["whole"]["reason"]


def test_blocks_whose_forward_is_never_called_are_a_fallback(tmp_path):
    row = run_misleading(tmp_path, "bypassed_blocks", *only("per-block"))["per-block"]
    assert row["status"] == "fallback"
    assert "2 of 3 Gates" in row["reason"]


@pytest.mark.parametrize(
    ("factory", "flags", "variants"),
    [
        ("dispatch_by_class", "", ["per-block"]),
        ("frozen_batch_norm", "--mode train", ["eager", "whole"]),
        ("gradient_as_output", "--grad", ["eager"]),
        ("growing_input", "", ["eager", "whole"]),
        pytest.param("autocast_inside", "--backend inductor", ["whole"], marks=pytest.mark.slow),
    ],
)
def test_a_right_model_that_is_easy_to_refuse(tmp_path, factory, flags, variants):
    rows = run_misleading(tmp_path, factory, *flags.split(), *only(*variants))
    assert statuses(rows) == dict.fromkeys(variants, "ok")
    assert not any(row["recompiles"] for row in rows.values())
    if "eager" in rows:
        assert rows["eager"]["graphs"] == 0


def test_the_refusal_of_gradients_in_inference_names_the_flag(tmp_path):
    model = f"{MISLEADING}:gradient_as_output"
    done = bench_here("run", "--model", model, *SMALL, "--results", tmp_path, status=2)
    assert "add --grad" in done.stderr
