"""Finds out whether the repository's commit holds the source files that ran."""

from collections.abc import Collection
from pathlib import Path

from pt2bench.environment import git


def any_untracked(imported: Collection[Path], named: Collection[Path]) -> bool:
    """Return whether git lacks a file that was imported, or that the user named to be run.

    No commit is expected to hold a file outside the repository, so those do not count.
    """
    top = git.root()
    if top is None:
        return False
    # If git fails, nothing is listed, and so nothing is taken to be committed.
    listing = git.ask("ls-files", "-z", "--recurse-submodules", cwd=top) or ""
    tracked = {top / name for name in listing.split("\0")}
    if any(file.is_relative_to(top) and file not in tracked for file in named):
        return True
    untracked = [file for file in imported if file.is_relative_to(top) and file not in tracked]
    return not all(_is_built(file, tracked) for file in untracked)


def _is_built(file: Path, tracked: Collection[Path]) -> bool:
    """Return whether the file is an ignored extension, or an ignored module of a package.

    A build makes those, as it does `_version.py`.
    """
    in_a_package = any(folder / "__init__.py" in tracked for folder in file.parents)
    if file.suffix != ".so" and not in_a_package:
        return False
    # Ask in the file's own folder, which may be a submodule's.
    return git.ask("check-ignore", "--quiet", "--", file.name, cwd=file.parent) is not None
