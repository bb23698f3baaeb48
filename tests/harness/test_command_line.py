import json
import subprocess
import sys

import pytest

import pt2bench
from pt2bench.cli import COMMANDS
from pt2bench.cli.options import Parser
from pt2bench.cli.surveying import describe_noise
from pt2bench.measure.plan import make_plan
from support import ROOT, bench


def plan(line):
    return [one.named for one in make_plan(Parser("run").parse_request(line.split())[0])]


def test_a_comma_list_sweeps_and_a_colon_joins_a_stream():
    cases = plan(
        "--preset smoke --gqa compile-granularity --seq-lens 8:16,32 --fullgraph true,false"
    )
    assert {(one.case.seq_lens, one.case.fullgraph, one.case.gqa) for one in cases} == {
        (lengths, fullgraph, True) for lengths in ((8, 16), (32,)) for fullgraph in (True, False)
    }
    assert cases[0].name == "llama-tiny seq_lens=8:16 gqa=true fullgraph=true"


def test_an_override_keeps_names_true_and_drops_duplicates():
    cases = plan("jagged-embedding --preset full --step sgd --rows 10")
    assert len(cases) == 21  # Of 31: five shapes each had three steps.
    assert all("step=sgd" in one.name and one.params["step"] == "sgd" for one in cases)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu", "did you mean 'run'"),
        ("run guac", "did you mean 'gauc'"),
        ("run gauc --variant jaged", "did you mean 'jagged'"),
        ("run gauc --wieghting equal", "did you mean '--weighting'"),
        ("run gauc --weighting impresions", "did you mean 'impressions'"),
        ("run gauc --preset quik", "did you mean 'quick'"),
        ("run gauc --groups 0", "at least 1"),
        ("run gauc --groups many", "whole number"),
        ("run gauc --data nothing.csv", "No such file"),
        ("run gauc --data x.csv --groups 5", "no effect with --data"),
        ("run gauc --threads 0", "--threads"),
        ("run gauc --shard 3/2", "I/N"),
        ("run gauc --resume", "no results folder"),
        ("run jagged-embedding --rows 4000000000", "needs about"),
        (
            "run jagged-embedding --dim 1,2,3,4,5,6,7,8 --bag 1,2,3,4,5,6,7 --seed 1,2,3,4,5,6",
            "1,008 cases",
        ),
        ("run --model model.py", "FILE.py:FACTORY"),
        ("run nothing.py", "no such file"),
        ("show", "no results folder"),
        ("ab --base nowhere", "not a git ref"),
    ],
)
def test_bad_usage_is_named_and_stores_nothing(tmp_path, line, message):
    assert message in bench(*line.split(), cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_only_workers_import_torch():
    fixture = str(ROOT / "tests/fixtures/schema-1")
    commands = [["list"], ["show", fixture], ["compare", fixture, fixture]]
    commands += [[command, "--help"] for command in COMMANDS]
    program = f"""
import contextlib, sys
from pt2bench.cli import main
for command in {commands}:
    with contextlib.suppress(SystemExit):
        assert main(command) == 0
assert not {{"torch", "pandas", "scipy"}} & sys.modules.keys()
"""
    assert (
        subprocess.run([sys.executable, "-c", program], stdout=subprocess.DEVNULL).returncode == 0
    )


def test_the_example_scenario_from_python_with_a_profile(tmp_path):
    example = ROOT / "examples/softmax_scenario.py"
    options = {"preset": "smoke", "processes": 2, "threads": 1, "backend": "aot_eager"}
    frame = pt2bench.run(example, width=[8, 24], results=tmp_path, profile=True, **options)
    assert list(frame["status"]) == ["ok"] * 4
    assert [params["width"] for params in frame["params"]] == [8, 8, 24, 24]
    (folder,) = tmp_path.glob("*/*/profiles/softmax_width=8*_compiled")
    events = json.loads((folder / "rank0.trace.json").read_text())["traceEvents"]
    assert any("Torch-Compiled Region" in event["name"] for event in events)
    assert "dynamo_start" in next(folder.glob("torch_trace/*.log")).read_text()


def test_doctor_warns_of_noise():
    assert describe_noise(2, 0.01).startswith("ok")
    assert describe_noise(60, 0.01).startswith("warning")
    assert describe_noise(2, 0.3).startswith("warning")
