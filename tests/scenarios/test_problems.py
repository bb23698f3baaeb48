"""Problems in KernelBench's format, and their candidates."""

import subprocess
import sys

import pytest
import torch

import pt2bench
from pt2bench.errors import InputError, Unsupported
from pt2bench.measure.plan import make_plan
from pt2bench.measure.request import Request
from pt2bench.scenarios.compile_granularity import steps
from pt2bench.scenarios.compile_granularity.case import Case, prepare
from support import ROOT, mismatch, run_rows, shared_workers

EXAMPLE = ROOT / "examples" / "swiglu_problem.py"
PROBLEM = """\
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.norm = nn.BatchNorm1d(width)

    def forward(self, x, scale):
        return self.norm(self.linear(x)) * scale

rows = 256

def get_inputs():
    return [torch.randn(rows, 64), 0.5]

def get_init_inputs():
    return [64]
"""
CANDIDATE = """\
import functools
import torch
from torch import nn

torch.rand(3)
{top}

class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.renamed = nn.Linear(width, width)

    {decorator}
    def forward(self, x, scale):
        {first}
        y = self.renamed(x).view(rows, -1)
        return (y - y.mean(0)) / (y.var(0, correction={correction}) + 1e-5).sqrt() * scale
"""


@pytest.fixture
def problem(tmp_path):
    file = tmp_path / "19_Linear_Norm.py"
    file.write_text(PROBLEM)
    return file


def candidate_beside(problem, top="", decorator="", first="", correction=0):
    file = problem.with_name("new.py")
    parts = {"top": top, "decorator": decorator, "first": first, "correction": correction}
    file.write_text(CANDIDATE.format(**parts))
    return file


def answers_of(problem, candidate):
    case = prepare(Case(model=str(problem), candidate=str(candidate)))
    batch = next(steps.stream(case))
    both = [steps.candidate(case), steps.reference_for_a_candidate(case)]
    return [step.answer(step(batch)) for step in both]


def test_a_problem_runs_from_python_beside_its_own_candidate(tmp_path):
    options = {"preset": "smoke", "processes": 2, "threads": 1, "backend": "eager"}
    with shared_workers():
        rows = pt2bench.run(EXAMPLE, results=tmp_path, **options)
    assert dict(zip(rows["variant"], rows["status"], strict=True)) == {
        "eager": "ok",
        "whole": "ok",
        "candidate": "ok",
    }


def test_a_candidate_has_the_models_weights_mode_and_globals(problem):
    assert mismatch(*answers_of(problem, candidate_beside(problem))) is None


@pytest.mark.parametrize(
    ("parts", "status", "cause"),
    [
        ({"correction": 1}, "wrong", "output is off"),
        ({"decorator": "@functools.cache"}, "error", "stores its answers"),
        ({"top": "import no_such_kernels"}, "error", "new.py:6: ModuleNotFoundError"),
    ],
)
def test_a_bad_candidate_gets_its_status(tmp_path, problem, parts, status, cause):
    flags = ["--candidate", candidate_beside(problem, **parts), "--variant", "candidate"]
    (row,) = run_rows(tmp_path / "results", problem, *flags, status=1)
    assert row["status"] == status and cause in row["reason"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without CUDA")
@pytest.mark.parametrize(
    "parts",
    [
        {"first": "assert x.is_cuda"},
        {"first": "x = x.cuda()"},
        {"top": "TABLE = torch.ones(1, device='cuda')"},
        {"top": "build = lambda: load_inline('add', '', cuda_sources='__global__ void f() {}')"},
        {"top": "if False:\n    @triton.jit\n    def kernel(): pass"},
    ],
)
def test_a_candidate_that_needs_cuda_is_unsupported(problem, parts):
    with pytest.raises(Unsupported, match="needs CUDA"):
        answers_of(problem, candidate_beside(problem, **parts))


def test_a_slip_in_a_line_about_cuda_is_the_candidates_fault(problem):
    with pytest.raises(Exception, match=r"new.py:\d+: NameError") as raised:
        answers_of(problem, candidate_beside(problem, first="cuda.check(x)"))
    assert not isinstance(raised.value, Unsupported | InputError)


def test_a_problem_is_the_same_case_however_it_is_named(problem):
    (bare,) = make_plan(Request([str(problem)]))
    (flagged,) = make_plan(Request(flags={"model": str(problem)}))
    assert bare.named == flagged.named
    assert bare.named.name == "19_Linear_Norm.py:Model"
    assert len(make_plan(Request([str(problem), str(EXAMPLE)]))) == 2


def test_a_problem_and_a_second_model_are_refused(problem):
    with pytest.raises(InputError, match="leave out --model"):
        Request([str(problem)], flags={"model": "other.py:build"})
    with pytest.raises(InputError, match="leave out model="):
        pt2bench.run(problem, model="other.py:build")


def test_planning_a_problem_imports_no_torch(problem):
    code = (
        "import sys; from pt2bench.cli.measuring import parse_run_request;"
        "from pt2bench.measure.plan import make_plan;"
        "assert make_plan(parse_run_request(sys.argv[1:])); sys.exit('torch' in sys.modules)"
    )
    words = [problem, "--candidate", candidate_beside(problem)]
    assert subprocess.run([sys.executable, "-c", code, *words]).returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "fields", "cause"),
    [
        ("get_init_inputs", "sizes", {}, "lacks get_init_inputs"),
        ("rows = 256", "rows = 2**40", {}, "take 256 TiB"),
        ("[torch.randn(rows, 64), 0.5]", "torch.ones(2)", {}, "a list of arguments"),
        ("[64]", "[]", {}, r"Model\(\) in .* raised TypeError"),
        ("", "", {"candidate": __file__}, "does not define ModelNew"),
        ("", "", {"candidate": str(EXAMPLE), "mode": "train"}, "only in inference"),
    ],
)
def test_a_bad_problem_is_refused_with_its_cause(problem, old, new, fields, cause):
    problem.write_text(PROBLEM.replace(old, new))
    with pytest.raises(InputError, match=cause):
        steps.stream(prepare(Case(model=str(problem), **fields)))
