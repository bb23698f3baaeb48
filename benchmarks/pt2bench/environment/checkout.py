"""Copies a commit or a working tree, with its submodules. The original is only read."""

import hashlib
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pt2bench.environment import git
from pt2bench.errors import InputError

SUBMODULE_MODE = "160000"
LFS_POINTER = re.compile(rb"version https://\S+/spec/v1\s.*?oid sha256:([0-9a-f]{64})", re.DOTALL)
LONGEST_LFS_POINTER = 1024
# With these, git would leave files out of a copy, or leave files behind in the original.
PLAIN_INDEX = ("core.sparseCheckout=false", "core.splitIndex=false", "core.fsmonitor=false")


@dataclass(frozen=True)
class Repository:
    """A git repository, which may be a submodule."""

    git_dir: Path
    tree: Path
    """Its working tree, which a submodule that is not checked out lacks."""

    @classmethod
    def at(cls, folder: Path) -> "Repository | None":
        """Return the repository whose root is this very folder."""
        if not (folder / ".git").exists():
            return None
        git_dir = git.ask("rev-parse", "--resolve-git-dir", str(folder / ".git"))
        return cls(Path(git_dir), folder) if git_dir else None

    def run(self, *arguments: str, tree: Path | None = None, index: Path | None = None) -> str:
        """Run git here, with another working tree or index if one is given."""
        if tree is None:
            tree = self.folder
        if index is None:
            index = self.git_dir / "index"
        # All three are named, because a git hook that calls us has set them to its own.
        return git.demand(
            *arguments,
            cwd=tree,
            GIT_DIR=str(self.git_dir),
            GIT_WORK_TREE=str(tree),
            GIT_INDEX_FILE=str(index),
        )

    def names(self, command: str, *arguments: str) -> list[str]:
        """Run a git command that lists things, and return its entries."""
        return [name for name in self.run(command, "-z", *arguments).split("\0") if name]

    @property
    def folder(self) -> Path:
        """A folder in which git can be run."""
        return self.tree if self.tree.is_dir() else self.git_dir

    @property
    def common_dir(self) -> Path:
        """The folder that linked worktrees share, which has the objects and the tags."""
        return self.folder / self.run("rev-parse", "--git-common-dir")

    def commit_of(self, ref: str) -> str | None:
        try:
            return self.run("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
        except InputError:
            return None

    def submodules(self) -> list[str]:
        entries = self.names("ls-files", "--stage")
        return [entry.split("\t", 1)[1] for entry in entries if entry.startswith(SUBMODULE_MODE)]


def files_of(folder: Path) -> list[Path]:
    """List a tree's files, with its submodules' and without those that git ignores."""
    repository = Repository.at(folder)
    if repository is None:
        return _walk(folder)
    files = []
    listed = repository.names("ls-files", "--cached", "--others", "--exclude-standard")
    markers = [name for name in listed if name.endswith("/pyvenv.cfg")]
    virtual_environments = tuple(name.removesuffix("pyvenv.cfg") for name in markers)
    for name in listed:
        path = folder / name
        if name.startswith(virtual_environments):
            continue
        if path.is_symlink() or path.is_file():
            files.append(path)
        elif path.is_dir():
            files += files_of(path)
    return files


def _walk(folder: Path) -> list[Path]:
    """List the files of a folder that is no repository, without virtual environments or caches."""
    files = []
    for parent, children, names in os.walk(folder):
        if "pyvenv.cfg" in names or Path(parent).name in (".git", "__pycache__"):
            children.clear()
            continue
        links = [name for name in children if Path(parent, name).is_symlink()]
        files += [Path(parent, name) for name in [*names, *links] if name != ".git"]
    return files


def untracked_files(folder: Path) -> list[Path]:
    """List, relative to a repository's root, the files that git neither holds nor ignores."""
    repository = Repository.at(folder)
    if repository is None:
        return []
    return [Path(name) for name in repository.names("ls-files", "--others", "--exclude-standard")]


def is_ignored(file: Path) -> bool:
    return _is_listed(file, "--others", "--ignored", "--exclude-standard")


def is_tracked(file: Path) -> bool:
    return _is_listed(file, "--cached")


def _is_listed(file: Path, *options: str) -> bool:
    """Return whether `git ls-files` lists the file, in the innermost repository that holds it."""
    for folder in file.parents:
        repository = Repository.at(folder)
        if repository:
            pattern = f":(literal){file.relative_to(folder)}"
            return bool(repository.names("ls-files", *options, "--", pattern))
    return False


def copy_commit(source: Repository, commit: str, copy: Path) -> None:
    """Check the commit out in a new folder, and each submodule at the commit that it records."""
    copy.mkdir(parents=True, exist_ok=True)
    settings = []
    for setting in PLAIN_INDEX:
        settings += ["-c", setting]
    with tempfile.TemporaryDirectory() as private:
        index = Path(private) / "index"
        source.run(*settings, "read-tree", commit, tree=copy, index=index)
        source.run(*settings, "checkout-index", "--all", tree=copy, index=index)
    copied = _make_repository(source, commit, copy)
    _fill_lfs_pointers(copied, source)
    for path in copied.submodules():
        recorded = copied.run("rev-parse", f"{commit}:{path}")
        submodule = _submodule_with(recorded, path, source=source, copy=copied)
        copy_commit(submodule, recorded, copy / path)


def copy_working_tree(folder: Path, copy: Path) -> None:
    """Copy the files as they are now, but none that git ignores."""
    for file in files_of(folder):
        target = copy / file.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target, follow_symlinks=False)
    _make_repositories(folder, copy)


