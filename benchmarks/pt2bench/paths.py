"""Lists and identifies a user's data, which is a file or a folder of parts."""

import functools
import hashlib
from pathlib import Path


def parts_of(path: Path) -> list[Path]:
    """Return the files in order of name, without markers such as Spark's `_SUCCESS`."""
    if not path.is_dir():
        return [path]
    inside = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    return [path / file for file in inside if not _is_hidden(file)]


def _is_hidden(relative: Path) -> bool:
    return any(name.startswith((".", "_")) for name in relative.parts)


def stamp(path: Path) -> tuple[tuple[Path, int, int], ...]:
    """Return each file's path, modification time and size, which change when the data does."""
    path = path.resolve()
    # A Delta Lake table's log says which of its files count.
    files = parts_of(path) + sorted(path.glob("_delta_log/*.json"))
    return tuple((file, file.stat().st_mtime_ns, file.stat().st_size) for file in files)


def digest(path: Path) -> str:
    """Return a file's SHA-256. For a folder, hash the list of its files' digests and names."""
    path = path.resolve()
    digests = {file: _file_digest(file, mtime_ns, size) for file, mtime_ns, size in stamp(path)}
    if not path.is_dir():
        return digests[path]
    lines = [f"{sha256} {file.relative_to(path)}\n" for file, sha256 in digests.items()]
    return hashlib.sha256("".join(lines).encode(errors="surrogateescape")).hexdigest()


@functools.cache
def _file_digest(file: Path, mtime_ns: int, size: int) -> str:
    """Return the file's SHA-256. The time and the size are only keys for the cache."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
