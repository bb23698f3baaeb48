"""Refuses a tree whose processes ran other code than its own, going by the log of their imports."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlparse

from pt2bench.environment import checkout
from pt2bench.errors import InputError
from pt2bench.processes.import_hook import (
    INSTALLED,
    NOWHERE,
    OWN,
    READ,
    STARTED,
    WORKING_TREE,
    WRITTEN,
    Layout,
    is_library,
    module_file,
)
from pt2bench.processes.trees import Tree, folders_by_name
from pt2bench.worker.sources import LOADED, MAPPED

# Python reads these by itself, and they change nothing that is measured.
PYTHONS_OWN = ("__pycache__", ".egg-info", ".dist-info")


@dataclass(frozen=True)
class Record:
    """One line of the log."""

    place: str
    name: str = ""
    file: str = ""
    outermost: bool = False
    installed: str | None = None
    searched: list[str] = field(default_factory=list)


class Provenance:
    def __init__(self, tree: Tree, log: Path) -> None:
        self.tree = tree
        self.log = log
        self._sound: set[str] = set()
        """The lines of the log that have passed."""
        self._not_ignored: set[Path] = set()
        self.named: set[Path] = set()
        """The data that flags name, which each side is given."""

    def require_own_code(self) -> None:
        by_line = self._records()
        records = list(by_line.values())
        if not any(record.place == STARTED for record in records):
            raise InputError(
                f"the imports of {self.tree.label} could not be followed, because its interpreter "
                "did not run `sitecustomize`; do not start it with -I, -E or -S"
            )
        hidden = {r.name: Path(r.installed) for r in records if r.installed}
        new = [record for line, record in by_line.items() if line not in self._sound]
        for fault in self._faults(new, hidden):
            raise InputError(f"{self.tree.label} {fault}")
        self._sound.update(by_line)

    @contextlib.contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Replace an error, such as a failed import, with its cause if the log shows one."""
        try:
            yield
        except InputError:
            if self.log.exists():
                self.require_own_code()
            raise

    def imported_untracked_source(self) -> bool:
        """Return whether a copy of the working tree ran a file that nobody has added to git."""
        tree = self.tree
        files = {Path(record.file) for record in self._records().values() if record.place == OWN}
        own = [file.relative_to(tree.root) for file in files if file.is_relative_to(tree.root)]
        return not set(checkout.untracked_files(tree.origin)).isdisjoint(own)

    def require_nothing_ignored(self, other: Tree) -> None:
        """Refuse a git-ignored file that this tree loaded and that the other, a commit, lacks."""
        tree = self.tree
        if tree.is_copy or not other.is_copy:
            return
        for record in self._records().values():
            file = Path(record.file)
            if record.place not in (OWN, LOADED) or not _is_in(file, tree.root):
                continue
            own = file.relative_to(tree.root)
            if file in self._not_ignored or (other.root / own).exists():
                continue
            if checkout.is_ignored(file):
                lack = f"loaded {own}, which git ignores and {other.label} lacks"
                raise InputError(f"{tree.label} {lack}. {self._fix}")
            self._not_ignored.add(file)

    def require_no_ignored_data(self, other: "Provenance") -> None:
        """Refuse a git-ignored file that this tree read, if the other, a commit, went without."""
        tree = self.tree
        if tree.is_copy or not other.tree.is_copy:
            return
        unshared = self._files(READ, MAPPED) - other._files(READ, MAPPED)
        for file in sorted(unshared - self._files(WRITTEN) - self._not_ignored):
            if not self._is_data_of_the_tree(file):
                continue
            own = file.relative_to(tree.root)
            if (other.tree.root / own).exists():
                continue
            links = [one for one in file.parents if _is_in(one, tree.root) and one.is_symlink()]
            if any(map(checkout.is_ignored, [file, *links])):
                raise InputError(
                    f"{tree.label} read {own}, which git ignores and {other.tree.label} lacks. "
                    "Fix: commit it, or pass --build COMMAND, with a command that makes it or "
                    "links to it in $PT2BENCH_WORKING_TREE"
                )
            self._not_ignored.add(file)

    def _files(self, *places: str) -> set[Path]:
        return {Path(one.file) for one in self._records().values() if one.place in places}

    def _is_data_of_the_tree(self, file: Path) -> bool:
        root, scratch = self.tree.root, Path(tempfile.gettempdir()).resolve()
        if not (_is_in(file, root) and file.is_file()):
            return False
        if scratch.is_relative_to(root) and file.is_relative_to(scratch):
            return False
        if any(file.is_relative_to(one) for one in self.named):
            return False
        return not any(part.endswith(PYTHONS_OWN) for part in file.relative_to(root).parts)

    def _records(self) -> dict[str, Record]:
        """Return the log's distinct records, by their lines."""
        text = self.log.read_text() if self.log.exists() else ""
        lines = dict.fromkeys(text.split("\n")[:-1])  # The last may be half written.
        return {line: Record(**json.loads(line)) for line in lines}

    @property
    def _fix(self) -> str:
        if self.tree.layout.built:
            return "Fix: have the --build command make it"
        return "Fix: pass --build COMMAND, with the command that makes it, to build each side"

    def _faults(self, records: list[Record], hidden: dict[str, Path]) -> Iterator[str]:
        """`hidden` has the installed copies of the packages that came from the tree."""
        for record in records:
            if record.place == NOWHERE:
                yield from self._missing_module(record, hidden)
            elif record.place == OWN and record.outermost and not self.tree.layout.built:
                yield from self._missing_library(record)
            elif record.place == INSTALLED:
                yield from self._installed_copy(record)
            elif record.place in (WORKING_TREE, LOADED):
                yield from self._leak(Path(record.file))
        installed = [record for record in records if record.place == INSTALLED]
        yield from self._installed_parts(installed, list(hidden.values()))

    def _leak(self, file: Path) -> Iterator[str]:
        tree = self.tree
        if _is_in(file, tree.origin) and not file.is_relative_to(tree.root):
            yield (
                f"loaded {file.relative_to(tree.origin)} from the working tree, and not from "
                "its own files. Fix: commit it and load it by a relative path, or pass --build "
                "COMMAND if it is generated"
            )

    def _missing_module(self, record: Record, hidden: dict[str, Path]) -> Iterator[str]:
        """Find a module that the code asked for, and that a built tree would have had."""
        tree, last = self.tree, record.name.rpartition(".")[2]
        folders = [Path(one) for one in record.searched if _is_in(Path(one), tree.root)]
        todays = [tree.origin / folder.relative_to(tree.root) for folder in folders]
        for folder in todays:
            file = _module_or_part(folder, last)
            if file and _is_generated(file):
                lack = f"lacks {file.relative_to(tree.origin)}, which it imports"
                yield f"{lack} and git does not hold. {self._fix}"
        if any(_module_or_part(folder, last) for folder in todays):
            return  # It is source that another commit added.
        for package, copy in hidden.items():
            if record.name.startswith(f"{package}.") and copy.stem == "__init__":
                file = module_file(copy.parent, record.name.removeprefix(f"{package}."))
                if file:
                    lack = f"lacks the module {record.name}, which it imports"
                    yield f"{lack} and only the installed copy has ({file}). {self._fix}"

    def _missing_library(self, record: Record) -> Iterator[str]:
        """Find a built library, which a package may load without any import that we could see."""
        tree, own = self.tree, Path(record.file)
        if own.stem != "__init__" or not own.is_relative_to(tree.root):
            return
        todays = tree.origin / own.parent.relative_to(tree.root)
        for file in todays.rglob("*.so") if tree.is_copy else ():
            if not (own.parent / file.relative_to(todays)).exists() and _is_generated(file):
                lack = f"lacks {file.relative_to(tree.origin)}, which git does not hold"
                yield f"{lack}. {self._fix}"
        if record.installed and not any(own.parent.rglob("*.so")):
            for file in Path(record.installed).parent.rglob("*.so"):
                if not any(todays.rglob(file.name)):
                    lack = f"lacks the library {file}, which only the installed copy has"
                    yield f"{lack}. {self._fix}"

    @cached_property
    def _todays_layout(self) -> Layout:
        origin = self.tree.origin
        return replace(self.tree.layout, root=str(origin), folders=folders_by_name(origin))

    def _installed_copy(self, record: Record) -> Iterator[str]:
        took = f"imported {record.name} from an installed copy ({record.file})"
        if not record.outermost:
            yield f"{took}, and the rest of that package from its own files. {self._fix}"
        own = self.tree.layout.originals_of(record.name, record.file)
        if own:
            places = " and ".join(os.path.relpath(file, self.tree.root) for file in own)
            yield (
                f"{took}, because it has several: {places}. "
                "Fix: put the folder that holds the right one on PYTHONPATH"
            )
        for file in self._todays_layout.originals_of(record.name, record.file):
            yield (
                f"{took}, because it lacks {file.relative_to(self.tree.origin)}. "
                "Fix: uninstall that copy, or install the right one with --build COMMAND"
            )

    def _installed_parts(self, records: list[Record], hidden: list[Path]) -> Iterator[str]:
        """Find a module that was installed from this repository, such as its extension."""
        by_folder: dict[Path, list[Record]] = {}
        for record in records:
            file = Path(record.file)
            depth = record.name.count(".") + (1 if file.stem == "__init__" else 0)
            by_folder.setdefault(file.parents[depth], []).append(record)
        for folder, inside in by_folder.items():
            ours = _files_installed_from(self.tree.origin, folder, hidden)
            for record in inside:
                if str(Path(record.file).relative_to(folder)) in ours:
                    took = f"imported {record.name} from an installed copy ({record.file})"
                    yield f"{took}, which was built from this repository. {self._fix}"


