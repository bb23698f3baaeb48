"""Exported plans, ranges of sizes, and `warm_up`."""

import ast
import copy
import json
import os
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from pt2bench import InputError
from pt2bench.environment import torch_private
from pt2bench.models.compile_plan import Plan, Regions
from pt2bench.models.plan_source import source_of
from support import SMALL, bench_here, by_variant, run_rows, statuses
from tune_support import SERVABLE, built, facts_of, plan_text, try_only

RANGES = {"batch_range": (1, 9), "length_range": (1, 20)}
FLAGS = ("--batch-range", "1:9", "--length-range", "1:20")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def sentences(batch, length):
    return torch.randint(100, (batch, length)), torch.ones(batch, length).long()


def loaded(folder, text):
    (folder / "plan.py").write_text(text)
    return runpy.run_path(str(folder / "plan.py"))


def tune(folder, factory, *options, status=0):
    files = ("--results", folder / "results", "--emit", folder / "plan.py")
    arguments = (*SMALL, "--backend", "eager", "--budget", "600", *files, "--format", "json")
    done = bench_here(
        "tune", "--model", f"{SERVABLE}:{factory}", *arguments, *options, status=status
    )
    return by_variant(json.loads(done.stdout)) if status == 0 else done.stderr


def test_the_batch_and_the_length_are_found_and_checked_at_their_ends_and_between():
    calls = facts_of("encoder", **RANGES).outline.calls
    assert calls.tensors["attention_mask"].shape == ["batch", "length"]
    shapes = [tuple(sizes.values()) for sizes in calls.to_check()]
    assert set(shapes[:4]) == {(1, 1), (1, 20), (9, 1), (9, 20)} and len(shapes) == 6
    seen = [*calls.timed, *calls.to_warm_up()]
    assert not any(sizes in seen for sizes in calls.to_check()[4:])
    assert facts_of("encoder").outline.calls.ranges == {"length": (6, 10)}


@pytest.mark.parametrize(
    ("factory", "fields", "message"),
    [
        ("encoder", {"length_range": (1, 8)}, "an input has a length of 9, outside"),
        ("convnet", {"length_range": (1, 8)}, "needs inputs that differ in their length"),
    ],
)
def test_a_range_that_does_not_fit_the_inputs_is_refused(factory, fields, message):
    with pytest.raises(InputError, match=message):
        facts_of(factory, **fields)


def test_a_range_that_the_model_cannot_take_is_refused_before_any_plan(tmp_path):
    message = tune(tmp_path, "at_most_twelve", *FLAGS, status=2)
    assert "cannot be run on all of batch 1 to 9 and length 1 to 20" in " ".join(message.split())
    assert "trying whole" not in message


@pytest.mark.parametrize("name", ["whole", "per-block", "whole+freezing"])
def test_after_warm_up_no_call_compiles(tmp_path, name):
    torch._dynamo.reset()
    torch_private.start_counting_compiles()
    model, _ = built("encoder")
    eager = copy.deepcopy(model)
    for layer in model.layers:  # Compiled code skips the dawdling, so this shows which ran.
        layer.linear.register_forward_hook(lambda *given: given[2] + torch.compiler.is_compiling())
    for layer in eager.layers:
        layer.linear.register_forward_hook(lambda *given: given[2] + 1)
    plan = loaded(tmp_path, plan_text(name, "encoder", backend="eager", **RANGES))
    plan["warm_up"](plan["compile_model"](model))
    compiles = torch_private.attempt_count()
    for mode in (torch.no_grad, torch.inference_mode):
        for shape in [(1, 1), (1, 7), (9, 1), (2, 2), (5, 13), (9, 20)]:
            with mode():
                ids, mask = sentences(shape[0], 2 * shape[1])
                strided = ids[:, ::2], mask[:, ::2]
                torch.testing.assert_close(model(*strided), eager(*strided))
    with torch.no_grad():
        assert model(ids.int(), mask)["embedding"].shape == (9, 32)  # It was never compiled for.
    assert torch_private.attempt_count() == compiles > 0
    assert torch.compile(lambda: torch.compiler.is_compiling() + torch.zeros(()), backend="eager")()


