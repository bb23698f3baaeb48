"""A side of a comparison: a git ref, a folder or an interpreter, made into a place to run."""

import contextlib
import dataclasses
import importlib.util
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pt2bench.cases import parameters
from pt2bench.environment import git
from pt2bench.errors import InputError
from pt2bench.processes.pool import WorkerPool
from pt2bench.scenario import OTHER_TREE_VARIABLE, Scenario

PACKAGES = ("pt2bench", "pt2bench_kernels")
SOURCE_ROOTS = ("benchmarks", "kernels", "src", ".")


@dataclass(frozen=True)
class SideSpec:
    """With nothing set, it is the working tree under this interpreter."""

    commit: str | None = None
    folder: Path | None = None
    python: str = sys.executable
    borrows_untracked: bool = True
    """A scenario or model file that the commit lacks is taken from the working tree."""

    @classmethod
    def parse(cls, text: str) -> "SideSpec":
        path = Path(text).expanduser()
        if not text.startswith((".", "/", "~")) and (commit := git.commit_of(text)):
            return cls(commit=commit)
        if (path / "pyvenv.cfg").is_file():
            path = path / "bin" / "python"
        if path.is_dir():
            return cls(folder=path.resolve())
        if python := shutil.which(path):
            return cls(python=str(Path(python).absolute()))  # Resolving would leave the venv.
        raise InputError(
            f"'{text}' is not a git ref of this repository, a folder or an interpreter"
        )

    @classmethod
    def of_interpreter(cls, text: str) -> "SideSpec":
        if (spec := cls.parse(text)).commit or spec.folder:
            raise InputError(f"'{text}' is not an interpreter or a virtual environment")
        return spec


@dataclass(frozen=True)
class Side:
    spec: SideSpec
    pool: WorkerPool
    origin: Path
    """The root of the working tree."""
    root: Path
    """What stands for it on this side."""

    def case(self, scenario: Scenario[Any], case: Any) -> Any:
        """The case with its code taken from this side, and its data from where the user said."""
        for name, parameter in parameters(scenario).items():
            if parameter.file and (value := getattr(case, name)):
                file, colon, factory = value.rpartition(":")
                if Path(value).exists():
                    value = str(Path(value).resolve())
                elif file.endswith(".py"):
                    value = self._own_copy(file) + colon + factory
                case = dataclasses.replace(case, **{name: value})
        return case

    def source(self, source: str) -> str:
        return self._own_copy(source) if source.endswith(".py") else source

    def _own_copy(self, file: str) -> str:
        path = Path(file).resolve()
        if not path.is_relative_to(self.origin):
            return str(path)
        own = self.root / path.relative_to(self.origin)
        if not own.exists():
            if not (self.spec.commit and self.spec.borrows_untracked):
                raise InputError(f"{file} is not in {self.spec.commit or self.root}")
            print(f"{file} is not in {self.spec.commit[:8]}; using today's", file=sys.stderr)
            own.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, own)
        return str(own)


@contextlib.contextmanager
def open_side(spec: SideSpec, device: str, threads: int) -> Iterator[Side]:
    here = Path.cwd().resolve()
    origin = git.root() or here
    with tempfile.TemporaryDirectory(prefix="pt2bench-side-") as private:
        root = spec.folder or origin
        if spec.commit:
            root = Path(private).resolve() / "tree"
            git.copy_commit(spec.commit, root)
        # A folder stands for the repository's root if it has the way to here, and else for here.
        cwd = root / here.relative_to(origin)
        if spec.commit:
            cwd.mkdir(parents=True, exist_ok=True)
        elif root == here or not cwd.is_dir():
            origin, cwd = here, root
        environment = {
            "PYTHONPATH": os.pathsep.join(_import_path(root, Path(private))),
            "PYTHONHASHSEED": "0",
            OTHER_TREE_VARIABLE: ""
            if root == origin
            else os.pathsep.join([str(origin), str(root)]),
        }
        with WorkerPool(
            device, threads, python=spec.python, cwd=cwd, environment=environment
        ) as pool:
            yield Side(spec, pool, origin, root)


def _import_path(root: Path, private: Path) -> list[str]:
    """The side's own source first; then this pt2bench, for a side that has none."""
    ours = private / "packages"
    ours.mkdir()
    for package in PACKAGES:
        found = importlib.util.find_spec(package)
        assert found and found.origin
        (ours / package).symlink_to(Path(found.origin).parent)
    has_pt2bench = (root / "benchmarks" / "pt2bench").is_dir()
    roots = [root / name for name in SOURCE_ROOTS[0 if has_pt2bench else 2 :]]
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [*map(str, filter(Path.is_dir, roots)), str(ours), *filter(None, inherited)]
