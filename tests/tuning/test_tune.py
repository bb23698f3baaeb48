"""`bench tune` and `bench run --plan`, as a user runs them."""

import hashlib
import json
import runpy
import shutil
import signal
import time

import pytest
import torch

import pt2bench
from planted import tunable
from pt2bench.jobs.tune.search import Search
from pt2bench.jobs.tune.surveying import NO_OUTLINE
from pt2bench.models.compile_plan import Plan, Regions
from pt2bench.models.plan_source import source_of
from support import PLANTED, SMALL, bench_here, by_variant, run_rows, shared_workers, statuses
from tune_support import try_only

MODELS = PLANTED / "tunable.py"
HASTY = (*SMALL, "--backend", "eager", "--budget", "600")


@pytest.fixture(autouse=True)
def few_plans(monkeypatch):
    try_only(monkeypatch, proposals=1)


def tune(folder, factory, *options, status=0):
    files = ("--results", folder / "results", "--emit", folder / "plan.py")
    arguments = ("--model", f"{MODELS}:{factory}", *HASTY, *files, "--format", "json", *options)
    done = bench_here("tune", *arguments, status=status)
    rows = by_variant(json.loads(done.stdout))
    return rows, [name for name, row in rows.items() if row["extra"]["chosen"]], done.stderr


def test_a_wrong_module_is_found_and_left_eager_in_the_file_that_was_confirmed(
    tmp_path, monkeypatch
):
    try_only(monkeypatch, proposals=2)
    rows, chosen, printed = tune(tmp_path, "one_wrong_gate")
    assert statuses(rows) == {"eager": "ok", "whole": "wrong", "whole+skip-1": "ok"}
    assert chosen == ["whole+skip-1"] and rows["whole"]["latency_s"] is None
    assert rows["whole"]["reason"].endswith("that shows it is blocks.1.gate (Gate)")
    plan, extra = tmp_path / "plan.py", rows["whole+skip-1"]["extra"]
    assert (
        extra["confirmed"] and hashlib.sha256(plan.read_bytes()).hexdigest() == extra["plan_sha256"]
    )
    assert plan.read_text() in printed

    model, ((x,), _) = tunable.one_wrong_gate()
    expected = model(x)
    torch.testing.assert_close(runpy.run_path(plan)["compile_model"](model)(x), expected)

    results = ("--results", tmp_path / "results")
    shown = bench_here("show", *results).stdout
    assert "Use whole+skip-1: it is" in shown and plan.read_text() in shown
    bench_here("report", *results, "-o", tmp_path / "report.html")
    assert "whole+skip-1 (chosen)" in (tmp_path / "report.html").read_text()

    options = ("--model", f"{MODELS}:one_wrong_gate", "--backend", "eager", "--plan", plan)
    (again,) = run_rows(tmp_path, *options, "--variant", "plan", "--processes", "3")
    assert (again["status"], again["extra"]["compiled_modules"]) == ("ok", 3)
    assert again["params"]["plan_sha256"] == extra["plan_sha256"]


@pytest.mark.parametrize(
    ("factory", "suggested", "count"),
    [
        ("one_broken_gate", "unbroken", "graph_breaks"),
        ("changing_shapes", "whole+varying", "recompiles"),
    ],
)
def test_what_plain_compile_shows_leads_to_a_plan_without_it(
    tmp_path, monkeypatch, factory, suggested, count
):
    try_only(monkeypatch, proposals=2)
    rows, _, _ = tune(tmp_path, factory)
    assert list(rows) == ["eager", "whole", suggested]
    assert rows["whole"][count] > 0 == rows[suggested][count]


