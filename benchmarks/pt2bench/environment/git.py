"""Questions to git, and copies of a commit that leave the working tree alone."""

import os
import subprocess
import tempfile
from pathlib import Path

from pt2bench.errors import InputError


def demand(*arguments: str, cwd: Path | None = None, **environment: str) -> str:
    """What git prints."""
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
    """What git prints, or None if it fails or is not installed."""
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
    """Whether a tracked file, other than stored results, differs from HEAD."""
    if (top := root()) is None:
        return False
    inside = top in results.resolve().parents
    spared = [f":(exclude){results.resolve().relative_to(top)}"] if inside else []
    return bool(ask("status", "--porcelain", "--untracked-files=no", "--", ".", *spared, cwd=top))


def copy_commit(commit: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as private:
        index = str(Path(private) / "index")
        for command in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={folder}/")):
            if ask(*command, cwd=root(), GIT_INDEX_FILE=index) is None:
                raise InputError(f"git could not check out {commit}")


def parents_of(commit: str) -> list[str]:
    return (ask("rev-parse", f"{commit}^@") or "").split()


def line_between(good: str, bad: str) -> list[str]:
    """Full hashes from `good` to `bad`, each a parent of the next: the first, if it can be."""
    first, last = commit_of(good), commit_of(bad)
    if not (first and last):
        raise InputError(f"'{bad if first else good}' is not a git ref of this repository")
    listing = ask("rev-list", "--parents", "--ancestry-path", f"{first}..{last}") or ""
    parents = {commit: own for commit, *own in map(str.split, listing.splitlines())}
    if last not in parents:
        cause = "the same commit as" if first == last else "not an ancestor of"
        raise InputError(f"'{good}' is {cause} '{bad}'; --good comes first in the history")
    line = [last]
    while line[-1] != first:
        line.append(next(one for one in parents[line[-1]] if one in parents or one == first))
    return line[::-1]
