"""The reasoning of the search, on made-up evidence."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pt2bench import InputError
from pt2bench.jobs.tune.culprits import smallest_culprits
from pt2bench.jobs.tune.goal import Goal
from pt2bench.jobs.tune.proposals import Outcome, Strategy
from pt2bench.jobs.tune.scoreboard import Scoreboard
from pt2bench.measure.measurements import Measurements
from pt2bench.measure.rounds import Rounds
from pt2bench.models.compile_plan import Option, Plan, Regions
from pt2bench.models.outline import Outline, is_within
from pt2bench.protocol import Counts, Diagnostics
from pt2bench.units import parse_bytes
from support import add_round

EAGER, WHOLE = Plan(Regions.NONE), Plan(Regions.WHOLE)
FROZEN = WHOLE.adding(Option.FREEZING)
BLOCKS = [f"layers.{number}" for number in range(12)]
KINDS = {"": "Net", "layers": "ModuleList"}
for block in BLOCKS:
    KINDS |= {block: "Block", f"{block}.mlp": "Mlp", f"{block}.mlp.up": "Linear"}
    KINDS |= {f"{block}.norm": "Norm"}
OUTLINE = Outline(KINDS, BLOCKS, [f"{b}.mlp.up" for b in BLOCKS], [], uncalled=["layers"])


def compiles(paths, module):
    return any(is_within(module, path) for path in paths)


@settings(deadline=None, derandomize=True)
@given(st.sampled_from([path for path in KINDS if path != "layers"]))
def test_any_one_faulty_module_is_found_in_few_probes(faulty):
    probes = []

    def fails(paths):
        probes.append(paths)
        return compiles(paths, faulty)

    assert smallest_culprits(OUTLINE, [""], fails) == [faulty]
    assert len(probes) <= 14
    rest = replace(WHOLE, left_eager=(faulty,)).modules(OUTLINE)
    leaves = [path for path, kind in KINDS.items() if kind in ("Linear", "Norm")]
    assert not compiles(rest, faulty) and all(compiles(rest, p) for p in leaves if p != faulty)


def test_a_faulty_class_is_found_at_once():
    norms = [f"{block}.norm" for block in BLOCKS]
    found = smallest_culprits(OUTLINE, BLOCKS, lambda paths: any(compiles(paths, n) for n in norms))
    assert found == norms


def test_modules_that_fail_only_together_are_named_together():
    pair = ["layers.3.mlp", "layers.3.norm"]
    assert smallest_culprits(OUTLINE, [""], lambda ps: all(compiles(ps, p) for p in pair)) == pair


def proposed(whole, outline=OUTLINE, **setting):
    strategy = Strategy(WHOLE, outline, outcomes=[Outcome(EAGER, 1), whole], **setting)
    proposals = strategy.proposals(whole if whole.works else None)
    return [one.plan.name(WHOLE) for one in proposals if not one.plan.is_exported]


def test_cheap_plans_come_before_plain_compile():
    def first(**setting):
        strategy = Strategy(WHOLE, OUTLINE, outcomes=[Outcome(EAGER, 1)], **setting)
        return [one.plan.name(WHOLE) for one in strategy.proposals(None)]

    assert first() == ["onnxruntime", "openvino", "whole"]
    assert first(wants_quick_start=True) == ["onnxruntime", "openvino", "aot-inductor"]
    assert first(trains=True, optimizer_options=["fused", "foreach"])[0] == "eager+fused"
    assert first(trains=True, optimizer_options=["foreach"])[0] == "eager+foreach"
    generating = first(generates=True, can_change_cache=True)
    assert generating[0] == "eager+static-cache"
    assert generating[-2:] == ["whole+dynamic+freezing", "whole"]


def test_each_kind_of_evidence_suggests_its_plan_first():
    whole = Outcome(WHOLE, 10)
    recompiled = replace(whole, varying=["L['x']:0"])
    assert proposed(whole)[0] == "whole+freezing+cpp"
    assert proposed(recompiled)[0] == "whole+varying+freezing+cpp"
    assert proposed(replace(whole, broken_classes=["Net"]))[0] == "unbroken"
    assert proposed(replace(whole, hit_the_limit=True))[0] == "whole+dynamic"
    assert proposed(Outcome(Plan(Regions.BLOCKS), 9, hit_the_limit=True))[0] == "per-block+isolated"
    assert proposed(replace(whole, works=False, culprits=["layers.2"]))[0] == "whole+skip-1"
    assert proposed(whole, counts_compile_time=True)[:2] == ["per-block", "per-linear"]
    assert proposed(whole, on_gpu=True)[0] == "whole+cuda-graphs"
    assert proposed(whole, trains=True, has_optimizer=True)[0] == "whole+optimizer"
    assert proposed(replace(whole, over_memory=True), trains=True)[0] == "whole+recompute-half"
    assert proposed(whole, replace(OUTLINE, convolutions=["stem"]))[0] == "eager+channels-last"
    assert "whole+static" in proposed(recompiled, replace(OUTLINE, shapes_recur=True))


def test_no_plan_is_proposed_that_would_mislead():
    recompiled = Outcome(WHOLE, 10, varying=["L['x']:0"])
    assert not any("static" in name for name in proposed(recompiled))
    for setting in ({"trains": True}, {"takes_gradients": True}):
        assert not any("freezing" in name for name in proposed(recompiled, **setting))


class Entrant:
    has_time = True
    objection = None
    needs_proof = False

    def __init__(self, plan, compile_seconds=0, peak=100, live_bytes=0, graphs=1):
        self.plan = plan
        self.name = plan.name(WHOLE)
        self.compile_seconds = compile_seconds
        self.diagnostics = Diagnostics([], [], live_bytes)
        self.measurements = Measurements(1, counts=Counts(graphs, 0, [], 0, []), peak_bytes=peak)


def board_of(searched, fresh=None, noise=0.005, **goal):
    board, draw = Scoreboard(Goal(300, **goal), list(searched)), np.random.default_rng(0)
    for rounds, times in ((board.searching, searched), (board.confirming, fresh or searched)):
        for _ in range(8):
            noisy = {one: s * math.exp(draw.normal(0, noise)) for one, s in times.items()}
            drift = draw.uniform(1, 2)
            add_round(rounds, {one: drift * seconds for one, seconds in noisy.items()})
    board.winner = board.leader()
    return board


def test_plans_that_ran_in_other_rounds_are_placed_without_their_drift():
    entrants, rounds = [Entrant(WHOLE) for _ in range(5)], Rounds()
    for number in range(12):
        present = {0, 1 + number // 3, max(number // 3, 1)}
        add_round(rounds, {entrants[at]: (1 + at) * (1 + number) for at in present})
    latencies = rounds.latencies(entrants)
    found = [latencies[one] / latencies[entrants[0]] for one in entrants]
    assert found == pytest.approx([1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("fresh", "noise", "chosen"), [(7, 0.005, 2), (8.4, 0.005, 1), (7.8, 0.1, 1)]
)
def test_a_winner_must_be_borne_out_by_fresh_samples(fresh, noise, chosen):
    entrants = [Entrant(plan) for plan in (EAGER, WHOLE, FROZEN)]
    searched, confirmed = (dict(zip(entrants, (20, 8, s), strict=True)) for s in (5, fresh))
    board = board_of(searched, confirmed, noise)
    assert board.winner is entrants[2] and board.choice() is entrants[chosen]


def test_a_condition_must_earn_its_place():
    eager, whole, frozen = (Entrant(plan) for plan in (EAGER, WHOLE, FROZEN))
    assert board_of({eager: 10, whole: 8, frozen: 7.96}, noise=0).choice() is whole


@pytest.mark.parametrize(
    ("goal", "chosen"),
    [
        ({}, 2),
        ({"steps": 100}, 0),
        ({"steps": 10_000}, 1),
        ({"steps": 1_000_000}, 2),
        ({"max_memory": 150}, 1),
        ({"max_memory": 1}, 1),
    ],
)
def test_the_goal_decides(goal, chosen):
    entrants = [Entrant(EAGER), Entrant(WHOLE, 10, peak=90), Entrant(FROZEN, 60, live_bytes=100)]
    board = board_of(dict(zip(entrants, (0.010, 0.008, 0.006), strict=True)), **goal)
    assert board.choice() is entrants[chosen]


def test_a_lead_within_the_noise_is_not_recommended():
    for noise, chosen in ((0.1, 0), (0.005, 1)):
        entrants = [Entrant(EAGER), Entrant(WHOLE)]
        board = board_of(dict(zip(entrants, (1.06, 1), strict=True)), noise=noise)
        assert board.winner is entrants[1] and board.choice() is entrants[chosen]


def test_a_plan_that_is_not_proven_is_never_chosen_even_if_the_search_is_cut_short():
    eager, whole, lossy = Entrant(EAGER), Entrant(WHOLE), Entrant(Plan.named("eager+int8", WHOLE))
    lossy.needs_proof = True
    board = board_of({eager: 10, whole: 8, lossy: 2})
    assert board.winner is lossy and board.choice() is whole
    board.winner = None
    assert board.choice() is whole


def test_a_plan_that_compiled_nothing_cannot_win():
    eager, whole = Entrant(EAGER), Entrant(WHOLE, graphs=0)
    assert board_of({eager: 10, whole: 9}).choice() is eager


@pytest.mark.parametrize(
    ("text", "size"),
    [("512MiB", 512 << 20), ("2GB", 2e9), ("1.5 g", 3 << 29), ("100", 100), (1e6, 1e6), ("7B", 7)],
)
def test_sizes(text, size):
    assert parse_bytes(text, "--max-memory") == size


@pytest.mark.parametrize("text", ["", "-1GB", "lots", "1,5GB", "nan"])
def test_a_bad_size_is_named(text):
    with pytest.raises(InputError, match="--max-memory takes a size"):
        parse_bytes(text, "--max-memory")
