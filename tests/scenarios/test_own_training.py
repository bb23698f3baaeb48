"""A user's own loss and optimizer."""

import pytest
import torch
import torch.nn.functional as F

from pt2bench import cases
from pt2bench.errors import InputError
from pt2bench.registry import import_file, load_scenario
from pt2bench.scenarios.compile_granularity import steps
from pt2bench.scenarios.compile_granularity.case import Case, prepare
from support import PLANTED, ROOT, by_variant, run_rows, statuses

EXAMPLE = ROOT / "examples" / "classifier_steps.py"
TRAINING = PLANTED / "training.py"


def first_step(model="pairs", **fields):
    """Return the first batch, and the reference's answer for it. A bare name is a planted one."""
    specs = {"model": model, **fields}
    case = prepare(Case(**{k: v if ":" in v else f"{TRAINING}:{v}" for k, v in specs.items()}))
    torch.manual_seed(0)
    batch = next(steps.stream(case))
    torch.manual_seed(0)
    step = steps.reference(case)
    return batch, step.answer(step(batch))


def test_a_step_is_that_of_a_loop_written_by_hand():
    specs = {name: f"{EXAMPLE}:{name}" for name in ("loss", "optimizer")}
    (x, target), answer = first_step(f"{EXAMPLE}:build", **specs)

    example = import_file(str(EXAMPLE))
    torch.manual_seed(0)
    model, _ = example.build()
    before = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    optimizer = example.optimizer(model)
    loss = example.loss(model(x), target)
    loss.backward()
    optimizer.step()
    assert answer["loss"] == loss
    for name, weight in model.named_parameters():
        assert torch.equal(answer["update"][name], weight - before[name])


@pytest.mark.parametrize("loss", ["torch.nn.functional:cross_entropy", "torch.nn:CrossEntropyLoss"])
@pytest.mark.parametrize(("model", "key"), [("pairs", -1), ("keywords", "target"), ("lazy", -1)])
def test_torchs_own_losses_get_the_target(model, key, loss):
    batch, answer = first_step(model, loss=loss, optimizer="torch.optim:Adam")
    assert answer["loss"] == F.cross_entropy(answer["output"], batch[key])
    assert all(update.any() for update in answer["update"].values())


def test_a_loss_of_one_argument_needs_no_target():
    _, answer = first_step("unlabelled", loss="energy")
    assert answer["loss"] == answer["output"].square().mean()


def test_an_optimizer_of_some_parameters_moves_only_those():
    _, answer = first_step(loss="torch.nn:CrossEntropyLoss", optimizer="only_the_bias")
    assert answer["update"]["bias"].any() and not answer["update"]["weight"].any()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"loss": "unreduced"}, r"a scalar, not a tensor of shape \[6\]"),
        ({"loss": "detached"}, "needs no gradient"),
        ({"loss": "a_float"}, "a tensor, not a float"),
        ({"loss": "raises"}, r"raised training.py:\d+: KeyError"),
        ({"loss": "pairs"}, r"must take \(output, target\)"),
        ({"loss": "enregy"}, "did you mean 'energy'"),
        ({"loss": "energy"}, "Otherwise it gets all of the input"),
        ({"loss": "missing.py:loss"}, "no such file"),
        ({"model": "unlabelled", "loss": "unreduced"}, "must end with one"),
        ({"model": "misnamed", "loss": "unreduced"}, "needs the key 'target'; one has only input"),
        ({"model": "unlabelled", "optimizer": "torch.optim:LBFGS"}, "needs a closure"),
        ({"model": "unlabelled", "optimizer": "of_another_model"}, "not the model's"),
        ({"model": "unlabelled", "optimizer": "all_frozen"}, "only frozen"),
        ({"model": "unlabelled", "optimizer": "builtins:str"}, "Optimizer, not a str"),
    ],
)
def test_what_cannot_train_is_refused_with_its_cause(fields, cause):
    with pytest.raises(InputError, match=cause):
        first_step(**fields)


def test_named_optimizers_sweep_beside_a_file_and_keep_the_preset():
    scenario = load_scenario("compile-granularity")
    found = cases.expand(scenario, "smoke", {"optimizer": f"sgd,{EXAMPLE}:optimizer"})
    assert [named.name for named in found] == [
        "llama-tiny optimizer=sgd",
        "llama-tiny optimizer=classifier_steps.py:optimizer",
    ]
    for typed, hint in (("adam", "did you mean 'adamw'"), ("lion", "or give FILE.py:FUNCTION")):
        with pytest.raises(InputError, match=hint):
            cases.expand(scenario, "smoke", {"optimizer": typed})


def test_a_run_checks_the_updates_of_the_users_optimizer(tmp_path):
    flags = ["--model", f"{TRAINING}:drifting", "--loss", "torch.nn.functional:cross_entropy"]
    flags += ["--optimizer", f"{EXAMPLE}:optimizer", "--backend", "eager"]
    flags += ["--variant", "eager", "--variant", "whole"]
    rows = by_variant(run_rows(tmp_path, *flags, status=1))
    assert statuses(rows) == {"eager": "ok", "whole": "wrong"}
    assert "update.bias" in rows["whole"]["reason"]
    assert rows["eager"]["params"]["optimizer"] == "classifier_steps.py:optimizer"
    (manifest,) = tmp_path.rglob("manifest.json")
    assert "classifier_steps.py" in manifest.read_text().partition('"sources"')[2]