def test_ctrl_c_gives_the_best_plan_so_far(tmp_path, monkeypatch):
    # Not the signal itself, which a job in the background ignores.
    monkeypatch.setattr(
        Search, "_compare_finalists", lambda _: signal.default_int_handler(signal.SIGINT, None)
    )
    rows, chosen, printed = tune(tmp_path, "sound", "--max-memory", "1B", status=130)
    assert len(chosen) == 1 and not rows[chosen[0]]["extra"]["confirmed"]
    assert "best so far" in " ".join(printed.split())
    assert (tmp_path / "plan.py").read_text() == rows[chosen[0]]["extra"]["plan_source"]
    assert "No plan fits in 1 B" in bench_here("show", "--results", tmp_path / "results").stdout


def test_one_step_is_not_worth_compiling_for_and_the_eager_plan_is_no_fallback(
    tmp_path, monkeypatch
):
    try_only(monkeypatch, proposals=2)
    options = {"preset": "smoke", "processes": 2, "threads": 1, "backend": "eager"}
    options |= {"results": tmp_path, "emit": tmp_path / "plan.py", "optimizer": "sgd"}
    with shared_workers():
        frame = pt2bench.tune(f"{MODELS}:sound", budget=600, steps=1, **options)
    eager, fused, whole = frame.itertuples()
    assert (eager.extra["chosen"] or fused.extra["chosen"]) and whole.speedup > 1
    assert whole.extra["total_s"] == pytest.approx(whole.compile_cold_s + whole.latency_s)
    assert "short" not in whole.extra["best_for"] and "long" in whole.extra["best_for"]
    plan = ("--plan", tmp_path / "plan.py", "--variant", "plan", "--backend", "eager")
    (again,) = run_rows(tmp_path, "--model", f"{MODELS}:sound", *plan)
    assert (again["status"], again["graphs"]) == ("ok", 0)


def test_no_plan_is_given_for_a_model_that_eager_cannot_repeat(tmp_path):
    rows, chosen, printed = tune(tmp_path, "random_anyway", status=1)
    assert statuses(rows) == {"eager": "error"} and not chosen
    assert "the reference disagrees with itself" in rows["eager"]["reason"]
    assert "No plan can be chosen" in printed and not (tmp_path / "plan.py").exists()


