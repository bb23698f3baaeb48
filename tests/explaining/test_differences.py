"""From two profiles to causes, on made-up times."""

import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pt2bench.measure.explaining.differences import causes_of_memory, causes_of_time
from pt2bench.measure.explaining.matching import groups_of
from pt2bench.measure.explaining.profiles import Facts, Turn
from pt2bench.parts import FUSED, Part, Site

EVENT_COST = 2e-6


def site(module="norm", line=1, code=None):
    return Site(module, "Norm", f"model.py:{line}", code or f"line {line}")


def part(operator, *sites):
    return Part(None, operator, sites or (site(),))


def profile(milliseconds, draw, shapes=None, events=None, noise=0.02):
    """Gives eight rounds of these parts. The profiler adds to each for its events."""
    events = dict.fromkeys(milliseconds, 1) | (events or {})
    facts = {one: Facts(1, ((shapes or {}).get(one, "[8]"),), 0) for one in milliseconds}
    rounds = []
    for _ in range(8):
        speed = draw.gauss(1e-3, 1e-3 * noise)
        plain = {one: time * speed * draw.gauss(1, noise) for one, time in milliseconds.items()}
        seconds = {one: plain[one] + EVENT_COST * events[one] for one in plain}
        rounds.append([Turn(sum(plain.values()), sum(seconds.values()), seconds, events)])
    return SimpleNamespace(facts=facts, rounds=rounds)


def explain(before, after, seed=0, old=None, new=None):
    draw = random.Random(seed)
    profiles = profile(before, draw, **old or {}), profile(after, draw, **new or {})
    step = sum(before.values()) / 1000
    return causes_of_time(*profiles, step, difference=sum(after.values()) / 1000 - step)


USUAL = {part("aten::mm", site(f"layer_{line}", line)): 1.0 for line in range(100, 130)}


def test_a_new_operator_is_named_with_its_interval_and_the_parts_add_up():
    found = explain(USUAL, USUAL | {part("aten::sort", site(line=14)): 3.0})
    (cause,) = found.causes
    assert (cause["operator"], cause["module"], cause["line"]) == (
        "aten::sort",
        "norm",
        "model.py:14",
    )
    assert cause["change"] == "new" and 0 < cause["seconds_low"] < 0.003 < cause["seconds_high"]
    assert cause["seconds"] + found.unexplained == pytest.approx(0.003)
    assert cause["share"] == pytest.approx(1, abs=0.05)


def test_unchanged_code_gets_no_cause():
    assert sum(bool(explain(USUAL, USUAL, seed).causes) for seed in range(60)) <= 3


@pytest.mark.parametrize(
    "moved",
    [
        site(line=50, code="line 1"),
        site(code="renamed = f(x)"),
        site(module="layer_norm"),
        site("other", 70, "all else"),
    ],
)
def test_code_that_moved_or_was_renamed_is_no_cause(moved):
    found = explain(USUAL | {part("aten::sort"): 5.0}, USUAL | {part("aten::sort", moved): 5.0})
    assert found.causes == []


def test_a_wider_shape_is_described():
    mm = part("aten::mm")
    shapes = {"old": {"shapes": {mm: "[64, 256]"}}, "new": {"shapes": {mm: "[64, 512]"}}}
    (cause,) = explain(USUAL | {mm: 1.0}, USUAL | {mm: 2.0}, **shapes).causes
    assert cause["change"] == "on [64, 512] where it was [64, 256]"


def test_the_profilers_cost_is_no_cause():
    many = {"events": {part("aten::add"): 2000}}
    same = USUAL | {part("aten::add"): 1.0}
    assert explain(same, same, old={"events": {part("aten::add"): 1}}, new=many).causes == []


def test_a_fused_kernel_is_set_against_what_it_replaced():
    first, second = site(line=1), site(line=2)
    eager = {part("aten::pow", first): 3.0, part("aten::mul", second): 1.0}
    fused = {part(FUSED + "mul, pow", first, second): 1.0}
    (cause,) = explain(USUAL | eager, USUAL | fused).causes
    assert (cause["operator"], cause["line"], cause["other_lines"]) == (
        "aten::pow",
        "model.py:1",
        1,
    )
    assert cause["seconds"] == pytest.approx(-0.003, rel=0.05)


def test_a_fused_kernel_that_grew_is_charged_to_its_new_line():
    old = (site(line=1)._replace(nodes=9), site(line=2))
    before = {part(FUSED + "mul", *old): 1.0}
    after = {part(FUSED + "mul, sin", *old, site("act", 9)): 4.0}
    (cause,) = explain(USUAL | before, USUAL | after).causes
    assert (cause["module"], cause["line"]) == ("act", "model.py:9")


def test_memory_is_named_in_bytes():
    before = SimpleNamespace(facts={part("aten::mm"): Facts(1, ("[8]",), 1000)})
    after = SimpleNamespace(facts=before.facts | {part("aten::clone"): Facts(1, ("[8]",), 500)})
    found = causes_of_memory(before, after, peak=1000, difference=500)
    (cause,) = found.causes
    assert (cause["operator"], cause["bytes"], cause["seconds"]) == ("aten::clone", 500, None)
    assert found.unexplained == 0


SITES = st.builds(site, st.sampled_from(["a", "a.b", "c", None]), st.integers(1, 4))
PARTS = st.builds(
    Part,
    st.sampled_from([None, "backward"]),
    st.sampled_from([None, "aten::mm", "aten::add", "graph break"]),
    st.lists(SITES, max_size=3).map(tuple),
)
FACTS = st.dictionaries(PARTS, st.sampled_from([Facts(1, (one,), 0) for one in ("[1]", "[2]")]))


@given(FACTS, FACTS)
def test_each_part_is_in_exactly_one_group(before, after):
    groups = groups_of(before, after)
    for side, facts in (("before", before), ("after", after)):
        grouped = [one for group in groups for one in getattr(group, side)]
        assert len(grouped) == len(facts) and set(grouped) == set(facts)
