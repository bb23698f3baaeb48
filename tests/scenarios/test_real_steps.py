"""Optimizers, autocast and decoding, on other people's models, and models that once misled."""

import pytest

from support import PLANTED, ROOT, SMALL, bench_here, by_variant, run_rows, statuses

MODELS = PLANTED / "models.py"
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


@pytest.mark.parametrize(
    "flags",
    [
        "--mode decode",
        "--optimizer adamw --autocast bfloat16",
        pytest.param("--optimizer sgd --fsdp", marks=pytest.mark.slow),
    ],
)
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


@pytest.mark.parametrize(
    ("model", "flags", "right", "cause"),
    [
        ("masked_logit", "", {"whole": "wrong"}, "is off"),
        ("all_nan", "", {"eager": "error"}, "no number"),
        ("wrong_buffer", "--mode train", {"whole": "wrong"}, "average"),
        ("already_compiled", "", {"eager": "ok", "whole": "wrong"}, "is off"),
        ("bypassed_blocks", "", {"per-block": "fallback"}, "3 of 4 Blocks"),
        ("dispatch_by_type", "", {"per-block": "ok"}, ""),
        ("frozen_batch_norm", "--mode train", {"eager": "ok", "whole": "ok"}, ""),
        ("gradient_as_output", "--grad", {"eager": "ok"}, ""),
        pytest.param(
            "autocast_inside", "--backend inductor", {"whole": "ok"}, "", marks=pytest.mark.slow
        ),
        ("growing_cache", "", {"eager": "ok", "whole": "ok"}, ""),
    ],
)
def test_models_with_a_known_result(tmp_path, known_answers, model, flags, right, cause):
    options = ("--model", f"{known_answers}/models.py:{model}", *flags.split(), *only(*right))
    fails = bool({"wrong", "error"} & set(right.values()))
    rows = by_variant(run_rows(tmp_path, *QUICKLY, *options, status=int(fails)))
    assert statuses(rows) == right and cause in (rows[list(right)[-1]]["reason"] or "")
    assert "eager" not in rows or not rows["eager"]["graphs"]
    assert not any(row["recompiles"] for row in rows.values() if model == "growing_cache")


def test_the_refusal_of_gradients_in_inference_names_the_flag(tmp_path, known_answers):
    model = f"{known_answers}/models.py:gradient_as_output"
    done = bench_here("run", "--model", model, *SMALL, "--results", tmp_path, status=2)
    assert "add --grad" in done.stderr