def test_generation_is_warmed_up_too(tmp_path):
    torch._dynamo.reset()
    torch_private.start_counting_compiles()
    model, (prompt, _) = built("prompts")
    want = model.generate(**prompt)
    text = plan_text("whole+dynamic", "prompts", "eager", mode="generate", length_range=(2, 12))
    plan = loaded(tmp_path, text)
    plan["warm_up"](plan["compile_model"](model))
    compiles = torch_private.attempt_count()
    with torch.inference_mode():
        assert torch.equal(model.generate(**prompt), want)
    assert torch_private.attempt_count() == compiles > 0


@pytest.mark.parametrize(
    ("name", "libraries"),
    [
        ("whole+freezing", set()),
        ("aot-inductor", set()),
        ("onnxruntime+int8", {"onnxruntime"}),
        ("openvino+bfloat16", {"openvino"}),
        ("openvino+int8", {"openvino", "nncf"}),
        ("whole+int8", {"torchao"}),
    ],
)
def test_a_file_imports_only_torch_and_its_own_library(name, libraries):
    imported = set()
    for node in ast.walk(ast.parse(plan_text(name, "encoder"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    assert imported - sys.stdlib_module_names == {"torch", *libraries}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The tests share what their plans export."""
    return tmp_path_factory.mktemp("exported")


def exported(folder, name="onnxruntime"):
    model, _ = built("encoder")
    eager = copy.deepcopy(model)
    plan = loaded(folder, plan_text(name, "encoder", **RANGES))
    return plan["warm_up"](plan["compile_model"](model)), eager


@pytest.mark.parametrize("name", ["onnxruntime", "openvino", "aot-inductor"])
def test_an_exported_plan_serves_its_ranges_and_runs_the_rest_eagerly(folder, name):
    model, eager = exported(folder, name)
    assert list(model.state_dict()) == list(eager.state_dict())

    @torch.inference_mode()
    def agrees(shape):
        given = sentences(*shape)
        torch.testing.assert_close(model(*given), eager(*given))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(agrees, [(1, 1), (9, 20), (3, 7)] * 4))
    assert model.forward.eager_calls == 0
    agrees((10, 5))
    assert model.forward.eager_calls == 1
    assert exported(folder, name)[0].forward.build_seconds is None  # It is on disk by now.


def test_the_runtimes_report_to_nobody(folder, monkeypatch):
    switches = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "openvino": "OPENVINO_TELEMETRY_OPTOUT"}
    for name, variable in switches.items():
        monkeypatch.delenv(variable, raising=False)
        loaded(folder, plan_text(name, "encoder"))
        assert os.environ[variable] == "1"


CHANGES = {
    "load": lambda model: model.load_state_dict({k: -v for k, v in model.state_dict().items()}),
    "through .data": lambda model: model.words.weight.data.add_(1),
    "a new parameter": lambda model: setattr(
        model.words, "weight", torch.nn.Parameter(-model.words.weight)
    ),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_an_exported_plan_never_answers_with_old_weights(folder, change):
    model, eager = exported(folder)
    change(model)
    change(eager)
    given = sentences(3, 7)
    with torch.no_grad(), pytest.warns(UserWarning, match="runs eagerly"):
        torch.testing.assert_close(model(*given), eager(*given))


OTHER_CHANGES = {
    "a part": lambda model: setattr(model, "layers", torch.nn.Identity()),
    "one more part": lambda model: model.layers.append(torch.nn.Tanh()),
    "a hook": lambda model: model.words.register_forward_hook(lambda *given: -given[2]),
    "an attribute": lambda model: setattr(model.words, "max_norm", 1.0),
}


@pytest.mark.parametrize("change", OTHER_CHANGES.values(), ids=OTHER_CHANGES)
def test_an_exported_plan_follows_other_changes_to_the_model(folder, change):
    model, eager = exported(folder)
    change(model)
    change(eager)
    given = sentences(3, 7)
    with torch.no_grad():
        torch.testing.assert_close(model(*given), eager(*given))


def test_files_from_other_code_with_equal_weights_are_not_used(folder):
    exported(folder)
    model, _ = built("encoder")
    model.layers[0].register_forward_hook(lambda *given: 2 * given[2])
    eager = copy.deepcopy(model)
    loaded(folder, plan_text("onnxruntime", "encoder", **RANGES))["compile_model"](model)
    given = sentences(3, 7)
    with torch.no_grad():
        torch.testing.assert_close(model(*given), eager(*given))
    assert model.forward.eager_calls == 0


@pytest.mark.parametrize(
    ("name", "factory"),
    [
        ("onnxruntime+int8", "encoder"),
        ("onnxruntime+int8", "convnet"),
        ("openvino+int8", "convnet"),
    ],
)
def test_a_runtimes_quantiser_spares_the_layers_that_are_kept_exact(folder, name, factory):
    outline = facts_of(factory).outline
    plan = replace(Plan.named(name, Plan(Regions.WHOLE)), seven_bits=True)
    _, inputs = built(factory)
    calls = [((), one) if isinstance(one, dict) else (one, {}) for one in inputs]
    (folder / "plan_files").mkdir(exist_ok=True)
    torch.save(calls, folder / "plan_files" / "calibration.pt")

    @torch.no_grad()
    def error(kept_exact):
        model, _ = built(factory)
        args, kwargs = calls[0]
        want = torch.utils._pytree.tree_leaves(model(*args, **kwargs))[0]
        text = source_of(replace(plan, kept_exact=tuple(kept_exact)), outline)
        output = loaded(folder, text)["compile_model"](model)(*args, **kwargs)
        return float((torch.utils._pytree.tree_leaves(output)[0] - want).norm() / want.norm())

    assert 1e-4 < error([]) < 0.3
    assert error(plan.lowerable_layers(outline)) < 1e-5


def test_a_calibrated_plan_without_its_files_says_so(tmp_path):
    model, ((x,), *_) = built("convnet")
    loaded(tmp_path, plan_text("openvino+int8", "convnet"))["compile_model"](model)
    with torch.no_grad(), pytest.raises(RuntimeError, match="folder of files is missing"):
        model(x)


def test_tune_hands_over_an_exported_plan_with_its_files_and_its_start(tmp_path, monkeypatch):
    try_only(monkeypatch, proposals=0, measuring_starts=True)
    rows = tune(tmp_path, "encoder", *FLAGS, "--variant", "onnxruntime", "--processes", "4")
    row = rows["onnxruntime"]
    assert row["status"] == "ok" and row["extra"]["chosen"] and row["peak_bytes"] is None
    assert row["extra"]["served"]["ran_eagerly"] == 0 and row["extra"]["start_s"] > 0
    assert len(list(tmp_path.glob("plan_files/*/onnx/model.onnx"))) == 1
    bench_here("report", "--results", tmp_path / "results", "-o", tmp_path / "report.html")
    assert "<li>onnxruntime (chosen)" in (tmp_path / "report.html").read_text()  # It has a cost.

    options = ("--plan", tmp_path / "plan.py", "--variant", "plan", "--backend", "eager")
    model = ("--model", f"{SERVABLE}:encoder", "--timed-inputs", "2")
    (again,) = run_rows(tmp_path / "again", *model, *options)
    assert (again["status"], again["compile_cold_s"]) == ("ok", None)
    (other,) = run_rows(tmp_path / "other", "--model", f"{SERVABLE}:convnet", *options)
    assert other["status"] == "fallback" and "not in the exported program" in other["reason"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [("onnxruntime", ()), ("onnxruntime+int8", ("--quality", "cosine", "--max-loss", "5"))],
)
def test_a_plan_that_is_wrong_only_at_a_batch_of_one_is_not_chosen(
    tmp_path, monkeypatch, name, flags
):
    try_only(monkeypatch, proposals=0)
    rows = tune(tmp_path, "odd_at_one", *FLAGS, *flags, "--variant", name)
    assert statuses(rows) == {"eager": "ok", name: "wrong"}
    assert "on another shape" in rows[name]["reason"]


def test_a_compiled_plan_is_checked_over_its_ranges(tmp_path, monkeypatch):
    try_only(monkeypatch, proposals=1, measuring_starts=True)
    whole = tune(tmp_path, "odd_at_one", *FLAGS, "--processes", "4")["whole"]["extra"]
    assert whole["chosen"] and whole["start_s"] > 0
    assert whole["served"]["shapes_checked"] == 6 and whole["served"]["ran_eagerly"] == 0
