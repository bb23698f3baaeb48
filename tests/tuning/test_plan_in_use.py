"""What people do with a model and its optimizer after a plan."""

import copy
import io
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

from pt2bench.models import user_model
from pt2bench.models.compile_plan import Option, Plan, Regions, Shapes
from pt2bench.models.plan_source import source_of

WHOLE = Plan(Regions.WHOLE, backend="eager")
X = torch.linspace(-1, 1, 12).view(3, 4)
graphs = []


@torch._dynamo.register_backend
def baking(graph, examples):
    """As inductor's freezing does, it keeps a copy of each weight that became a constant."""
    graphs.append(graph)
    return copy.deepcopy(graph)


@torch._dynamo.register_backend
def noting(graph, examples):
    graphs.append(graph)
    return graph


FROZEN = Plan(Regions.WHOLE, backend="baking").adding(Option.FREEZING)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()
    graphs.clear()


def net(seed):
    torch.manual_seed(seed)
    blocks = (nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)) for _ in range(2))
    return nn.Sequential(*blocks).eval()


def defined_by(plan, model):
    defined = {}
    exec(source_of(plan, user_model.outline_of(model, user_model.find_blocks(model))), defined)
    return defined


def applied(plan, model):
    return defined_by(plan, model)["compile_model"](model)


def answer(model):
    with torch.no_grad():
        return model(X)


def saved(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("copied", [copy.deepcopy, saved, lambda one: AveragedModel(one).module])
@pytest.mark.parametrize(
    "plan",
    [
        WHOLE,
        FROZEN,
        Plan(Regions.LINEARS, backend="eager"),
        Plan(Regions.NESTED, backend="eager"),
        Plan(Regions.BLOCKS, Shapes.VARYING, varying=("L['x']:0",), backend="eager"),
    ],
    ids=lambda plan: plan.name(WHOLE),
)
def test_a_copy_runs_on_its_own_weights(plan, copied):
    model = applied(plan, net(0))
    answer(model)
    other = copied(model)
    other.load_state_dict(net(1).state_dict())
    torch.testing.assert_close(answer(other), answer(net(1)))
    torch.testing.assert_close(answer(model), answer(net(0)))


def train(model):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1, fused=True)
    model(X).square().sum().backward()
    optimizer.step()


def replace_data(model):
    model[0][0].weight.data = torch.ones(4, 4)


def merge_through_data(model):
    model[0][0].weight.data += 1


def load_twice(model):
    model.load_state_dict(net(1).state_dict(), assign=True)
    answer(model)
    model.load_state_dict(net(2).state_dict())


CHANGES = {
    "load": lambda model: model.load_state_dict(net(1).state_dict()),
    "train": train,
    "a buffer": lambda model: model[1][1].running_mean.add_(1),
    "new data": replace_data,
    "merged through .data": merge_through_data,
    "a row through .data": lambda model: model[0][0].weight.data[1].zero_(),
    "a buffer through .data": lambda model: model[1][1].running_mean.data.add_(1),
    "assign, then load": load_twice,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("regions", [Regions.WHOLE, Regions.BLOCKS])
def test_a_frozen_model_follows_its_weights(regions, change):
    model = applied(Plan(regions, backend="baking").adding(Option.FREEZING), net(0))
    eager = net(0)
    answer(model)
    change(model)
    change(eager)
    torch.testing.assert_close(answer(model), answer(eager))


@pytest.mark.parametrize("second", [FROZEN, FROZEN.without(Option.FREEZING)])
def test_a_plan_can_be_applied_again_after_new_weights(second):
    model = applied(FROZEN, net(0))
    answer(model)
    model.load_state_dict(net(1).state_dict())
    torch.testing.assert_close(answer(applied(second, model)), answer(net(1)))


def test_inductors_own_freezing_follows_them_too():
    model = applied(Plan(Regions.WHOLE).adding(Option.FREEZING), nn.Linear(4, 2))
    other = nn.Linear(4, 2)
    answer(model)
    model.load_state_dict(other.state_dict())
    torch.testing.assert_close(answer(model), answer(other))


def test_data_that_was_taken_before_the_first_call_is_followed_by_inductor():
    model = applied(Plan(Regions.WHOLE).adding(Option.FREEZING), nn.Linear(4, 2, bias=False))
    weight = model.weight.data
    answer(model)
    weight.fill_(2)
    torch.testing.assert_close(answer(model), X @ torch.full((4, 2), 2.0))


def test_a_forward_that_uses_data_still_compiles_whole():
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x.data) * self.weight.data.max()

    model = Scaled(4, 2)
    expected = answer(model)
    applied(Plan(Regions.WHOLE, backend="baking", fullgraph=True).adding(Option.FREEZING), model)
    torch.testing.assert_close([answer(model), answer(model)], [expected] * 2)
    assert len(graphs) == 1


def test_reading_data_keeps_a_model_frozen():
    model = applied(FROZEN, net(0))
    answer(model)
    model[0][0].weight.data.norm()
    answer(model)
    assert len(graphs) == 1


@pytest.mark.parametrize("frozen_first", [False, True])
def test_data_still_gets_round_autograd_in_training_and_in_other_models(frozen_first):
    model, other = applied(FROZEN, net(0)), net(0)
    if frozen_first:
        answer(model)
    for one in (model, other):
        loss = one(X).sum()
        one[1][0].weight.data.clamp_(-0.1, 0.1)
        loss.backward()
    torch.testing.assert_close(model[0][0].weight.grad, other[0][0].weight.grad)


def test_a_model_that_writes_to_its_own_buffer_stays_frozen():
    model = applied(FROZEN, net(0).train())
    for _ in range(3):
        answer(model)
    assert len(graphs) == 1


def test_two_threads_can_be_inside_a_plan_at_once():
    both_inside = threading.Barrier(2, timeout=60)

    def meeting(graph, examples):
        return lambda *args: (both_inside.wait(), graph(*args))[1]

    torch._dynamo.register_backend(meeting)
    model = applied(Plan(Regions.WHOLE, backend="meeting").adding(Option.FREEZING), net(0))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(answer, [model, model])
    torch.testing.assert_close([first, second], [answer(net(0))] * 2)
    assert not torch._inductor.config.freezing


@pytest.mark.parametrize("scheduler_first", [False, True])
def test_a_scheduler_steers_a_compiled_optimizer(scheduler_first):
    def trained(compile_optimizer):
        model = net(0)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        if not scheduler_first:
            compile_optimizer(optimizer)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
        if scheduler_first:
            compile_optimizer(optimizer)
        for _ in range(3):
            optimizer.zero_grad()
            model(X).square().sum().backward()
            optimizer.step()
            with warnings.catch_warnings(action="error"):
                scheduler.step()
        return model.state_dict()

    plan = Plan(Regions.NONE, backend="noting").adding(Option.OPTIMIZER)
    compile_optimizer = defined_by(plan, net(0))["compile_optimizer"]
    torch.testing.assert_close(trained(compile_optimizer), trained(lambda optimizer: optimizer))
    assert graphs


def test_a_plan_with_cuda_graphs_marks_each_step_once():
    plan = Plan(Regions.BLOCKS).adding(Option.CUDA_GRAPHS)
    model = applied(plan, net(0))
    with (
        mock.patch("torch.compiler.cudagraph_mark_step_begin") as mark,
        torch.compiler.set_stance("force_eager"),
    ):
        answer(model)
    assert mark.call_count == 1
    torch.testing.assert_close(answer(saved(model)), answer(net(0)))
