"""`--mode generate`."""

import pytest
import torch

from pt2bench.errors import InputError
from pt2bench.measure.splits import Splits, at_latency
from pt2bench.models import user_model
from pt2bench.scenarios.compile_granularity import steps
from pt2bench.scenarios.compile_granularity.case import Case, prepare
from support import PLANTED, SMALL, bench_here, by_variant, mismatch, run_rows, statuses

GENERATORS = PLANTED / "generators.py"


def case_of(factory, **fields):
    fields = {"mode": "generate", "new_tokens": 3, "backend": "eager", **fields}
    return prepare(Case(model=f"{GENERATORS}:{factory}", **fields))


def seeded(build, case):
    torch.manual_seed(0)
    return build(case)


def answer_of(build, case, batch):
    step = seeded(build, case)
    return step.answer(step(batch))


def run_generate(results, factory, *variants):
    flags = ["--model", f"{GENERATORS}:{factory}", "--mode", "generate", "--new-tokens", "3"]
    for variant in variants:
        flags += ["--variant", variant]
    return by_variant(run_rows(results, *flags, "--backend", "eager"))


def test_a_near_tie_is_right_and_each_row_has_both_figures(tmp_path):
    rows = run_generate(tmp_path, "near_tie", "eager", "per-linear")
    assert statuses(rows) == {"eager": "ok", "per-linear": "ok"}
    for row in rows.values():
        assert row["extra"]["tokens_per_s"] == pytest.approx(2 * 3 / row["latency_s"], rel=1e-3)
        assert 0 < row["extra"]["first_token_s"] < row["latency_s"]
    table = bench_here("show", "--results", tmp_path).stdout
    assert "tokens/s" in table and "1st token" in table


def test_wrong_logits_are_found_though_they_give_the_same_tokens(monkeypatch):
    case = case_of("same_tokens_from_wrong_logits")
    batch = next(seeded(steps.stream, case))
    assert (batch["continuation"] == 2).all()  # The likelier end of the sequence is ruled out.
    want = answer_of(steps.reference, case, batch)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    got = answer_of(steps.eager, case, batch)
    assert torch.equal(got["output"].topk(2).indices, want["output"].topk(2).indices)
    assert "is off by up to 0.5" in mismatch(got, want)


def test_sampling_follows_one_continuation_whatever_the_seed():
    case = case_of("sampling", new_tokens=None)
    batch = next(seeded(steps.stream, case))
    assert batch["continuation"].shape == (4, 4)
    step = seeded(steps.eager, case)
    first, second = step.answer(step(batch)), step.answer(step(batch))
    assert torch.equal(first["output"], second["output"])


def test_transformers_does_not_compile_by_itself(monkeypatch):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda call, **_: compiled.append(call) or call)
    model, inputs = user_model.load(f"{GENERATORS}:compiles_itself")
    model.generate(**inputs[0], max_new_tokens=2)
    assert len(compiled) == 1

    case = case_of("compiles_itself")
    answer_of(steps.eager, case, next(seeded(steps.stream, case)))
    assert len(compiled) == 1


def test_whole_compiles_the_encoder_that_generate_calls(monkeypatch):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda call, **_: compiled.append(call) or call)
    case = case_of("t5")
    answer = answer_of(steps.whole, case, next(seeded(steps.stream, case)))
    assert answer["output"].shape == (2, 3, 50)
    owners = [type(call.__self__).__name__ for call in compiled]
    assert owners == ["T5ForConditionalGeneration", "T5Stack"]


@pytest.mark.slow
@pytest.mark.parametrize("factory", ["compiles_itself", "t5"])
def test_a_whole_model_generates_without_a_fallback(tmp_path, factory):
    row = run_generate(tmp_path, factory, "whole")["whole"]
    assert row["status"] == "ok", row["reason"]


@pytest.mark.parametrize(
    ("factory", "fields", "cause"),
    [
        ("headless", {}, "gives a GPT2Model"),
        ("beams", {}, "num_beams=1"),
        ("timed_out", {}, "cannot take max_time"),
        ("gpt2", {"new_tokens": 40}, "cannot generate 40 new tokens"),
        ("gpt2", {"optimizer": "sgd"}, "--optimizer trains"),
        ("gpt2", {"fsdp": True}, "--fsdp"),
        ("gpt2", {"mode": "infer"}, "--new-tokens has no effect"),
    ],
)
def test_what_cannot_generate_is_refused_with_its_cause(factory, fields, cause):
    with pytest.raises(InputError, match=cause):
        steps.stream(case_of(factory, **fields))


def test_the_llama_is_refused(tmp_path):
    done = bench_here("run", "--mode", "generate", *SMALL, "--results", tmp_path, status=2)
    assert "needs --model" in done.stderr


def test_a_split_is_its_median_share_of_the_rows_latency():
    splits = Splits()
    for round_number, step, first in ((0, 1, 0.1), (0, 3, 0.9), (1, 8, 1.6), (2, 2, 1.8)):
        splits.add(round_number, step, {"first_s": first})
    extra = splits.figures() | {"per_step": {"tokens": 6}}
    assert at_latency(extra, latency=2) == {"first_s": 0.5, "tokens_per_s": 3}
