"""Finds scenarios: built-in ones by name, and users' by file."""

import copy
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from types import ModuleType
from typing import Any

from pt2bench import problem_files
from pt2bench.errors import InputError, located, unknown
from pt2bench.scenario import OTHER_TREE_VARIABLE, SCRATCH_VARIABLE, Scenario

CORE = ("compile-granularity", "jagged-embedding", "gauc")
TORCHREC = ("dlrm-step", "kjt-compile", "compile-path", "pipeline")
BUILT_IN = (*CORE, "jagged-attention", "jagged-layout", "triton-build", *TORCHREC)
USER_MODULE = "pt2bench_user_"
LIVE = "<live>:"
"""What stands before the name of an object from the caller's memory, in place of a file."""
PARCEL = "parcel"

live_scenarios: dict[str, Scenario[Any]] = {}
"""In the driver, those of the present call, by source."""


def parcel_folder() -> Path | None:
    """Return the folder of the caller's objects, in a worker of a call that has any."""
    if SCRATCH_VARIABLE not in os.environ:
        return None
    folder = Path(os.environ[SCRATCH_VARIABLE], PARCEL)
    return folder if folder.is_dir() else None


def load_scenario(source: str) -> Scenario[Any]:
    """Return the built-in scenario of that name, the one in that `.py` file, or a live one."""
    if parcel_folder() is not None:  # Before anything is imported, or a stream is read.
        importlib.import_module("pt2bench.live.parcel").opened()
    if source in live_scenarios:
        return live_scenarios[source]
    if source.startswith(LIVE):
        return importlib.import_module("pt2bench.live.scenarios").scenario_in(source)
    if problem_files.is_problem(source):
        source = problem_files.SCENARIO
    if source in BUILT_IN:
        return importlib.import_module(f"pt2bench.scenarios.{source.replace('-', '_')}").scenario
    if not source.endswith(".py"):
        raise unknown("scenario", source, BUILT_IN)
    found = {value for value in vars(import_file(source)).values() if isinstance(value, Scenario)}
    if len(found) != 1:
        raise InputError(f"{source} must define one pt2bench.Scenario; it has {len(found)}")
    scenario = found.pop()
    require_complete(scenario, source)
    return scenario


def require_complete(scenario: Scenario[Any], source: str) -> None:
    if scenario.make_batches is None:
        raise InputError(f"{source} has no @scenario.batches function")
    if scenario.baseline_name is None:
        raise InputError(f"{source} has no @scenario.baseline function")


def built_in(name: str) -> Scenario[Any]:
    """Return a copy of a built-in scenario, to which a file of yours can add variants."""
    if name not in BUILT_IN:
        raise unknown("scenario", name, BUILT_IN)
    scenario = copy.copy(load_scenario(name))
    scenario.variants = dict(scenario.variants)
    return scenario


def field_names(sources: Iterable[str]) -> set[str]:
    """Return the names of the fields of these scenarios' cases."""
    names: set[str] = set()
    for source in sources:
        names.update(field.name for field in fields(load_scenario(source).case_type))
    return names


def import_file(file: str) -> ModuleType:
    """Import a user's file once, with its folder and its repository on the import path."""
    path = Path(file).resolve()
    if not path.is_file():
        raise InputError(f"no such file: {file}")
    name = USER_MODULE + "".join(c if c.isalnum() else "_" for c in path.stem)
    if name in sys.modules and sys.modules[name].__file__ == str(path):
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    _extend_import_path(path)
    try:
        # Not through the bytecode cache, which misses an edit of equal size in the same second.
        code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
        exec(code, vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise InputError(f"cannot import {file}: {located(error, str(path))}") from error
    return module


def imported_files() -> list[str]:
    """Return the files that `import_file` has imported, in order."""
    return [
        str(module.__file__) for name, module in sys.modules.items() if name.startswith(USER_MODULE)
    ]


def _extend_import_path(file: Path) -> None:
    # A repository goes after the standard library, and before any installed copy of its package.
    position = len(sys.path)
    for index, folder in enumerate(sys.path):
        if "-packages" in folder:
            position = index
            break
    sys.path[position:position] = [str(root) for root in _source_roots(file)]
    sys.path.insert(0, str(file.parent))


def _source_roots(file: Path) -> list[Path]:
    """Return the folders from which the packages of the file's repository are imported."""
    repositories = (folder for folder in file.parents if (folder / ".git").exists())
    root = next(repositories, Path.cwd())
    if root not in file.parents:
        return []
    working_tree = os.environ.get(OTHER_TREE_VARIABLE, "").partition(os.pathsep)[0]
    if str(root) == working_tree:  # This is a side of `ab`, which has its own copy.
        return []
    return [folder for folder in (root / "src", root) if folder.is_dir()]
