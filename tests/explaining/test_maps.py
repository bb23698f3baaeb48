"""Which part each operator of a step is put in. Nothing here depends on how long it takes."""

import subprocess
import sys

import pytest
import torch
import torch._functorch.config
import torch._inductor.config
from torch import nn

from planted import explained
from pt2bench.environment import torch_profiles
from pt2bench.parts import BREAK, FUSED, GUARDS, WRAPPERS
from pt2bench.worker.profiling.batch_map import Totals
from pt2bench.worker.profiling.labels import Labeller
from pt2bench.worker.profiling.module_names import ModuleNames
from pt2bench.worker.profiling.timeline import STEP, steps_in
from pt2bench.worker.profiling.traced_step import TracedStep
from pt2bench.worker.profiling.tracer import Tracer
from support import PLANTED

X = torch.randn(4, 16)


def line_of(comment):
    lines = (PLANTED / "explained.py").read_text().splitlines()
    (number,) = [n for n, text in enumerate(lines, start=1) if text.endswith(f"# the {comment}")]
    return f"explained.py:{number}"


def map_of(step, kernels=()):
    step(X)
    names = ModuleNames()
    tracer = Tracer(names, torch_profiles.mark_fused_kernels())
    with torch_profiles.recording(in_detail=True) as events:
        tracer.follow(step, X)
    return TracedStep(events, tracer.places, Labeller(names, kernels)).to_map()


def places(parts, operator, phase=None):
    chosen = [part for part in parts if part.operator == operator and part.phase == phase]
    return {(site.module, site.line) for part in chosen for site in part.sites}


def in_gaps(found):
    return [part for gap in found.gaps for part in gap]


@pytest.fixture
def kernels(monkeypatch):
    """Has inductor note the origins of its kernels, for this test only."""
    for module in (torch._inductor.debug, torch_profiles.cpp):
        name = "set_kernel_post_grad_provenance_tracing"
        monkeypatch.setattr(module, name, getattr(module, name))
    usual = {"fx_graph_cache": False, "trace.provenance_tracking_level": 1}
    with (
        torch._inductor.config.patch(usual),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        torch._dynamo.reset()
        yield torch_profiles.note_kernel_origins()
    torch._dynamo.reset()


def test_forward_backward_and_optimizer_are_charged_to_their_lines():
    found = map_of(explained.training(explained.Model("backward")))
    linear = {("blocks.*.linear", line_of("linear"))}
    assert places(found.parts, "aten::linear") == linear
    assert places(found.parts, "AddmmBackward0", "backward") == linear
    custom = {("blocks.*.norm", line_of("backward"))}
    assert places(found.parts, "SlowBackwardBackward", "backward") == custom
    assert places(found.parts, "aten::add_", "optimizer") == {(None, line_of("optimizer"))}
    assert "aten::addmm" not in found.names
    assert found.shapes[found.names.index("aten::linear")] == "[4, 16] × [16, 16] × [16] in float32"


def test_the_parts_of_a_later_step_add_up_to_it():
    step = explained.training(explained.Model("python"))
    found = map_of(step)
    with torch_profiles.recording(in_detail=False) as events, torch_profiles.Span(STEP):
        step(X)
    ((whole, inside),) = steps_in(events)
    totals = Totals()
    found.charge(totals, whole, inside)
    assert sum(totals.nanoseconds.values()) == pytest.approx(whole.end - whole.start)
    assert sum(totals.events.values()) == pytest.approx(len(inside), abs=1)
    assert ("blocks.*.norm", line_of("python")) in places(totals.nanoseconds, None)


def test_an_operator_that_the_map_lacks_is_charged_to_nobody():
    found = map_of(lambda x: x.sin().cos())
    with torch_profiles.recording(in_detail=False) as events, torch_profiles.Span(STEP):
        X.sin().sort().values.cos()
    totals = Totals()
    found.charge(totals, *next(steps_in(events)))
    assert {part.operator for part in totals.nanoseconds} == {None, "aten::sin", "aten::cos"}


def test_the_peak_is_charged_to_what_is_live_then():
    found = map_of(torch.no_grad()(explained.Model("memory")))
    ((part, size), *_) = found.at_peak.most_common()
    assert (part.operator, part.sites[0].line, size) == ("aten::zeros", line_of("memory"), 4 << 20)


def test_kernels_are_mapped_back_to_their_modules_in_both_passes(kernels):
    model = explained.Model()
    for block in model.blocks:
        block.compile()
    found = map_of(explained.training(model), kernels)
    linear = ("blocks.*.linear", line_of("linear"))
    assert places(found.parts, "aten::addmm") == {linear}
    assert places(found.parts, "aten::mm", "backward") == {linear}
    for phase in (None, "backward"):
        fused = [part for part in found.parts if part.operator.startswith(FUSED)]
        sites = {site[::2][:2] for part in fused if part.phase == phase for site in part.sites}
        assert ("blocks.*.norm", line_of("norm")) in sites
    operators = {part.operator for part in [*found.parts, *in_gaps(found)]}
    assert {GUARDS, WRAPPERS} <= operators and BREAK not in operators


def test_a_graph_break_is_charged_to_its_own_line_and_not_to_its_callers():
    torch._dynamo.reset()
    block = torch.compile(explained.Block("break"), backend="aot_eager")
    found = map_of(torch.no_grad()(block))
    assert places([*found.parts, *in_gaps(found)], BREAK) == {("norm", line_of("break"))}


def test_only_repeated_blocks_are_folded():
    mixed = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2))
    model = nn.ModuleDict({"mixed": mixed, "stack": nn.ModuleList([nn.Tanh(), nn.Tanh()])})
    names = ModuleNames()
    root = names.of(torch.compile(model))
    assert root.folded == "ModuleDict"
    assert [names.of(one).folded for one in (mixed[2], model.stack[1])] == ["mixed.2", "stack.*"]
    for written in ("L['self'].stack.1", "getattr(L['args'][0]._modules['stack'], '1')"):
        assert names.in_graph(written, root) == names.of(model.stack[1])


def test_a_grown_heap_gives_new_blocks_without_page_faults():
    program = """
import resource, sys
from pt2bench.environment import layout
layout.steady_the_allocator()
if sys.argv[1] == "grown":
    layout.grow_the_heap()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
blocks = [b"x" * (64 << 10) for _ in range(512)]
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""

    def faults(heap):
        return int(subprocess.check_output([sys.executable, "-c", program, heap]))

    assert faults("grown") < faults("as it was") / 4
