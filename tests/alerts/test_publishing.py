import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

from support import ROOT, bench, commit_all, git, make_row, store_run

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Twelve nights on one commit. A torch upgrade on the seventh slows the row and recompiles."""
    folder = tmp_path_factory.mktemp("results")
    for day in range(12):
        late = day >= 6
        row = make_row(latency_s=(1.5 if late else 1) + day % 3 / 200, recompiles=int(late))
        versions = {"python": "3.11.7", "torch": "2.14.1" if late else "2.13.0"}
        store_run(folder, [row, make_row(HOSTILE, reason=HOSTILE)], day, versions=versions)
    return folder


def test_history_says_what_changed(results):
    (series,) = json.loads(
        bench("history", "eager", "--results", results, "--format", "json").stdout
    )
    points = [
        (point["metric"], point["index"], point["changed"]) for point in series["change_points"]
    ]
    assert points == [
        (metric, 6, ["torch 2.13.0 → 2.14.1"]) for metric in ("latency_s", "recompiles")
    ]


def test_the_report_is_one_inert_file(results, tmp_path):
    bench("report", "--results", results, "--output", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and "torch 2.13.0 → 2.14.1" in page
    assert not re.search(r"<script|<link|src=|href=|url\(", page)


def asv(*arguments, cwd, **environment):
    environment |= {"HOME": str(cwd), "XDG_CACHE_HOME": str(Path.home() / ".cache")}
    command = [sys.executable, "-m", "asv", *arguments]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_asv_publishes_a_point_for_each_run(results, tmp_path):
    for _ in range(2):
        bench("export", "--results", results, "--asv", tmp_path)
    asv("publish", cwd=tmp_path)
    (graph,) = (tmp_path / "html/graphs").glob("branch-*/**/demo.track_latency.json")
    assert [round(values[0], 1) for _, values in json.loads(graph.read_text())] == [1] * 6 + [
        1.5
    ] * 6
    assert "torch-2.14.1-run7" in json.loads((tmp_path / "html/index.json").read_text())["tags"]
    assert (
        "not an earlier export"
        in bench("export", "--results", results, "--asv", results, status=2).stderr
    )


@pytest.mark.slow
def test_the_real_asv_checks_runs_compares_and_publishes(tmp_path):
    for name in ("benchmarks", "kernels", "tools"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "asv.conf.json", tmp_path)
    git(tmp_path, "init", "--quiet")
    commit_all(tmp_path)
    scenario = tmp_path / "benchmarks/pt2bench/scenarios/gauc/case.py"
    scenario.write_text(scenario.read_text().replace("groups=32,", "groups=16,"))
    commit_all(tmp_path)
    options = "--preset smoke --processes 2 --threads 1 --variant jagged"
    shared = {
        "cwd": tmp_path,
        "PT2BENCH_ASV_OPTIONS": options,
        "PT2BENCH_HOST_PYTHON": sys.executable,
    }
    asv("machine", "--yes", **shared)
    assert "No problems found" in asv("check", **shared)
    assert "gauc.track_latency" in asv("run", "HEAD^!", **shared)
    asv("continuous", "HEAD^", "HEAD", "--bench", "peak_memory", "--no-interleave-rounds", **shared)
    stored = [
        json.loads(file.read_text()) for file in tmp_path.glob(".asv/results/*/*-virtualenv*")
    ]
    peaks = {one["results"]["suites.gauc.track_peak_memory"][0][0] for one in stored}
    assert len(peaks) == 2, "each commit's own code must have run"
    asv("publish", **shared)
    index = json.loads((tmp_path / ".asv/html/index.json").read_text())
    assert index["benchmarks"]["suites.gauc.track_latency"]["unit"] == "seconds"


def test_the_site_has_an_index_whose_links_lead_somewhere(results, tmp_path):
    shutil.copytree(results, tmp_path / "stored" / "a <job>")
    bench("site", "--results", "stored", cwd=tmp_path)
    index = (tmp_path / "site/index.html").read_text()
    links = [unquote(link) for link in re.findall(r'href="(.*?)"', index)]
    assert len(links) == 2 and all((tmp_path / "site" / link).is_file() for link in links)
    assert "a &lt;job&gt;" in index and "2.14.1" in index


def test_results_survive_on_their_branch(tmp_path):
    git(tmp_path, "init", "--quiet", "--bare", "origin")
    script = ROOT / "tools/results_branch.sh"
    for night in ("one", "two"):
        git(tmp_path, "clone", "--quiet", "origin", night)
        commit_all(tmp_path / night)
        subprocess.run([script, "fetch", "stored"], cwd=tmp_path / night, check=True)
        (tmp_path / night / "stored" / night).touch()
        subprocess.run([script, "push", "stored"], cwd=tmp_path / night, check=True)
    assert git(tmp_path / "origin", "ls-tree", "--name-only", "bench-results").split() == [
        "one",
        "two",
    ]
