"""The source files of a run, under names that are the same in every checkout.

A name is `ROOT:PATH`. The root is the nearest of: one of pt2bench's two packages; `project`, the
folder of a file that the user named; and its `repository`. Any other file is `imported`.
Code that was sent from the caller's memory is `live:MODULE`, with a digest of what was sent.
"""

import importlib.util
import sys
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType

import psutil

from pt2bench.environment import git
from pt2bench.environment.tracking import any_untracked
from pt2bench.errors import InputError
from pt2bench.jobs.live.call import LiveCall
from pt2bench.live import own_code
from pt2bench.measure.request import Request
from pt2bench.worker.sources import digest_of

OWN_PACKAGES = ("pt2bench", "pt2bench_kernels")
OWN_SUFFIXES = (".py", ".cpp", ".h")
NOT_MEASURED = ("asv_suite", "cli", "report", "verdicts")
IMPORTED = "imported"
LIVE = "live"
START_TIME_ERROR_SECONDS = 1  # The kernel gives the time of its boot in whole seconds.


class Sources:
    def __init__(self, request: Request, live: LiveCall | None = None) -> None:
        self.digests: dict[str, str] = {}
        """By name, as the manifest holds them."""
        self.files: dict[str, Path] = {}
        """By name, where each lies on this machine."""
        self._named = request.code_files
        self._roots = _roots(self._named)
        self._names: dict[Path, str] = {}
        self._imported: set[Path] = set()
        # Workers report neither an installed pt2bench nor the kernels' C++.
        for file in [*self._named, *self._own_files()]:
            self._record(file, digest_of(file))
        self._live_files: list[Path] = []
        self._has_code_without_a_file = False
        if live is not None:
            self._add_live_code(live.code)

    def _add_live_code(self, code: Mapping[CodeType, str]) -> None:
        by_module: dict[str, list[str]] = {}
        for one, module in code.items():
            by_module.setdefault(module, []).append(own_code.digest_of(one))
        for module, digests in by_module.items():
            self.digests[f"{LIVE}:{module}"] = _as_text(
                zlib.crc32("".join(sorted(digests)).encode())
            )

        began = psutil.Process().create_time()
        for file in {Path(one.co_filename) for one in code}:
            # A file that has been written since then may not be what was imported.
            if file.is_file() and file.stat().st_mtime <= began + START_TIME_ERROR_SECONDS:
                self._live_files.append(file.resolve())
            else:
                self._has_code_without_a_file = True

    def add(self, reported: Mapping[str, int]) -> None:
        """Record the files that workers have imported."""
        for path, digest in reported.items():
            file = Path(path).resolve()
            self._imported.add(file)
            self._record(file, digest)

    def carry_over(self, stored: Mapping[str, str], places: Mapping[str, str]) -> list[str]:
        """Take on the sources of an interrupted run, and return what has changed since.

        Each file is read now, because the rows that are left may never import it.
        """
        changes = []
        for name, digest in stored.items():
            file = self._find(name, places)
            if file is None:
                changes.append(f"{name} cannot be found")
            elif _as_text(digest_of(file)) != digest:
                changes.append(f"{name} has changed")
            else:
                self.digests[name] = digest
                self.files[name] = file
                if name.partition(":")[0] not in OWN_PACKAGES:
                    self._imported.add(file)
        return changes

    def any_untracked(self) -> bool:
        if self._has_code_without_a_file:
            return git.root() is not None
        return any_untracked(self._imported, [*self._named, *self._live_files])

    def _own_files(self) -> Iterator[Path]:
        for package in OWN_PACKAGES:
            root = self._roots[package]
            for file in sorted(root.rglob("[!.]*")):
                measured = file.relative_to(root).parts[0] not in NOT_MEASURED
                if measured and file.suffix in OWN_SUFFIXES:
                    yield file

    def _record(self, file: Path, digest: int) -> None:
        if file not in self._names:
            self._names[file] = self._new_name(file)
        name = self._names[file]
        if self.digests.setdefault(name, _as_text(digest)) != _as_text(digest):
            raise InputError(
                f"{name} was edited or replaced since the run began, so its rows would not all "
                "measure the same code; the rows from before that are stored"
            )
        self.files[name] = file

    def _new_name(self, file: Path) -> str:
        # By the nearest root, v1/model.py and v2/model.py are two versions of one name.
        labels = [label for label, root in self._roots.items() if file.is_relative_to(root)]
        if labels:
            nearest = max(labels, key=lambda label: len(self._roots[label].parts))
            return f"{nearest}:{file.relative_to(self._roots[nearest])}"
        place = file.relative_to(_repository_of(file) or _import_root(file))
        name = f"{IMPORTED}:{place}"
        taken = set(self._names.values())
        number = 1
        while name in taken:  # Two folders can each have a utils.py.
            number += 1
            name = f"{IMPORTED}{number}:{place}"
        return name

    def _find(self, name: str, places: Mapping[str, str]) -> Path | None:
        label, _, place = name.partition(":")
        if label in self._roots:
            candidates = [self._roots[label] / place]
        elif name in places:
            candidates = [Path(places[name])]
        else:
            here = Path.cwd()
            folders = [_repository_of(here / place) or here, *map(Path, sys.path)]
            candidates = [folder / place for folder in folders]
        return next((file.resolve() for file in candidates if file.is_file()), None)


def _as_text(digest: int) -> str:
    return f"{digest:08x}"


def _roots(named: list[Path]) -> dict[str, Path]:
    """They follow from the request alone, so that all of its shards agree on them."""
    roots = {}
    for package in OWN_PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        roots[package] = Path(spec.origin).resolve().parent
    projects = [file.parent for file in named]
    repositories = [_repository_of(file) for file in named]
    for label, folders in (("project", projects), ("repository", repositories)):
        for number, folder in enumerate(dict.fromkeys(folders), 1):
            if folder and not _is_above_homes(folder):
                roots[label if number == 1 else f"{label}{number}"] = folder
    return roots


def _repository_of(file: Path) -> Path | None:
    for folder in file.parents:
        if (folder / ".git").exists() and not _is_above_homes(folder):
            return folder
    return None


def _import_root(file: Path) -> Path:
    """Return the folder that holds the file's outermost package."""
    folder = file.parent
    while (folder / "__init__.py").exists() and not _is_above_homes(folder.parent):
        folder = folder.parent
    return folder


def _is_above_homes(folder: Path) -> bool:
    """A path from such a folder could hold a user's name."""
    return str(folder) in ("/", "/home", "/Users") or folder in Path.home().parents
