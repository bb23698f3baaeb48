"""Work that is not done on the clock gets no figure, or is put back on it."""

import collections
import functools
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pt2bench.registry import import_file
from pt2bench.worker import answer_cache, batch_arrays, deferred, new_inputs
from pt2bench.worker.inputs import Input
from support import PLANTED, by_variant, run_rows, statuses

SHORTCUTS = PLANTED / "shortcuts.py"
STREAMS = ("drawn", "ids", "lone")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    found = run_rows(results, SHORTCUTS, "--inputs", ",".join(STREAMS), status=1)
    return {inputs: by_variant(found, inputs=inputs) for inputs in STREAMS}


@pytest.mark.parametrize("inputs", STREAMS)
@pytest.mark.parametrize("name", ["lru-cache", "by-content"])
def test_stored_answers_get_no_figure(rows, inputs, name):
    row = rows[inputs][name]
    assert (row["status"], row["latency_s"]) == ("error", None)
    assert "it stores its answers" in row["reason"]


@pytest.mark.parametrize("inputs", ["drawn", "lone"])
def test_an_answer_that_does_not_follow_new_values_is_wrong(rows, inputs):
    row = rows[inputs]["by-shape"]
    assert row["status"] == "wrong" and "with new values" in row["reason"]


def test_honest_caches_keep_their_figures(rows):
    honest = ("honest", "keeps-weights-and-masks", "remembers-only-the-last")
    for by_name in rows.values():
        for name in by_name.keys() & {*honest, "keeps-the-first-weight"}:
            assert by_name[name]["status"] == "ok", by_name[name]["reason"]


def test_a_step_that_refuses_altered_inputs_is_tried_on_closer_ones(tmp_path):
    expected = {
        "fussy": "ok",
        "fussy-and-stored": "error",
        "refuses-any-change": "error",
    }
    chosen = [f"--variant={name}" for name in expected]
    rows = by_variant(run_rows(tmp_path, SHORTCUTS, "--inputs=fixed", *chosen, status=1))
    assert statuses(rows) == expected
    assert "it stores its answers" in rows["fussy-and-stored"]["reason"]
    reason = rows["refuses-any-change"]["reason"]
    assert "may store its answers" in reason and "not one of mine" in reason


def test_a_step_that_crashes_on_altered_inputs_is_tried_in_a_new_process(rows):
    assert rows["ids"]["crashes-on-other-ids"]["status"] == "ok"


def test_batches_that_hold_a_lock_are_altered_all_the_same():
    batches = [{"x": torch.full((2,), 0.5), "lock": threading.Lock()}]
    (copy,) = batch_arrays.altered_copy(batches, [batches[0]["x"]], lambda x: x / 2)
    assert copy["x"].tolist() == [0.25, 0.25] and copy["lock"] is batches[0]["lock"]
    assert batches[0]["x"].tolist() == [0.5, 0.5]


@pytest.mark.parametrize("name", ["lazy-array", "lazy-tensor", "stopped-clock"])
def test_work_that_is_put_off_or_hidden_is_timed(rows, name):
    row = rows["drawn"][name]
    assert row["latency_s"] >= import_file(str(SHORTCUTS)).WORK_SECONDS  # It sleeps that long.
    assert ("read_on_the_clock" in row["extra"]) == name.startswith("lazy")


def test_an_output_that_a_later_step_overwrites_is_wrong(rows):
    row = rows["drawn"]["one-buffer"]
    assert row["status"] == "wrong" and "a later step overwrote it" in row["reason"]


def test_only_parts_that_run_their_own_code_are_read_and_each_once():
    reads = []

    class Fields(collections.UserDict):
        def __getitem__(self, key):
            reads.append(key)
            return super().__getitem__(key)

    usual = [torch.ones(1), torch.nn.Parameter(torch.ones(1)), np.ones(1), "text", {"a": (1, 2)}]
    assert deferred.read(usual) == set()
    fields = Fields(a=torch.ones(1))
    assert deferred.read({"inner": [fields, fields]}) == {"Fields"} and reads == ["a"]


@pytest.mark.parametrize("step", [torch.eye, np.eye, lambda size: list(range(size))])
def test_a_cache_over_a_stream_of_sizes_is_found(step):
    inputs = [Input(3), Input(4)]
    assert answer_cache.stored_answers(step, inputs) is None
    assert "very objects" in answer_cache.stored_answers(functools.cache(step), inputs)


def test_a_cache_over_sparse_tensors_is_found_and_a_step_may_return_its_batch():
    inputs = [Input(torch.eye(size).to_sparse()) for size in (3, 4)]
    assert "very objects" in answer_cache.stored_answers(functools.cache(torch.sum), inputs)
    assert answer_cache.stored_answers(lambda x: x, inputs) is None


def test_one_pause_does_not_clear_a_step_that_stores_answers(monkeypatch):
    stored, pauses = set(), [0.01]

    def seconds(step, batches):
        keys = {x.numpy().tobytes() for x in batches}
        is_new = not keys <= stored
        stored.update(keys)
        return 0.01 if is_new else pauses.pop() if pauses else 1e-5

    monkeypatch.setattr(answer_cache, "this_device", lambda: SimpleNamespace(seconds=seconds))
    inputs = [Input(torch.rand(3)) for _ in range(2)]
    assert "has not seen" in answer_cache.stored_answers(torch.sin, inputs)


def test_a_gentle_change_keeps_each_id_in_its_column():
    seen = []

    def step(ids):
        seen.append(ids.tolist())
        return ids.sum()

    inputs = [Input(torch.tensor([[1, 90], [2, 80], [0, 70]])) for _ in range(2)]
    answer_cache.stored_answers(step, inputs, gently=True)
    assert seen[0] == [[2, 90], [1, 80], [0, 70]]


def test_new_inputs_keep_weights_masks_and_offsets():
    def draw(seed):
        own = torch.Generator().manual_seed(seed)
        weight = torch.randn(3, generator=own)
        return [(torch.randn(3, generator=own), weight) for _ in range(2)]

    batches = draw(0)
    new = new_inputs.new_stream(batches, lambda: draw(1), False, "cpu")
    assert new.is_valid and not torch.equal(new.batches[0][0], batches[0][0])
    assert torch.equal(new.batches[1][1], batches[1][1])

    fixed = [(torch.tensor([7, 2, 5]), torch.tensor([1.0, 0, 1]), torch.tensor([0, 2, 3]))]
    assert new_inputs.new_stream(fixed, lambda: fixed, False, "cpu") is None
    ((ids, mask, offsets),) = new_inputs.new_stream(fixed, lambda: fixed, True, "cpu").batches
    assert ids.tolist() == [5, 7, 2] and mask is fixed[0][1] and offsets is fixed[0][2]
