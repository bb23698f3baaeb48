"""Read-only questions to git, and copies of a commit that leave the working tree alone."""

import os
import subprocess
import tempfile
from pathlib import Path

from pt2bench.errors import InputError


def ask(*arguments: str, cwd: Path | None = None, **environment: str) -> str | None:
    """What git prints, or None if it fails or is not installed."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            capture_output=True,
            text=True,
            check=True,
            cwd=cwd,
            env=os.environ | environment,
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.strip()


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
