"""The code of one side, on disk: used where it lies, or copied out and built."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pt2bench.environment import checkout, git
from pt2bench.errors import InputError
from pt2bench.processes import import_hook
from pt2bench.processes.build import build
from pt2bench.processes.import_hook import Finder, Layout


@dataclass(frozen=True)
class Tree:
    label: str
    origin: Path
    """The root of the working tree."""
    root: Path
    """What stands for it in this tree."""
    cwd: Path
    is_copy: bool
    layout: Layout
    lack: str | None
    """The submodule or LFS file that is not checked out, with the fix."""


@contextlib.contextmanager
def open_tree(
    commit: str | None = None,
    folder: Path | None = None,
    python: str = sys.executable,
    build_command: str | None = None,
) -> Iterator[Tree]:
    """With no commit or folder, it is the working tree. A build only ever runs on a copy."""
    here = Path.cwd().resolve()
    origin = git.root() or here
    source = folder or origin
    label = f"commit {commit[:8]}" if commit else str(folder or "the working tree")
    # A folder stands for the repository's root if it has the way to here, and else for here.
    if folder and (folder == here or not (folder / here.relative_to(origin)).is_dir()):
        origin = here
    with tempfile.TemporaryDirectory(prefix="pt2bench-tree-") as name:
        private = Path(name).resolve()
        is_copy = bool(commit or build_command)
        root = private / "tree" if is_copy else source
        if commit:
            git_dir = Path(git.demand("rev-parse", "--absolute-git-dir"))
            checkout.copy_commit(checkout.Repository(git_dir, origin), commit, root)
        elif build_command:
            checkout.copy_working_tree(source, root)
        lack = checkout.what_is_not_checked_out(root if commit else source)
        cwd = root / here.relative_to(origin)
        cwd.mkdir(parents=True, exist_ok=True)
        folders = folders_by_name(root)
        built = None
        if build_command:
            if lack:
                raise InputError(f"{label} {lack}")
            built = str(build(build_command, label, cwd, origin, python, private / "environment"))
        layout = Layout(str(root), str(origin), built, folders)
        yield Tree(label, origin, root, cwd, is_copy, layout, lack)


def folders_by_name(root: Path) -> dict[str, list[str]]:
    """Map each name that could be imported from the tree to the folders that hold it."""
    files = [file.relative_to(root) for file in checkout.files_of(root) if file.suffix == ".py"]
    packages = {file.parent for file in files if file.stem == "__init__"} - {Path()}
    folders: dict[str, set[str]] = {}
    for file in files:
        folder = Path()
        for name in file.with_suffix("").parts:
            if folder in packages:
                break
            folders.setdefault(name, set()).add(str(folder))
            folder /= name
    return {name: sorted(found) for name, found in folders.items()}


def hook_environment(tree: Tree, log: Path, search: list[str]) -> dict[str, str]:
    """Return the variables with which a new process imports the tree's packages, and logs that."""
    folder = Path(tempfile.mkdtemp(dir=log.parent))
    shutil.copy(import_hook.__file__, folder / "sitecustomize.py")
    settings = folder / "settings.json"
    settings.write_text(json.dumps({"layout": vars(tree.layout), "log": str(log)}))
    first = [str(folder), tree.layout.built] if tree.layout.built else [str(folder)]
    return {
        "PYTHONPATH": os.pathsep.join([*first, *search]),
        import_hook.SETTINGS_VARIABLE: str(settings),
    }


def inherited_import_path() -> list[str]:
    return [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]


@contextlib.contextmanager
def imported_here(tree: Tree, log: Path) -> Iterator[None]:
    """Have this process import the tree's packages."""
    finder = Finder(tree.layout, str(log))
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in finder.own:  # The next tree has its own.
            sys.modules.pop(name, None)


@contextlib.contextmanager
def imported_by_children(tree: Tree, log: Path) -> Iterator[None]:
    """Have the processes that start meanwhile import the tree's packages."""
    variables = hook_environment(tree, log, inherited_import_path())
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
