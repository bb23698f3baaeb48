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
from pt2bench.processes.provenance import Provenance
from pt2bench.processes.trees import Tree, hook_environment, inherited_import_path, open_tree
from pt2bench.scenario import OTHER_TREE_VARIABLE, Scenario
from pt2bench.worker.sources import LOG_VARIABLE

SOURCE_ROOTS = ("src", ".")


@dataclass(frozen=True)
class SideSpec:
    """With nothing set, it is the working tree under this interpreter."""

    commit: str | None = None
    folder: Path | None = None
    python: str = sys.executable
    borrows_untracked: bool = True
    """A scenario or model file that the commit lacks is taken from the working tree."""
    build: str | None = None
    """A shell command, which is run on a copy of the side's code."""
    only_the_stack_differs: bool = False
    """The other side has the same files, so what each interpreter has installed is the point."""
    tree: Tree | None = None
    """Its code, if that has been copied and built already."""

    @property
    def is_working_tree(self) -> bool:
        return not (self.commit or self.folder)

    @classmethod
    def parse(cls, text: str) -> "SideSpec":
        path = Path(text).expanduser()
        if not text.startswith((".", "/", "~")):
            commit = git.commit_of(text)
            if commit:
                return cls(commit=commit)
        if (path / "pyvenv.cfg").is_file():
            path = path / "bin" / "python"
        if path.is_dir():
            return cls(folder=path.resolve())
        python = shutil.which(path)
        if python:
            return cls(python=str(Path(python).absolute()))  # Resolving would leave the venv.
        raise InputError(
            f"'{text}' is not a git ref of this repository, a folder or an interpreter"
        )

    @classmethod
    def of_interpreter(cls, text: str) -> "SideSpec":
        spec = cls.parse(text)
        if not spec.is_working_tree:
            raise InputError(f"'{text}' is not an interpreter or a virtual environment")
        return spec


@dataclass(frozen=True)
class Side:
    spec: SideSpec
    tree: Tree
    pool: WorkerPool
    environment: dict[str, str]
    """The variables that make a process one of this side's."""
    provenance: Provenance | None
    """None when both sides have the same files."""

    def case(self, scenario: Scenario[Any], case: Any) -> Any:
        """Return the case with its code taken from this side, and its data as the user gave it."""
        for name, parameter in parameters(scenario).items():
            if parameter.names_a_file(getattr(case, name)):
                case = dataclasses.replace(case, **{name: self.file(getattr(case, name))})
        return case

    def file(self, value: str) -> str:
        """Return what a flag that names data, or code as FILE.py:NAME, means on this side."""
        file, colon, factory = value.rpartition(":")
        if Path(value).exists():
            if self.provenance:
                self.provenance.named.add(Path(value).resolve())
            return str(Path(value).resolve())
        if file.endswith(".py"):
            return self._own_copy(file) + colon + factory
        return value

    def source(self, source: str) -> str:
        return self._own_copy(source) if source.endswith(".py") else source

    def _own_copy(self, file: str) -> str:
        path = Path(file).resolve()
        tree = self.tree
        if not path.is_relative_to(tree.origin):
            return str(path)
        own = tree.root / path.relative_to(tree.origin)
        if not own.exists():
            if self.spec.folder:
                raise InputError(f"{file} is not in {tree.label}")
            if not self.spec.borrows_untracked:
                raise InputError(
                    f"{file} is not in {tree.label}. Fix: commit it, run a night, and "
                    "`bench accept` that as the baseline"
                )
            if self.spec.commit:
                print(f"{file} is not in {tree.label}; using today's", file=sys.stderr)
            own.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, own)
        return str(own)


def require_own_code(base: Side, head: Side) -> None:
    """Refuse two sides if either has so far run anything but what its own files say."""
    for side, other in ((base, head), (head, base)):
        if side.provenance:
            side.provenance.require_own_code()
            side.provenance.require_nothing_ignored(other.tree)
        if side.provenance and other.provenance:
            side.provenance.require_no_ignored_data(other.provenance)


@contextlib.contextmanager
def open_side(spec: SideSpec, device: str, threads: int) -> Iterator[Side]:
    with contextlib.ExitStack() as stack:
        private = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pt2bench-side-")))
        opening = open_tree(spec.commit, spec.folder, spec.python, spec.build)
        tree = spec.tree or stack.enter_context(opening)
        search = _import_path(tree.root, private)
        environment = {"PYTHONPATH": os.pathsep.join(search), "PYTHONHASHSEED": "0"}
        environment[OTHER_TREE_VARIABLE] = ""
        if tree.root != tree.origin:
            environment[OTHER_TREE_VARIABLE] = f"{tree.origin}{os.pathsep}{tree.root}"
        provenance = None
        if tree.is_copy or not spec.only_the_stack_differs:
            if tree.lack:
                raise InputError(f"{tree.label} {tree.lack}")
            log = private / "imports.jsonl"
            environment |= hook_environment(tree, log, search)
            environment[LOG_VARIABLE] = str(log)
            provenance = Provenance(tree, log)
        pool = WorkerPool(
            device, threads, python=spec.python, cwd=tree.cwd, environment=environment
        )
        yield Side(spec, tree, stack.enter_context(pool), environment, provenance)


def _import_path(root: Path, private: Path) -> list[str]:
    """Return where a side imports from. The harness is always this one, and comes first."""
    folders = [_folder_with("pt2bench", private)]
    if (root / "kernels" / "pt2bench_kernels").is_dir():  # In this repository they are measured.
        folders.append(root / "kernels")
    folders += [root / name for name in SOURCE_ROOTS if (root / name).is_dir()]
    folders.append(_folder_with("pt2bench_kernels", private))
    return [*map(str, folders), *inherited_import_path()]


def _folder_with(package: str, private: Path) -> Path:
    """Make a folder that holds only this package, so that it brings no other along."""
    found = importlib.util.find_spec(package)
    assert found and found.origin
    folder = private / f"path-of-{package}"
    folder.mkdir()
    (folder / package).symlink_to(Path(found.origin).parent)
    return folder
