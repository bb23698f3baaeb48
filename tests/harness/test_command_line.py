import json
import subprocess
import sys
import warnings

import pytest

import pt2bench
from pt2bench.cases import RUN_OPTIONS
from pt2bench.cli import bench as bench_group
from pt2bench.cli.measuring import parse_run_request
from pt2bench.cli.parsing import flags_of, parsed
from pt2bench.cli.surveying import describe_noise
from pt2bench.errors import unknown
from pt2bench.measure.plan import make_plan
from pt2bench.measure.request import Request
from pt2bench.registry import CORE
from support import ROOT, bench, bench_here

COMMANDS = bench_group.commands


def plan(line):
    return [one.named for one in make_plan(parse_run_request(line.split()))]


def arguments_of(command, *words):
    with parsed(COMMANDS[command], list(map(str, words)), name=command) as context:
        return context.params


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
    ("name", "value", "scenarios_with_it"),
    [("tolerance", 0.5, 3), ("backend", "eager", 3), ("batch", 3, 3), ("seed", 7, 2)],
)
def test_a_shared_flag_drops_none_of_the_core_scenarios(name, value, scenarios_with_it):
    planned = make_plan(Request(preset="smoke", flags={name: value}))
    assert {one.scenario.name for one in planned} == set(CORE)
    acted_on = {one.scenario.name for one in planned if one.named.params.get(name) == value}
    assert len(acted_on) == scenarios_with_it


def test_a_scenario_is_left_out_only_for_a_file_or_with_a_notice():
    with warnings.catch_warnings(action="error"):
        (case,) = plan(f"--model {ROOT}/examples/encoder_model.py:build --tolerance 0.5")
    assert case.name == "encoder_model.py:build tolerance=0.5"
    with pytest.warns(match="only jagged-embedding"):
        assert all(one.params["dim"] == 8 for one in plan("--preset smoke --dim 8"))
    with pytest.warns(match="jagged-layout has none"):
        assert len(plan("gauc jagged-layout --preset smoke --variant jagged")) == 1


@pytest.mark.parametrize("effort", [{"precision": 1}, {"budget": 5}])
def test_a_precision_or_a_budget_replaces_the_fixed_count_of_smoke(effort):
    (planned,) = make_plan(Request(["gauc"], preset="smoke", **effort))
    assert not planned.budget.processes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": []}, "empty list"),
        ({"processes": 2.5}, "whole number"),
        ({"race_budget": 2}, "unknown flag '--race-budget'"),
    ],
)
def test_python_refuses_an_option_that_could_not_act(tmp_path, options, message):
    with pytest.raises(pt2bench.InputError, match=message):
        pt2bench.run("gauc", results=tmp_path, **options)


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
        ("run jagged-layout --backend eager", "--backend would have no effect"),
        ("run gauc --processes 3 --precision 1", "--precision would have no effect"),
        ("run gauc --processes 3 --budget 9", "--budget would have no effect"),
        ("run --seed 1 --variant whole", "--seed would have no effect"),
        ("run --variant eager --variant plan", "has the variant plan"),
        ("run nothing.py", "no such file"),
        ("run gauc --tables 2", "unknown flag '--tables'; see `bench run --help`"),
        ("run gauc --weighted --no-weighted", "either --weighted or --no-weighted"),
        ("run gauc --weighted maybe", "true or false"),
        ("run gauc --threads", "requires an argument"),
        ("run gauc --race-budget 2", "unknown flag"),
        ("ab gauc --base . --gate-strict", "unknown flag"),
        ("nightly gauc --confirm-all", "unknown flag"),
        ("ab gauc", "Missing option '--base'"),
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
import sys
from pt2bench.cli import main
for command in {commands}:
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


def test_a_columns_flag_is_refused_without_a_log():
    done = bench("run", "gauc", "--user-column", "3", status=2)
    assert "--user-column has no effect without --data" in done.stderr


