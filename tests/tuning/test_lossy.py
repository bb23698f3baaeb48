"""`--quality` and `--max-loss`, as a user runs them."""

import json
import runpy

import pytest
import torch

import pt2bench
from support import SMALL, bench_here, by_variant, run_rows, shared_workers, statuses
from tune_support import SERVABLE, built, plan_text, try_only

QUALITY = ("--quality", "cosine", "--max-loss", "0.5")


def tune(folder, factory, *options):
    files = ("--results", folder / "results", "--emit", folder / "plan.py")
    arguments = (*SMALL, "--backend", "eager", "--budget", "600", *files, "--format", "json")
    done = bench_here("tune", "--model", f"{SERVABLE}:{factory}", *arguments, *options)
    rows = by_variant(json.loads(done.stdout))
    (chosen,) = [name for name, row in rows.items() if row["extra"]["chosen"]]
    shown = bench_here("show", "--results", folder / "results").stdout
    return rows, chosen, " ".join(shown.split())


@pytest.fixture(autouse=True)
def only_int8(monkeypatch):
    try_only(monkeypatch, proposals=1)
    monkeypatch.setattr("pt2bench.jobs.tune.lossy.LossyPlans._precisions", lambda _: ["int8"])


def test_the_layer_to_blame_stays_exact_and_the_plan_holds_on_new_inputs(tmp_path, monkeypatch):
    try_only(monkeypatch, proposals=2)
    rows, chosen, shown = tune(tmp_path, "one_fragile_layer", *QUALITY, "--processes", "4")
    assert statuses(rows) == {"eager": "ok", "eager+int8": "lossy", "eager+int8+exact-1": "lossy"}
    assert rows["eager+int8"]["extra"]["quality"]["loss_low"] > 0.5
    assert chosen == "eager+int8+exact-1" and rows[chosen]["extra"]["kept_exact"] == [
        "layers.1.linear"
    ]
    quality = rows[chosen]["extra"]["quality"]
    assert quality["on_fresh_inputs"] and quality["loss_high"] <= 0.5
    assert "examples that the search never saw" in shown

    model, _ = built("one_fragile_layer")
    new = {"input_ids": torch.randint(100, (64, 9)), "attention_mask": torch.ones(64, 9).long()}
    with torch.no_grad():
        want = model(**new)["embedding"]
        got = runpy.run_path(tmp_path / "plan.py")["compile_model"](model)(**new)["embedding"]
    assert 0 < 1 - torch.cosine_similarity(got, want).mean() < 0.005

    bench_here("report", "--results", tmp_path / "results", "-o", tmp_path / "report.html")
    assert "Speed against quality" in (tmp_path / "report.html").read_text()

    # The file says how it is judged, so it needs no flag.
    options = ("--model", f"{SERVABLE}:one_fragile_layer", "--plan", tmp_path / "plan.py")
    (again,) = run_rows(tmp_path / "again", *options, "--variant", "plan", "--backend", "eager")
    assert again["status"] == "lossy" and again["extra"]["quality"]["max_loss"] == 0.5


@pytest.mark.parametrize("factory", ["few_sentences", "one_batch_again_and_again"])
def test_too_few_inputs_choose_no_lossy_plan(tmp_path, factory):
    rows, chosen, shown = tune(tmp_path, factory, *QUALITY)
    assert chosen == "eager" and rows["eager+int8"]["speedup"] > 1
    assert "distinct inputs" in rows["eager+int8"]["reason"] and "No lossy plan was chosen" in shown


def test_without_a_limit_it_only_says_what_might_be_gained(tmp_path):
    rows, chosen, shown = tune(tmp_path, "encoder", "--quality", f"{SERVABLE}:similarity")
    assert chosen == "eager" and rows["eager+int8"]["status"] == "lossy"
    assert "--max-loss might gain more: eager+int8" in shown


def test_without_quality_no_lossy_plan_runs_even_if_it_is_named(tmp_path, monkeypatch):
    try_only(monkeypatch, proposals=0)
    rows, _, shown = tune(tmp_path, "encoder", "--variant", "eager+int8")
    assert list(rows) == ["eager"] and "With --quality and --max-loss" in shown
    assert "needs --quality" in rows["eager"]["extra"]["not_tried"]["eager+int8"]


def test_a_plan_that_fails_on_the_fresh_inputs_is_not_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr("pt2bench.jobs.tune.lossy.LossyPlans.objection_to", lambda *_: None)
    rows, chosen, _ = tune(tmp_path, "one_fragile_layer", *QUALITY)
    assert chosen == "eager" and rows["eager+int8"]["reason"].startswith(
        "on fresh inputs, it loses"
    )


def test_python_takes_a_live_model_and_measure(tmp_path):
    model, inputs = built("encoder")
    model = torch.nn.Sequential(model.words, model.layers[0].linear, torch.nn.Flatten(1))
    calls = [(one["input_ids"],) for one in inputs]
    options = {"preset": "smoke", "processes": 2, "backend": "eager", "results": tmp_path}
    with shared_workers():
        frame = pt2bench.tune(
            model, calls, quality=lambda a, b: torch.cosine_similarity(a, b), budget=600, **options
        )
    assert list(frame.status) == ["ok", "lossy"] and 0 < frame.extra[1]["quality"]["loss"] < 0.5


@pytest.mark.parametrize(
    ("change", "options", "status"),
    [
        ("weight.mul_(1.01)", (), "wrong"),
        ("weight.mul_(1.01)", QUALITY, "lossy"),
        ("weight.neg_()", QUALITY, "wrong"),
        ("weight.fill_(float('nan'))", QUALITY[:2], "wrong"),
        ("weight", QUALITY, "ok"),
    ],
)
def test_bench_run_judges_a_plan_of_the_users_own(tmp_path, change, options, status):
    (plan := tmp_path / "plan.py").write_text(
        "import copy\n"
        "def compile_model(model):\n"
        "    model.layers[0].linear = copy.deepcopy(model.layers[0].linear).requires_grad_(False)\n"
        f"    model.layers[0].linear.{change}\n"
        "    return model\n"
    )
    given = ("--model", f"{SERVABLE}:encoder", "--plan", plan, "--timed-inputs", "2", *options)
    given += ("--variant", "plan", "--backend", "eager")
    (row,) = run_rows(tmp_path, *given, status=int(status == "wrong"))
    assert row["status"] == status and (row["latency_s"] is None) == (status == "wrong")


@pytest.mark.parametrize(
    ("name", "factory"),
    [("eager+bfloat16", "convnet"), ("eager+int8", "convnet"), ("whole+int8", "convnet")],
)
def test_each_of_torchs_own_precisions_is_near_but_not_equal(name, factory):
    torch._dynamo.reset()
    model, ((x,), *_) = built(factory)
    defined = {}
    exec(plan_text(name, factory, backend="aot_eager"), defined)
    with torch.no_grad():
        want = model(x)
        got = defined["compile_model"](model)(x)
    assert got.dtype == torch.float32 and 1e-5 < (got - want).norm() / want.norm() < 0.05


def test_lowering_gpt2s_head_leaves_its_tied_embedding_exact():
    model, (prompt, _) = built("prompts")
    embedding = model.transformer.wte.weight.clone()
    defined = {}
    exec(plan_text("eager+int8", "prompts", mode="generate"), defined)
    with torch.no_grad():
        want = model(prompt["input_ids"]).logits
        got = defined["compile_model"](model)(prompt["input_ids"]).logits
    assert torch.equal(model.transformer.wte.weight, embedding)
    assert 1e-5 < (got - want).norm() / want.norm() < 0.1