def _make_repositories(folder: Path, copy: Path) -> None:
    """Make a repository in the copy of a working tree, and in each of its submodules."""
    source = Repository.at(folder)
    if source is None:
        return
    commit = source.commit_of("HEAD")
    if not commit:
        return
    _make_repository(source, commit, copy)
    for path in source.submodules():
        _make_repositories(folder / path, copy / path)


def _make_repository(source: Repository, commit: str, copy: Path) -> Repository:
    """Give a copy a history that borrows the source's objects: builds run `git describe`."""
    git_dir = copy / ".git"
    common = source.common_dir
    (git_dir / "objects" / "info").mkdir(parents=True)
    (git_dir / "refs").mkdir()
    (git_dir / "objects" / "info" / "alternates").write_text(f"{common / 'objects'}\n")
    (git_dir / "HEAD").write_text(f"{commit}\n")
    hashes = source.run("rev-parse", "--show-object-format")
    config = f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {hashes}\n"
    (git_dir / "config").write_text(config)
    tags = source.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    if tags:
        (git_dir / "packed-refs").write_text(f"{tags}\n")
    if (common / "shallow").is_file():
        shutil.copy(common / "shallow", git_dir)
    copied = Repository(git_dir, copy)
    copied.run("read-tree", commit)
    return copied


def _submodule_with(commit: str, path: str, source: Repository, copy: Repository) -> Repository:
    """Find the local repository that has a submodule's commit."""
    tree = source.tree / path
    name = _submodule_name(copy, path)
    stores = (source.git_dir / "modules" / name, source.common_dir / "modules" / name)
    holders = [Repository(store, tree) for store in stores if store.is_dir()]
    for holder in [Repository.at(tree), *holders]:
        if holder and holder.commit_of(commit):
            return holder
    raise InputError(
        f"the submodule {os.path.relpath(tree)} is needed at commit {commit[:12]}, which this "
        "clone does not have. Fix: run `git submodule update --init --recursive`, and then "
        f"`git fetch origin {commit}` in the submodule"
    )


def _submodule_name(repository: Repository, path: str) -> str:
    """Return the name under which git keeps it, which stays when the submodule is moved."""
    if (repository.tree / ".gitmodules").is_file():
        for entry in repository.names("config", "--file", ".gitmodules", "--list"):
            key, _, value = entry.partition("\n")
            if key.endswith(".path") and value == path:
                return key.removeprefix("submodule.").removesuffix(".path")
    return path


def _lfs_pointers(repository: Repository) -> dict[str, str]:
    """Map each file that is still a Git LFS pointer to the digest of its real content."""
    pointers = {}
    for name in repository.names("ls-files", "--", ":(attr:filter=lfs)"):
        file = repository.tree / name
        if file.is_file() and file.stat().st_size <= LONGEST_LFS_POINTER:
            found = LFS_POINTER.match(file.read_bytes())
            if found:
                pointers[name] = found[1].decode()
    return pointers


def _fill_lfs_pointers(copied: Repository, source: Repository) -> None:
    """Replace each Git LFS pointer in a copy with its content, if the source has that."""
    for name, digest in _lfs_pointers(copied).items():
        stored = source.common_dir / "lfs" / "objects" / digest[:2] / digest[2:4] / digest
        for file in (stored, source.tree / name):
            if file.is_file() and _sha256(file) == digest:
                shutil.copyfile(file, copied.tree / name)
                break


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def what_is_not_checked_out(folder: Path, prefix: str = "") -> str | None:
    """Name a submodule or an LFS file whose content the tree lacks, with the fix."""
    repository = Repository.at(folder)
    if repository is None:
        return None
    pointers = list(_lfs_pointers(repository))
    if pointers:
        return (
            f"has only a Git LFS pointer for {prefix}{pointers[0]}. Fix: run `git lfs pull`, and "
            "`git lfs fetch origin COMMIT` for the commits that are compared"
        )
    for path in repository.submodules():
        if (folder / path).is_dir() and not any((folder / path).iterdir()):
            return (
                f"lacks the submodule {prefix}{path}. "
                "Fix: run `git submodule update --init --recursive`"
            )
        lack = what_is_not_checked_out(folder / path, f"{prefix}{path}/")
        if lack:
            return lack
    return None


def fetch_submodule_history(folder: Path) -> None:
    """Deepen the submodules, of which a checkout in CI has a single commit each."""
    repository = Repository.at(folder)
    if repository is None:
        return
    for path in repository.submodules():
        submodule = Repository.at(folder / path)
        if submodule and submodule.run("rev-parse", "--is-shallow-repository") == "true":
            submodule.run("fetch", "--quiet", "--unshallow", "--no-recurse-submodules", "origin")
        fetch_submodule_history(folder / path)