def test_help_fits_a_screen_and_shows_only_a_named_scenarios_flags(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    common = bench_here("run", "--help").stdout
    assert len(common.splitlines()) <= 25
    assert "--variant" in common and "--groups" not in common
    named = bench_here("run", "gauc", "-h").stdout
    assert "--variant" in named and "--groups" in named and "--tables" not in named
    assert "Commands:" in bench_here(status=2).stderr


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("--thraeds", "did you mean '--threads'?"),
        ("--Dim", "did you mean '--dim'?"),
        ("--dmi", "did you mean '--dim'?"),
        ("--tables", "choose from"),
        ("--rows", "choose from"),
    ],
)
def test_only_a_close_name_is_suggested(typed, hint):
    assert hint in str(unknown("flag", typed, ["--threads", "--dim", "--tasks", "--groups"]))


@pytest.mark.parametrize(
    ("words", "value"),
    [
        ("gauc --weighted", "true"),
        ("--weighted gauc", "true"),
        ("--no-weighted gauc", "false"),
        ("--weighted false,true gauc", "false,true"),
        ("gauc --case-weighted=no", "no"),
    ],
)
def test_a_switch_may_stand_before_a_scenario(words, value):
    request = parse_run_request(words.split())
    assert (request.scenarios, request.flags) == (["gauc"], {"weighted": value})


def test_an_options_value_is_not_taken_for_a_scenario():
    request = parse_run_request(["--case", "gauc", "--plan", "absent.py", "--tables", "2"])
    assert (request.scenarios, request.flags) == ([], {"plan": "absent.py", "tables": "2"})


@pytest.fixture
def clashing(tmp_path, monkeypatch):
    """A scenario whose fields are named like options."""
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "clashing.py"
    file.write_text(
        "import dataclasses, pt2bench\n"
        "fields = [('threshold', float, 0.1), ('precision', str, 'fp32'), ('threads', int, 7)]\n"
        "scenario = pt2bench.Scenario('clashing', dataclasses.make_dataclass('Case', fields))\n"
        "scenario.batches(lambda case: [1])\n"
        "scenario.baseline(lambda case: abs, name='plain')\n"
    )
    return file


def test_an_option_keeps_its_name_and_the_field_takes_the_case_prefix(clashing):
    given = arguments_of("nightly", clashing, "--threshold=2", "--case-threshold=9")
    assert (given["threshold"], given["request"].flags) == (0.02, {"threshold": "9"})
    # `run` has no such option, so there both spellings set the field.
    for flag in ("--threshold", "--case-threshold"):
        assert arguments_of("run", clashing, flag, 9)["request"].flags == {"threshold": "9"}
    assert "--case-precision NAME" in bench_here("run", clashing, "--help").stdout
    assert "--case-precision" in bench_here("list", clashing).stdout


def test_an_option_that_may_have_been_meant_for_a_field_says_so(clashing):
    with pytest.warns(match="--case-precision sets the field"):
        request = arguments_of("run", clashing, "--precision", 1)["request"]
    assert (request.precision, request.flags) == (1, {})
    with pytest.warns(match="sets the case's field too"):
        request = arguments_of("run", clashing, "--threads", 1)["request"]
    assert (request.threads, request.flags) == (1, {"threads": "1"})
    assert "--case-precision" in bench_here("run", clashing, "--precision=bf16", status=2).stderr


def test_the_options_that_a_printed_command_avoids_are_those_of_run():
    flags = flags_of(COMMANDS["run"].params) - {"--backend", "--tolerance"}
    assert {f"--{name}" for name in RUN_OPTIONS} == flags | {"--help"}


def test_a_nights_budget_is_for_its_pairs_as_in_ab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in (["nightly"], ["ab", "--base", sys.executable]):
        given = arguments_of(*words, "gauc", "--budget", 9)
        assert (given["budget"], given["request"].budget) == (9, None)
