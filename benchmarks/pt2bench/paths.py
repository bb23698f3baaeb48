"""A user's data is a file, or a folder of parts."""

import functools
import hashlib
from pathlib import Path


def parts_of(path: Path) -> list[Path]:
    """In order of name, and without markers and checksums such as Spark's `_SUCCESS`."""
    if not path.is_dir():
        return [path]
    inside = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
    return [path / file for file in inside if not any(x[0] in "._" for x in file.parts)]


def stamp(path: Path) -> tuple[tuple[Path, int, int], ...]:
    """It changes when the data does."""
    # A Delta Lake table's log says which of its files count.
    parts = parts_of(path.resolve()) + sorted(path.resolve().glob("_delta_log/*.json"))
    return tuple((part, part.stat().st_mtime_ns, part.stat().st_size) for part in parts)


def digest(path: Path) -> str:
    """A file's SHA-256; for a folder, that of its parts' own, each with its place in the folder."""
    found = {part: _digest(part, *rest) for part, *rest in stamp(path)}
    if not path.is_dir():
        return found[path.resolve()]
    lines = (f"{own} {part.relative_to(path.resolve())}\n" for part, own in found.items())
    return hashlib.sha256("".join(lines).encode(errors="surrogateescape")).hexdigest()


@functools.cache
def _digest(file: Path, *version: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
