"""Asks git about the current repository, and copies commits without touching its working tree."""

import os
import subprocess
import tempfile
from pathlib import Path

from pt2bench.errors import InputError


def demand(*arguments: str, cwd: Path | None = None, **environment: str) -> str:
    """Run git and return what it prints. Raise `InputError` if it fails."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            cwd=cwd,
            env=os.environ | environment,
        )
    except OSError as error:
        raise InputError(f"cannot run git: {error}") from error
    if done.returncode:
        raise InputError(f"`git {' '.join(arguments)}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


def ask(*arguments: str, cwd: Path | None = None, **environment: str) -> str | None:
    """Run git and return what it prints, or None if it fails or is not installed."""
    try:
        return demand(*arguments, cwd=cwd, **environment)
    except InputError:
        return None


def root() -> Path | None:
    found = ask("rev-parse", "--show-toplevel")
    return Path(found).resolve() if found else None


def commit_of(ref: str) -> str | None:
    return ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def is_dirty(results: Path) -> bool:
    """Return whether a tracked file, other than stored results, differs from HEAD."""
    top = root()
    if top is None:
        return False
    paths = ["."]
    if top in results.resolve().parents:
        paths.append(f":(exclude){results.resolve().relative_to(top)}")
    return bool(ask("status", "--porcelain", "--untracked-files=no", "--", *paths, cwd=top))


def copy_commit(commit: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as private:
        index = str(Path(private) / "index")
        for command in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={folder}/")):
            if ask(*command, cwd=root(), GIT_INDEX_FILE=index) is None:
                raise InputError(f"git could not check out {commit}")


def parents_of(commit: str) -> list[str]:
    return (ask("rev-parse", f"{commit}^@") or "").split()


def line_between(good: str, bad: str) -> list[str]:
    """Return the commits from `good` to `bad`, each a parent of the next.

    At a merge, the line follows the first parent that leads back to `good`.
    """
    first = _require_commit(good)
    last = _require_commit(bad)
    listing = ask("rev-list", "--parents", "--ancestry-path", f"{first}..{last}") or ""
    parents = {}
    for row in listing.splitlines():
        hashes = row.split()
        parents[hashes[0]] = hashes[1:]
    if last not in parents:
        cause = "the same commit as" if first == last else "not an ancestor of"
        raise InputError(f"'{good}' is {cause} '{bad}'; --good comes first in the history")

    line = [last]
    while line[-1] != first:
        on_the_path = [one for one in parents[line[-1]] if one in parents or one == first]
        line.append(on_the_path[0])
    return line[::-1]


def _require_commit(ref: str) -> str:
    commit = commit_of(ref)
    if not commit:
        raise InputError(f"'{ref}' is not a git ref of this repository")
    return commit
