"""A run is never silent for long, on a terminal or in a log."""

import io
import re
import sys

import pytest

from pt2bench import progress
from pt2bench.progress import Progress
from support import PLANTED, SMALL, bench_here, wait_for


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def often(monkeypatch):
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0.01)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.02)


def test_a_log_gets_whole_lines_while_nothing_else_happens(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    with Progress("compiling whole").shown():
        wait_for(lambda: sys.stderr.getvalue().count("compiling whole\n") >= 3)
    assert "\r" not in sys.stderr.getvalue()


def test_a_terminal_gets_one_line_that_is_cleared(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    shown = Progress("timing")
    with shown.shown():
        shown.set_estimate("a leads")
        wait_for(lambda: sys.stderr.getvalue().count("timing; so far, a leads") >= 2)
    assert "\n" not in sys.stderr.getvalue()
    assert re.search(r"\r +\r$", sys.stderr.getvalue())


def test_the_estimate_leaves_out_a_wrong_variant_and_a_fallback(tmp_path):
    file = tmp_path / "three.py"
    file.write_text(
        (PLANTED / "speeds.py").read_text()
        + "\n\nscenario.variant(lambda case: lambda x: x * 0 + 7, name='cheat')\n"
        + "scenario.variant(one, name='compiled')\n"
    )
    variants = [f"--variant={name}" for name in ("one", "other", "cheat", "compiled")]
    log = bench_here("run", file, *SMALL, *variants, "--results", tmp_path, status=1).stderr
    estimates = re.findall(r"so far, (\S+) is about [\d.]+× as fast as (\S+)", log)
    assert estimates and all(set(pair) == {"one", "other"} for pair in estimates)
