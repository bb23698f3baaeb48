import dataclasses
from importlib import import_module

import pytest
import torch

from pt2bench import InputError, Observed, cases
from pt2bench.scenarios import jagged_attention
from support import by_variant, mismatch, run_rows, statuses

steps = import_module("pt2bench.scenarios.jagged_attention.steps")
TINY = jagged_attention.case.PRESETS["smoke"]["tiny"]


def first_mismatch(case, build):
    step, reference = Observed.of(build(case)), Observed.of(steps.float64(case))
    for batch in steps.stream(case):
        got, want = (one.answer(one(batch)) for one in (step, reference))
        if problem := mismatch(got, want, jagged_attention.case.tolerance(case)):
            return problem
    return None


def test_rows_give_their_share_of_the_matmul_rate(tmp_path):
    options = ("--step", "backward", "--backend", "aot_eager")
    rows = by_variant(run_rows(tmp_path, "jagged-attention", *options))
    timed = dict.fromkeys(("loop", "padded", "padded-compiled", "native"), "ok")
    assert statuses(rows) == timed | {"triton": "checked"}
    extra = rows["native"]["extra"]
    assert 0 < extra["matmul_share"] == extra["flops_per_s"] / extra["matmul_flops_per_s"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("activation", ["silu", "softmax"])
def test_each_eager_form_passes_the_check(activation, causal, dtype):
    case = dataclasses.replace(TINY, activation=activation, causal=causal, dtype=dtype)
    builds = [steps.loop, steps.padded, steps.native]
    if activation == "softmax":
        builds += [steps.sdpa_loop, steps.sdpa_padded]
    if activation == "softmax" and not causal and dtype == "float32":
        builds += [steps.nested, steps.fbgemm]
    for step in ("forward", "backward"):
        for build in builds:
            assert first_mismatch(dataclasses.replace(case, step=step), build) is None, build


@pytest.mark.slow
def test_flex_attention_passes_the_check():
    assert first_mismatch(dataclasses.replace(TINY, activation="softmax"), steps.flex) is None


@pytest.mark.parametrize("step", ["forward", "hstu"])
def test_a_kernel_that_sees_the_future_is_caught(step):
    case = dataclasses.replace(TINY, step=step)
    assert first_mismatch(case, steps.native) is None
    assert first_mismatch(case, steps.loop) is None
    assert first_mismatch(case, lambda case: steps.native(dataclasses.replace(case, causal=False)))


def test_only_unmasked_pairs_count_as_work():
    case = dataclasses.replace(TINY, batch=2, length=3, lengths="fixed")
    batch = next(steps.stream(case))
    for_each_pair = 2 * 2 * case.heads * case.dim
    assert steps.flops(case, batch) == 2 * 6 * for_each_pair
    assert steps.flops(dataclasses.replace(case, causal=False), batch) == 2 * 9 * for_each_pair


def test_a_log_gives_the_lengths(tmp_path):
    log = tmp_path / "log.csv"
    counts = {"ann": 3, "bo": 30, "cy": 1}
    lines = [f"{user},{item}" for user, count in counts.items() for item in range(count)]
    log.write_text("\n".join(["user_id,item_id", *lines]))
    (named,) = cases.expand(
        jagged_attention.scenario, "smoke", {"data": str(log), "max_length": "20"}
    )
    (batch,) = steps.stream(named.case)
    assert sorted(batch.histories.lengths) == [1, 3, 20]
    assert torch.equal(batch.histories.offsets.diff(), torch.tensor(batch.histories.lengths))


def test_hstu_with_a_softmax_is_refused():
    with pytest.raises(InputError, match="--activation silu"):
        cases.expand(jagged_attention.scenario, "smoke", {"step": "hstu", "activation": "softmax"})
