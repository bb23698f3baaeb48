"""A user's repository, whose package's settings decide how its scenario behaves."""

import json
import os

from support import commit_all, git

SCENARIO = """
import time
from dataclasses import dataclass
from pt2bench import Scenario
from shop import settings

@dataclass(frozen=True)
class Case:
    backend: str = "eager"

scenario = Scenario("mine", Case, version=settings.VERSION)

@scenario.batches
def batches(case):
    import torch
    return [torch.ones(3), torch.ones(4)]

@scenario.baseline
def step(case):
    import torch
    add = lambda x: x + settings.ADDED
    if settings.DYNAMIC is not None:
        add = torch.compile(add, backend="eager", dynamic=settings.DYNAMIC)
    return lambda x: time.sleep(settings.SECONDS) or add(x)
"""
FILE = "perf/scenario.py"
PAIRED = ["--preset", "smoke", "--threads", "1"]
USUAL = {"SECONDS": 0.005, "DYNAMIC": None, "ADDED": 1, "VERSION": 1}

FAKE_GH = """#!/usr/bin/env python3
import json, pathlib, sys
file = pathlib.Path(sys.argv[0] + ".json")
issues = json.loads(file.read_text()) if file.exists() else []
action = sys.argv[2]
if action == "list":
    found = [issue for issue in issues if "closed" not in issue]
    print(json.dumps([one for one in found if "author" not in one or "@me" not in sys.argv]))
elif action == "comment":
    issues[int(sys.argv[3]) - 1].setdefault("comments", []).append(sys.stdin.read())
elif action == "create":
    issues.append({"number": len(issues) + 1, "title": sys.argv[4], "body": sys.stdin.read()})
elif action == "edit":
    issues[int(sys.argv[3]) - 1]["body"] = sys.stdin.read()
else:
    issues[int(sys.argv[3]) - 1]["closed"] = sys.argv[5]
file.write_text(json.dumps(issues))
"""


def plant(repo, **settings):
    lines = (f"{name} = {settings.get(name.lower(), usual)}\n" for name, usual in USUAL.items())
    (repo / "shop/settings.py").write_text("".join(lines))


def commit(repo, **settings):
    plant(repo, **settings)
    commit_all(repo)
    return git(repo, "rev-parse", "HEAD")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def new_repository(folder, files):
    write(folder, files)
    git(folder, "init", "--quiet", "--initial-branch", "main")
    commit_all(folder)
    return folder


def add_submodule(repo, library, path):
    submodule = ("-c", "protocol.file.allow=always", "submodule", "--quiet")
    git(repo, *submodule, "add", library, path)
    git(repo, *submodule, "update", "--init", "--recursive")
    commit_all(repo)


def make_repository(repo, **settings):
    for folder in ("perf", "shop"):
        (repo / folder).mkdir(parents=True)
    git(repo, "init", "--quiet", "--initial-branch", "main")
    (repo / FILE).write_text(SCENARIO)
    (repo / ".gitignore").write_text("__pycache__\n")
    commit(repo, **settings)
    return repo


def stand_in_for_gh(folder, monkeypatch):
    """Gives a function that lists the issues. One with an `author` is somebody else's."""
    (folder / "gh").write_text(FAKE_GH)
    (folder / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return lambda: json.loads((folder / "gh.json").read_text())


def regressions(verdicts):
    return {v["metric"]: v for v in verdicts if v["verdict"] == "regression"}