def _is_in(file: Path, tree: Path) -> bool:
    return file.is_relative_to(tree) and not is_library(file, tree)


def _is_generated(file: Path) -> bool:
    """A new source file may be untracked as yet, but a new library is a product of a build."""
    if file.suffix == ".so":
        return not checkout.is_tracked(file)
    return checkout.is_ignored(file)


def _module_or_part(folder: Path, name: str) -> Path | None:
    """Return the module's file, or one of the files of a package without an `__init__`."""
    return module_file(folder, name) or next((folder / name).glob("*.py"), None)


def _files_installed_from(origin: Path, folder: Path, hidden: list[Path]) -> set[str]:
    """List the files of the folder's distributions that came from the repository."""
    copies = {str(copy.relative_to(folder)) for copy in hidden if copy.is_relative_to(folder)}
    files: set[str] = set()
    for listing in folder.glob("*.dist-info/RECORD"):
        is_ours = _was_built_in(origin, listing.with_name("direct_url.json"))
        if is_ours or copies:
            names = {line.partition(",")[0] for line in listing.read_text().splitlines()}
            if is_ours or copies & names:
                files |= names
    return files


def _was_built_in(origin: Path, direct_url: Path) -> bool:
    if not direct_url.is_file():
        return False
    source = json.loads(direct_url.read_bytes())
    folder = Path(unquote(urlparse(source["url"]).path))
    return "dir_info" in source and _is_in(folder, origin)