def test_a_plan_that_names_no_module_of_this_model_is_a_fallback(tmp_path):
    (plan := tmp_path / "plan.py").write_text(
        "def compile_model(model):\n"
        "    for module in model.modules():\n"
        "        if type(module).__name__ == 'Absent':\n"
        "            module.compile()\n"
        "    return model\n"
    )
    options = ("--model", f"{MODELS}:sound", "--backend", "eager", "--variant", "plan")
    (row,) = run_rows(tmp_path, *options, "--plan", plan)
    assert (row["status"], row["reason"]) == ("fallback", "no graph was compiled")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def compile_model(:", "is not Python: SyntaxError"),
        ("def compile(model): ...", "must define compile_model(model)"),
        ("def compile_model(model): ...", "compile_model must return the model"),
    ],
)
def test_a_bad_plan_is_named(tmp_path, text, message):
    (plan := tmp_path / "plan.py").write_text(text)
    options = ("--model", f"{MODELS}:sound", "--backend", "eager", "--variant", "plan", *SMALL)
    assert (
        message
        in bench_here("run", *options, "--plan", plan, "--results", tmp_path, status=2).stderr
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--steps", "0"), "--steps must be"),
        (("--budget", "inf"), "--budget must be"),
        (("--mode", "infer,train"), "one case, and these flags make 2"),
        (("--fsdp",), "one rank"),
        (("--variant", "per-blok"), "did you mean 'per-block'"),
        (("--emit", MODELS), "overwrite the model's own file"),
        (("--emit", PLANTED), "a .py file"),
        (("--plan", MODELS), "bench run --plan"),
        (("--variant", "openvino+float16"), "addition to openvino"),
        (("--max-loss", "0.5"), "--max-loss needs --quality"),
        (("--quality", "cosin"), "did you mean 'cosine'"),
        (("--quality", "kl", "--max-loss", "0"), "above 0 and below 100"),
        (("--quality", "kl", "--optimizer", "sgd"), "--quality is for inference"),
        (("--quality", "kl,top1"), "takes one --quality"),
        (("--batch-range", "8:1"), "as in 1:32"),
        (("--length-range", "0:8"), "as in 1:32"),
        (("--grad", "gauc"), "--grad takes true or false, not 'gauc'"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(tmp_path, options, message):
    arguments = ("--model", f"{MODELS}:sound", "--results", tmp_path / "results", *options)
    assert message in bench_here("tune", *arguments, status=2).stderr
    assert not (tmp_path / "results").exists()


def test_emit_overwrites_only_a_plan_that_is_as_it_was_written(tmp_path):
    plan = source_of(Plan(Regions.NONE), NO_OUTLINE)
    arguments = (
        "--model",
        f"{MODELS}:sound",
        "--results",
        tmp_path,
        "--emit",
        tmp_path / "plan.py",
    )
    for text in ("train()\n", plan + "train()\n"):
        (tmp_path / "plan.py").write_text(text)
        assert "is not a plan as" in bench_here("tune", *arguments, status=2).stderr
        assert (tmp_path / "plan.py").read_text() == text
    (tmp_path / "plan.py").write_text(plan)
    rows, chosen, printed = tune(tmp_path, "sound")
    assert (tmp_path / "plan.py").read_text() == rows[chosen[0]]["extra"]["plan_source"]
    assert "No other plan was timed" in " ".join(printed.split())


def test_the_plans_so_far_are_on_disk_while_the_search_goes_on(tmp_path, monkeypatch):
    def copy_as_a_kill_would_leave_it(search):
        shutil.copytree(tmp_path / "results", tmp_path / "killed")

    monkeypatch.setattr(Search, "_compare_finalists", copy_as_a_kill_would_leave_it)
    rows, _, _ = tune(tmp_path, "sound")
    shown = " ".join(bench_here("show", "--results", tmp_path / "killed").stdout.split())
    assert "best so far" in shown and "def compile_model" in shown
    assert len(pt2bench.load_results(tmp_path / "killed")) == 2
    assert len(pt2bench.load_results(tmp_path / "results")) == len(rows) == 2


def test_a_budget_that_is_too_short_for_any_plan_still_gives_eager(tmp_path):
    rows, chosen, printed = tune(tmp_path, "sound", "--budget", "0.1")
    assert list(rows) == chosen == ["eager"]
    assert "No other plan was timed" in " ".join(printed.split())


def test_a_compile_that_would_never_end_is_cut_off_at_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(Search, "_end_of_exploring", lambda _: time.monotonic() + 3)
    rows, chosen, _ = tune(tmp_path, "never_compiles")
    assert statuses(rows) == {"eager": "ok", "whole": "timeout"} and chosen == ["eager"]
    assert "see --budget" in rows["whole"]["reason"]


def test_a_fused_optimizer_is_tried_first_and_updates_as_the_usual_one(tmp_path):
    rows, _, _ = tune(tmp_path, "sound", "--optimizer", "adamw")
    assert statuses(rows) == {"eager": "ok", "eager+fused": "ok"}
    defined = {}
    exec(rows["eager+fused"]["extra"]["plan_source"], defined)
    model, ((x,), _) = tunable.sound()
    optimizer = defined["compile_optimizer"](torch.optim.AdamW(model.parameters()))
    model(x).sum().backward()
    with torch.profiler.profile() as profile:
        optimizer.step()
    assert "aten::_fused_adamw_" in {event.name for event in profile.events()}


def test_a_static_cache_is_tried_for_generation(tmp_path):
    model = ("--model", f"{PLANTED}/servable.py:prompts", "--mode", "generate")
    done = bench_here("tune", *model, *HASTY, "--results", tmp_path, "--format", "json")
    rows = by_variant(json.loads(done.stdout))
    assert statuses(rows) == {"eager": "ok", "eager+static-cache": "ok"}
