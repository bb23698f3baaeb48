"""Plans and their files."""

import ast
import copy
import os
from dataclasses import replace

import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from planted import tunable
from pt2bench.environment import torch_private
from pt2bench.jobs.tune.proposals import _folded
from pt2bench.models import user_model
from pt2bench.models.compile_plan import Option, Plan, Regions, Shapes
from pt2bench.models.plan_source import source_of
from pt2bench.protocol import Survey
from pt2bench.scenarios.compile_granularity.case import Case
from pt2bench.scenarios.compile_granularity.survey import survey as survey_model
from pt2bench.worker.built_step import BuiltStep
from support import PLANTED


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()
    torch_private.start_counting_compiles()


def outline_of(model):
    return user_model.outline_of(model, user_model.find_blocks(model))


def applied(plan, model):
    defined = {}
    exec(source_of(plan, outline_of(model)), defined)
    return defined["compile_model"](model)


def compiled_paths(model):
    found = torch_private.compiled_modules()
    return [path for path, module in model.named_modules() if module in found]


def survey(factory):
    case = Case(model=f"{PLANTED}/{factory}")
    return survey_model(case, Survey(job=None, pass_seconds=60, most_timed=None)).outline


plans = st.builds(
    Plan,
    st.sampled_from(Regions),
    st.sampled_from(Shapes),
    st.frozensets(st.sampled_from(sorted(set(Option) - {Option.STATIC_CACHE}))),
    varying=st.just(("L['x']:0",)),
    left_eager=st.sampled_from([(), ("",), ("blocks.1.gate",)]),
    mode=st.sampled_from(["default", "max-autotune"]),
    fullgraph=st.booleans(),
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(plans)
def test_any_plans_file_needs_only_torch_and_keeps_the_keys(plan):
    model, _ = tunable.one_wrong_gate()
    keys, source = list(model.state_dict()), source_of(plan, outline_of(model))
    nodes = list(ast.walk(ast.parse(source)))
    imported = [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    assert {name.partition(".")[0] for name in imported} == {"torch"}
    comments = " ".join(line[2:] for line in source.splitlines() if line.startswith("# "))
    assert all(condition in comments for condition in plan.conditions)
    assert list(applied(plan, model).state_dict()) == keys
    assert sorted(compiled_paths(model)) == sorted(plan.modules(outline_of(model)))


@pytest.mark.parametrize(
    ("plan", "paths"),
    [
        (Plan(Regions.BLOCKS_AND_REST), ["blocks.0", "blocks.1", "blocks.2", "head"]),
        (
            Plan(Regions.WHOLE, left_eager=("blocks.1.gate",)),
            ["blocks.0", "blocks.1.work", "blocks.2"],
        ),
        (Plan(Regions.UNBROKEN, broken=("",)), ["blocks.0", "blocks.1", "blocks.2"]),
    ],
)
def test_which_modules_a_plan_takes(plan, paths):
    assert plan.modules(survey("tunable.py:one_wrong_gate")) == paths


def test_a_module_that_is_never_called_is_no_region():
    outline = survey("models.py:stock_encoder")
    assert "layers.0.self_attn.out_proj" in outline.uncalled
    assert outline.parts("") == ["layers.0", "layers.1"]
    assert survey("tunable.py:sound").shapes_recur
    assert not survey("tunable.py:changing_shapes").shapes_recur


def test_a_modules_name_stays_text():
    name = "a'\"\nraise SystemExit#"
    model = nn.ModuleDict({name: tunable.Gate(), f"{name}2": tunable.Dawdling()})
    plan = Plan(Regions.WHOLE, left_eager=(name,), backend="eager")
    assert compiled_paths(applied(plan, model)) == [f"{name}2"]


def test_a_nested_region_gives_eagers_answer():
    model = nn.Sequential(*(tunable.Block() for _ in range(3))).eval()
    x = torch.randn(4, 8)
    with torch.no_grad():
        expected = model(x)
        graphs = []
        torch._dynamo.register_backend(lambda graph, _: graphs.append(graph) or graph, "kept")
        torch.testing.assert_close(
            applied(Plan(Regions.NESTED, backend="kept"), model)(x), expected
        )
    assert graphs[0].code.count("= self.subgraph_0") == 3


def test_freezing_reaches_its_own_model_and_no_other():
    inputs = []

    def counting(graph, examples):
        inputs.append(len(examples))
        return graph

    torch._dynamo.register_backend(counting)
    model, x = tunable.Dawdling().eval(), torch.randn(4, 8)
    other = copy.deepcopy(model)
    frozen = applied(Plan(Regions.WHOLE, backend="counting").adding(Option.FREEZING), model)
    with torch.no_grad():
        frozen(x)
        torch.compile(other, backend="counting")(x)
    assert inputs == [1, 3]  # The weight and the bias are constants in the first alone.
    _, variable, _ = torch_private.what_is_compiled(call := torch_private.compiled_modules()[model])
    assert variable in call.__code__.co_freevars


@pytest.mark.parametrize("tensors", [1, 12])
def test_the_dims_that_varied_are_dynamic_from_the_first_call(tensors):
    class Summing(nn.Module):
        def forward(self, parts):
            return torch.stack([part.sum() for part in parts])

    def graphs(plan):
        torch._dynamo.reset()
        torch_private.start_counting_compiles()
        model = applied(plan, Summing())
        for rows in (4, 6, 9):
            model([torch.ones(rows, 3) for _ in range(tensors)])
        return torch_private.graph_count()

    assert graphs(plain := Plan(Regions.WHOLE, backend="eager")) == 2
    varying = _folded(torch_private.varying_sources())
    assert len(varying) == 1 and varying[0].endswith(":0")
    assert graphs(replace(plain, shapes=Shapes.VARYING, varying=varying)) == 1


def test_packed_weights_count_as_memory():
    before = sum(torch_private.live_tensor_memory().values())
    packed = torch.ones(256, 256).to_mkldnn()
    assert sum(torch_private.live_tensor_memory().values()) - before >= 4 * packed.numel()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_of_a_held_step_gets_pages_of_its_own():
    weights = torch.ones(16 << 20, dtype=torch.uint8)
    built = BuiltStep()
    if not (child := os.fork()):
        before = psutil.Process().memory_full_info().uss
        built.memory = {weights.data_ptr(): built.memory[weights.data_ptr()]}
        built.take_over()
        os._exit(psutil.Process().memory_full_info().uss - before < len(weights))
    assert os.waitpid(child, 0)[1] == 0
