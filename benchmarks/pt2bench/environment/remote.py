"""What a CI job needs of the remote `origin`: history, and the branch that keeps stored runs."""

import tempfile
from pathlib import Path

from pt2bench.environment import git
from pt2bench.errors import InputError

RESULTS_BRANCH = "bench-results"
PUSH_ATTEMPTS = 4
AUTHOR = ("-c", "user.name=pt2bench", "-c", "user.email=")


def fetch_history() -> None:
    """A checkout in CI has a single commit."""
    if git.demand("rev-parse", "--is-shallow-repository") == "true":
        git.demand(
            "fetch",
            "--quiet",
            "--no-tags",
            "--unshallow",
            "origin",
            git.demand("rev-parse", "HEAD"),
        )


def fetch(ref: str) -> str:
    git.demand("fetch", "--quiet", "--no-tags", "--end-of-options", "origin", ref)
    return git.demand("rev-parse", "FETCH_HEAD^{commit}")


def fork_point(ref: str) -> str:
    """Where HEAD left the remote's `ref`, so that later commits there are not held against it."""
    fetch_history()
    return git.demand("merge-base", "HEAD", fetch(ref))


def _results_tip() -> str | None:
    """A failure to reach the remote raises, because it must not look like a first night."""
    ref = f"refs/heads/{RESULTS_BRANCH}"
    return fetch(ref) if git.demand("ls-remote", "origin", ref) else None


def copy_results(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if tip := _results_tip():
        git.copy_commit(tip, folder.resolve())


def push_results(folder: Path) -> None:
    """Add the folder's files to the branch, on top of whatever other jobs have pushed meanwhile."""
    for attempts_left in reversed(range(PUSH_ATTEMPTS)):
        tip = _results_tip()
        with tempfile.TemporaryDirectory() as private:
            place = {
                "GIT_DIR": git.demand("rev-parse", "--absolute-git-dir"),
                "GIT_INDEX_FILE": str(Path(private) / "index"),
                "GIT_WORK_TREE": str(folder.resolve()),
            }
            git.demand("read-tree", tip or "--empty", cwd=folder, **place)
            git.demand("add", "--force", "--ignore-removal", ".", cwd=folder, **place)
            tree = git.demand("write-tree", cwd=folder, **place)
        parent = ("-p", tip) if tip else ()
        commit = git.demand(*AUTHOR, "commit-tree", *parent, "-m", "Store a night", tree)
        try:
            git.demand("push", "--quiet", "origin", f"{commit}:refs/heads/{RESULTS_BRANCH}")
            return
        except InputError:
            if not attempts_left:
                raise
