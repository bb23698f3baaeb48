"""Leads a process's imports to one tree's own packages, and logs them and the files it opens.

A side's processes run this file as `sitecustomize`, before anything else. So it uses only the
standard library.
"""

import importlib.machinery
import importlib.util
import json
import os
import site
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

SETTINGS_VARIABLE = "PT2BENCH_IMPORTS"
HARNESS = ("pt2bench", "pt2bench_kernels")
PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
SOURCE_FOLDERS = ("src", "python", "lib", "libs", "packages")
# Where a module came from, as the log says it.
OWN, BUILT, WORKING_TREE, INSTALLED, NOWHERE = "own", "built", "working tree", "installed", "none"
STARTED = "started"
# What was done with any other file of the working tree.
READ, WRITTEN = "read", "written"


@dataclass(frozen=True)
class Layout:
    """Where a tree's code is. It travels as JSON, so its paths are text."""

    root: str
    origin: str
    """The root of the working tree, of which `root` may be a copy."""
    built: str | None
    """The folder of what the build command installed."""
    folders: dict[str, list[str]]
    """By top-level name, the folders that hold a module or package of it, relative to `root`."""

    def place_of(self, file: str) -> str:
        path = Path(file)
        if self.built and path.is_relative_to(self.built):
            return BUILT
        for tree, place in ((self.root, OWN), (self.origin, WORKING_TREE)):
            for spelling in (path, path.resolve()):
                if spelling.is_relative_to(tree) and not is_library(spelling, Path(tree)):
                    return place
        return INSTALLED

    def originals_of(self, name: str, installed: str) -> list[Path]:
        """List the tree's modules of which this installed one is a copy, of any version.

        A name alone is not enough: a project's own `datasets` folder is not the library's.
        """
        declared, alike = [], []
        for folder in self.folders.get(name.partition(".")[0], ()):
            own = module_file(Path(self.root, folder), name)
            todays = module_file(Path(self.origin, folder), name)
            if own and _is_project(Path(self.root, folder)):
                declared.append(own)
            elif own and any(one and is_alike(Path(installed), one) for one in (own, todays)):
                alike.append(own)
        return declared or alike

    def source_roots(self, name: str) -> list[Path]:
        """List the folders from which a package may be imported although it is not installed."""
        folders = [Path(self.root, one) for one in self.folders.get(name.partition(".")[0], ())]
        return [one for one in folders if one.name in SOURCE_FOLDERS or _is_project(one)]


def is_library(file: Path, tree: Path) -> bool:
    """Return whether a file in the tree belongs to an environment that is kept there."""
    if "-packages/" in str(file.relative_to(tree)):
        return True
    prefixes = [Path(sys.prefix), Path(sys.base_prefix)]
    return any(file.is_relative_to(one) and not tree.is_relative_to(one) for one in prefixes)


def module_file(folder: Path, name: str) -> Path | None:
    """Return the file that importing a dotted name from this folder would run."""
    path = folder.joinpath(*name.split("."))
    for stem in (path / "__init__", path):
        for suffix in (*importlib.machinery.EXTENSION_SUFFIXES, ".py"):
            if stem.with_name(stem.name + suffix).is_file():
                return stem.with_name(stem.name + suffix)
    return None


def is_alike(installed: Path, own: Path) -> bool:
    """Return whether the tree has at least half of the installed package's files, by name."""
    if installed.name != own.name:
        return False
    if installed.stem != "__init__":
        return True
    names = [file.relative_to(installed.parent) for file in installed.parent.rglob("*.py")]
    shared = [name for name in names if (own.parent / name).is_file()]
    return 2 * len(shared) >= len(names)


def _is_project(folder: Path) -> bool:
    """Return whether installing some project would install this folder's packages."""
    homes = [folder, folder.parent] if folder.name in SOURCE_FOLDERS else [folder]
    return any((home / name).is_file() for home in homes for name in PROJECT_FILES)


def _file_of(spec: ModuleSpec | None) -> str | None:
    """Return None for a namespace package too."""
    return spec.origin if spec and spec.has_location else None


class FreshLoader(SourceFileLoader):
    """Python's own trusts cached bytecode after an edit of equal size in the same second."""

    def get_code(self, fullname: str) -> CodeType | None:
        cache = Path(importlib.util.cache_from_source(self.path))
        if cache.exists() and cache.stat().st_mtime_ns <= Path(self.path).stat().st_mtime_ns:
            return self.source_to_code(self.get_data(self.path), self.path)
        return super().get_code(fullname)


