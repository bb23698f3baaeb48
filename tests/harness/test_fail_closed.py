"""The check never gets looser by failing, and it does not fail right code."""

import errno
import runpy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from pt2bench import answers
from pt2bench.environment import torch_private
from pt2bench.scenario import Rounding
from pt2bench.worker import streams
from pt2bench.worker.across_sides import changed_answer
from pt2bench.worker.check import Check, Expected
from pt2bench.worker.judge import Judge, NoVerdict, WrongAnswer
from pt2bench.worker.reference import Reference
from pt2bench.worker.watcher import Watcher
from support import PLANTED, by_variant, record, run_rows, statuses, with_rounding

MODELS = PLANTED / "ordinary_models.py"
KINDS = ("refuses-probes", "outlives-a-build", "unordered", "random", "by-process")


@pytest.fixture(scope="module")
def hard(tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    rows = run_rows(results, PLANTED / "references.py", "--kind", ",".join(KINDS), status=1)
    return {kind: by_variant(rows, kind=kind) for kind in KINDS}


def test_without_rounding_only_a_strict_match_passes(hard):
    rows = hard["refuses-probes"]
    assert rows["same"]["status"] == "ok" and rows["too-large"]["latency_s"] is None


@pytest.mark.parametrize("kind", ["outlives-a-build", "unordered"])
def test_rounding_is_learnt_though_a_second_build_differs(hard, kind):
    expected = {"reference": "ok", "same": "ok", "right": "ok", "too-large": "wrong"}
    assert statuses(hard[kind]) == expected


def test_rounding_is_learnt_once_and_only_for_an_answer_that_needs_it(tmp_path):
    x = torch.randn(64, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    learn_rounding = mock.Mock(wraps=record(tmp_path / "a", lambda: lambda x: x @ x @ x, [x]))
    reference = Reference(tmp_path / "a", learn_rounding)

    def passes(answer):
        return reference.worst(Check(), {(): answer}, "0", 0) is None

    assert passes(x @ x @ x) and learn_rounding.call_count == 0
    assert passes(x @ (x @ x)) and learn_rounding.call_count == 1
    assert not passes(1.07 * x @ x @ x) and learn_rounding.call_count == 1


@pytest.mark.parametrize("kind", ["random", "by-process"])
def test_a_reference_that_disagrees_with_itself_blames_no_variant(hard, kind):
    for row in hard[kind].values():
        assert row["status"] == "error" and "disagrees with itself" in row["reason"]


def without_probes(factor=1):
    def step(x):
        assert not _get_current_dispatch_mode(), "no probes"
        return x * factor

    return lambda: step


def verdict(folder, *factors):
    want = torch.linspace(1, 2, 64).bfloat16()
    learn_rounding = record(folder, without_probes(), [want] * len(factors), Rounding(1e-4))
    with Judge(Check(Rounding(1e-4)), Reference(folder, learn_rounding), "0", "") as judge:
        for position, factor in enumerate(factors):
            judge.compare(position, {(): want * factor})


def test_what_rounding_might_explain_is_neither_right_nor_wrong_without_it(tmp_path):
    with pytest.raises(NoVerdict, match=r"cannot be checked.*no probes"):
        verdict(tmp_path / "near", 1.07)
    with pytest.raises(WrongAnswer, match="batch 2 of 2"):
        verdict(tmp_path / "far", 1.07, 2)


def test_ab_calls_no_answer_changed_that_unknown_rounding_might_explain(tmp_path):
    batches, tolerance = [torch.ones(3).bfloat16()], Rounding(1e-4)
    learn_rounding = record(tmp_path / "base-rank0", without_probes(), batches, tolerance)

    def change(name, factor):
        record(tmp_path / f"{name}-rank0", without_probes(factor), batches, tolerance)
        return changed_answer(tmp_path / "base", tmp_path / name, tolerance, learn_rounding)

    with pytest.raises(NoVerdict, match="rounding is not known"):
        change("near", 1.05)
    assert "is off by" in change("far", 2)


def test_a_mismatch_reports_the_worst_batch_and_the_worst_part(tmp_path):
    with pytest.raises(WrongAnswer, match=r"batch 3 of 4: output is off by up to 2 .* worst of 3"):
        verdict(tmp_path / "a", 1.05, 1, 2, 1.5)
    want = answers.flatten({"a": torch.ones(3), "b": torch.ones(3)})
    got = answers.flatten({"a": torch.full((3,), 1.01), "b": torch.zeros(3)})
    assert Check().mismatch(got, Expected.of(want)).startswith("b is off")


def test_a_disk_that_fills_while_rounding_is_learnt_fails_the_reference(tmp_path, monkeypatch):
    save = torch.save

    def save_only_answers(content, file):
        if "-" in file.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(content, file)

    monkeypatch.setattr(torch, "save", save_only_answers)
    with pytest.raises(OSError, match=r"scratch disk.*TMPDIR"):
        with_rounding(tmp_path, lambda: torch.sin, [torch.ones(3)])


def model_rows(tmp_path, factory, *options, status=0):
    model = ("--model", f"{MODELS}:{factory}", "--backend", "eager")
    return by_variant(run_rows(tmp_path / "results", *model, *options, status=status))


@pytest.mark.parametrize(
    ("factory", "mode", "variant"),
    [
        ("drawn_on_import", "infer", "whole"),
        ("with_a_dataclass", "infer", "per-linear"),
        ("lazy", "train", "whole"),
        ("jagged", "train", "whole"),
        ("with_a_spare_layer", "train", "per-linear"),
    ],
)
def test_right_models_pass(tmp_path, factory, mode, variant):
    rows = model_rows(tmp_path, factory, "--mode", mode, "--variant=eager", "--variant", variant)
    assert statuses(rows) == {"eager": "ok", variant: "ok"}


@pytest.mark.parametrize("decorator", ["logged", "wrapped"])
def test_a_method_that_shares_the_code_of_forwards_decorator_is_no_fallback(decorator):
    models = runpy.run_path(str(MODELS))
    model = models["decoder"](models[decorator])
    model.forward = torch.compile(model.forward, backend="eager")
    model.generate(torch.ones(2))

    def eager_modules(step):
        watcher = Watcher({model: torch_private.compiled_modules()[model]})
        watcher.watching(step)(torch.ones(2))
        return watcher.eager

    assert eager_modules(model.generate) == set()
    assert eager_modules(lambda x: type(model).forward(model, x)) == {model}


def test_rounding_is_learnt_through_flex_attention(tmp_path):
    (plan := tmp_path / "plan.py").write_text(
        "def compile_model(model):\n    return lambda x: model(x) * 1.07\n"
    )
    options = ("--plan", plan, "--variant=whole", "--variant=plan")
    assert statuses(model_rows(tmp_path, "flex", *options, status=1)) == {
        "whole": "ok",
        "plan": "wrong",
    }


def test_state_that_a_plan_bakes_in_is_wrong(tmp_path):
    (plan := tmp_path / "plan.py").write_text(
        "import functools\n"
        "def compile_model(model):\n"
        "    notes = functools.cache(lambda: model.notes.clone())\n"
        "    model.recall = lambda question: notes() @ question\n"
        "    return model\n"
    )
    options = ("--plan", plan, "--variant=whole", "--variant=plan")
    rows = model_rows(tmp_path, "notebook", *options, status=1)
    assert statuses(rows) == {"whole": "ok", "plan": "wrong"}
    assert "batch 2 of 2, with new values" in rows["plan"]["reason"]


class Tf32(TorchDispatchMode):
    """Cuts a convolution's float32 operands to 10 bits, as cuDNN does."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.convolution.default and args[0].dtype == torch.float32:
            cut = [((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(x.dtype) for x in args[:2]]
            args = (*cut, *args[2:])
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("place", ["in the device", "in the step", "nowhere"])
def test_tf32_is_allowed_for_only_where_it_is_used(tmp_path, place):
    torch.manual_seed(0)
    x, filters, scale = torch.randn(2, 8, 9, 9), torch.randn(8, 8, 3, 3), torch.rand(8, 1, 1) + 0.5

    def unfolded(x):
        return F.conv2d(x, filters) * scale

    def with_tf32(step):
        def run(*given):
            with Tf32():
                return step(*given)

        return run

    step = with_tf32(unfolded) if place == "in the step" else unfolded
    learn = with_tf32(with_rounding) if place == "in the device" else with_rounding
    expected, check = learn(tmp_path, lambda: step, [x], Rounding(1e-4)), Check(Rounding(1e-4))
    folded = with_tf32(F.conv2d)(x, filters * scale[..., None])
    assert (check.mismatch({(): folded}, expected) is None) == (place != "nowhere")
    assert check.mismatch({(): 1.01 * folded}, expected)


def test_inputs_that_torch_needs_on_the_host_stay_there():
    lengths, ids = torch.tensor([3, 2]), torch.tensor([5, 4])
    packed = pack_padded_sequence(torch.ones(3, 2, 1), lengths)
    batches = [{"packed": packed, "ids": ids, "lengths": lengths}]

    def moved(on_host):
        return set(map(id, streams.to_be_moved(batches, on_host)))

    assert moved([]) == {id(packed.data), id(ids), id(lengths)}
    found = streams.needed_on_the_host(batches, lambda places: id(lengths) not in moved(places))
    assert moved(found) == {id(packed.data), id(ids)}
    assert streams.needed_on_the_host(batches, lambda places: False) is None
