"""What a CI job needs of the remote `origin`: history, and the branch that keeps stored runs."""

import tempfile
from pathlib import Path

from pt2bench.environment import git
from pt2bench.errors import InputError

RESULTS_BRANCH = "bench-results"
PUSH_ATTEMPTS = 4
AUTHOR = ("-c", "user.name=pt2bench", "-c", "user.email=")


def fetch_history() -> None:
    """Fetch the history of HEAD, of which a checkout in CI has a single commit."""
    if git.demand("rev-parse", "--is-shallow-repository") == "true":
        head = git.demand("rev-parse", "HEAD")
        git.demand("fetch", "--quiet", "--no-tags", "--unshallow", "origin", head)


def fetch(ref: str) -> str:
    """Fetch a ref of the remote, and return its commit."""
    git.demand("fetch", "--quiet", "--no-tags", "--end-of-options", "origin", ref)
    return git.demand("rev-parse", "FETCH_HEAD^{commit}")


def fork_point(ref: str) -> str:
    """Return where HEAD left the remote's `ref`, so that later commits there do not count."""
    fetch_history()
    return git.demand("merge-base", "HEAD", fetch(ref))


def _results_tip() -> str | None:
    """Return the last commit of the results branch, or None if there is no such branch.

    A failure to reach the remote raises, because it must not look like a first night.
    """
    ref = f"refs/heads/{RESULTS_BRANCH}"
    return fetch(ref) if git.demand("ls-remote", "origin", ref) else None


def copy_results(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tip = _results_tip()
    if tip is not None:
        git.copy_commit(tip, folder.resolve())


def push_results(folder: Path) -> None:
    """Add the folder's files to the branch, on top of whatever other jobs have pushed meanwhile."""
    for attempt in range(1, PUSH_ATTEMPTS + 1):
        commit = _commit_folder(folder, parent=_results_tip())
        try:
            git.demand("push", "--quiet", "origin", f"{commit}:refs/heads/{RESULTS_BRANCH}")
            return
        except InputError:
            if attempt == PUSH_ATTEMPTS:
                raise


def _commit_folder(folder: Path, parent: str | None) -> str:
    """Make a commit that adds the folder's files to `parent`, without touching the real index."""
    with tempfile.TemporaryDirectory() as private:
        variables = {
            "GIT_DIR": git.demand("rev-parse", "--absolute-git-dir"),
            "GIT_INDEX_FILE": str(Path(private) / "index"),
            "GIT_WORK_TREE": str(folder.resolve()),
        }
        git.demand("read-tree", parent or "--empty", cwd=folder, **variables)
        git.demand("add", "--force", "--ignore-removal", ".", cwd=folder, **variables)
        tree = git.demand("write-tree", cwd=folder, **variables)
    parent_option = ["-p", parent] if parent else []
    return git.demand(*AUTHOR, "commit-tree", *parent_option, "-m", "Store a night", tree)