class Finder:
    def __init__(self, layout: Layout, log: str) -> None:
        self.layout = layout
        self.log = log
        self.own: set[str] = set()
        """The modules that came from the tree."""
        self.namespaces: set[str] = set()
        """The packages without an `__init__`, whose parts can each come from another place."""
        self._missing: set[tuple[str, ...]] = set()
        self._write({"place": STARTED})

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        outermost = not parent or parent in self.namespaces
        if name in sys.stdlib_module_names or name in HARNESS:
            return None
        if not (outermost or parent in self.own):
            return None
        folders = sys.path if path is None else path
        attempt = (name, *folders)
        if attempt in self._missing:  # A timed step may try an optional import on every call.
            return None
        searched = [str(Path(folder).absolute()) for folder in folders]
        spec = self._own_spec(name, searched, self._usual_spec(name, path, target), outermost)
        self._note(name, searched, spec, outermost)
        if spec is None:
            self._missing.add(attempt)
        elif name in self.own and type(spec.loader) is SourceFileLoader:
            spec.loader = FreshLoader(name, spec.loader.path)
        return spec

    def _usual_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        later = list(sys.meta_path)[sys.meta_path.index(self) + 1 :]
        for finder in later:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                return spec
        return None

    def _own_spec(
        self, name: str, searched: list[str], usual: ModuleSpec | None, outermost: bool
    ) -> ModuleSpec | None:
        """Return the tree's own module if it has one, and else the usual one."""
        layout, file = self.layout, _file_of(usual)
        if layout.built and outermost:
            built = module_file(Path(layout.built), name)
            if built:
                return importlib.util.spec_from_file_location(name, built)
        if usual and (file is None or layout.place_of(file) in (OWN, BUILT)):
            return usual
        if file is None or layout.place_of(file) == WORKING_TREE:
            # PYTHONPATH or an editable install leads to the working tree. Take the same place here.
            moved = PathFinder.find_spec(name, self._moved(searched, file))
            if _file_of(moved) or (moved and usual is None):
                return moved
        if not outermost:
            return PathFinder.find_spec(name, searched) or usual
        if file is None:
            return self._uninstalled_spec(name)
        originals = layout.originals_of(name, file)
        if len(originals) == 1:
            return importlib.util.spec_from_file_location(name, originals[0])
        return usual  # The command refuses it, if it is a copy of the tree's code.

    def _moved(self, searched: list[str], file: str | None) -> list[str]:
        folders = [Path(folder) for folder in searched]
        if file:
            folders = [Path(file).parents[1 if Path(file).stem == "__init__" else 0]]
        origin = Path(self.layout.origin)
        inside = [one.resolve() for one in folders if one.resolve().is_relative_to(origin)]
        return [str(self.layout.root / one.relative_to(origin)) for one in inside]

    def _uninstalled_spec(self, name: str) -> ModuleSpec | None:
        roots = self.layout.source_roots(name)
        if len([root for root in roots if module_file(root, name)]) > 1:
            return None
        parents = name.split(".")[:-1]
        return PathFinder.find_spec(name, [str(root.joinpath(*parents)) for root in roots])

    def _note(
        self, name: str, searched: list[str], spec: ModuleSpec | None, outermost: bool
    ) -> None:
        file = _file_of(spec)
        if spec is None:
            self._write({"place": NOWHERE, "name": name, "searched": searched})
        elif file is None:
            if spec.submodule_search_locations is not None:
                (self.namespaces if outermost else self.own).add(name)
        else:
            place = self.layout.place_of(file)
            record = {"place": place, "name": name, "file": file, "outermost": outermost}
            if place == OWN:
                self.own.add(name)
            if place == OWN and outermost:
                record["installed"] = self._installed_copy(name, file)
            self._write(record)

    def _installed_copy(self, name: str, file: str) -> str | None:
        """Return the copy that the tree's module hides, which may have parts that it lacks."""
        for folder in sys.path:
            found = module_file(Path(folder).absolute(), name)
            if found and self.layout.place_of(str(found)) == INSTALLED:
                return str(found) if is_alike(found, Path(file)) else None
        return None

    def _write(self, record: dict[str, object]) -> None:
        _append(record, self.log)


def _append(record: dict[str, object], log: str) -> None:
    # In one write, because many processes append to the log.
    with Path(log).open("ab", buffering=0) as stream:
        stream.write(json.dumps(record).encode() + b"\n")


def _logging_opened_files(layout: Layout, log: str) -> Callable[[str, tuple[Any, ...]], None]:
    """Return an audit hook that logs each file that Python opens in the working tree."""
    trees = (layout.origin + os.sep, layout.root + os.sep)  # A side may be another folder.
    seen = {(READ, log), (WRITTEN, log)}

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open":
            return
        path, _, flags = arguments
        if isinstance(path, int):
            return
        file = os.path.abspath(os.fsdecode(path))  # noqa: PTH100 - resolving would follow links
        use = WRITTEN if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL) else READ
        if file.startswith(trees) and (use, file) not in seen:
            seen.add((use, file))
            _append({"place": use, "file": file}, log)

    return hook


def _start() -> None:
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    hidden = PathFinder.find_spec("sitecustomize", others)
    try:
        if hidden and hidden.loader:
            hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
    finally:
        settings = json.loads(Path(os.environ[SETTINGS_VARIABLE]).read_bytes())
        layout = Layout(**settings["layout"])
        sys.meta_path.insert(0, Finder(layout, settings["log"]))
        sys.addaudithook(_logging_opened_files(layout, settings["log"]))
        if layout.built:  # Last, so that the finder of an editable install there comes first.
            site.addsitedir(layout.built)


if __name__ == "sitecustomize":
    _start()
