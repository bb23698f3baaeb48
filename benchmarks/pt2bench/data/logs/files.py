"""From a path to bytes: compression, the kind of file, and its text encoding."""

import codecs
import contextlib
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pt2bench.environment.machine import available_memory
from pt2bench.errors import InputError
from pt2bench.units import human_bytes

MEMORY_PER_BYTE = 5  # The text, a cleaned copy, the parsed cells and the arrays made from them.
GZIP = b"\x1f\x8b"
OTHER_PACKERS = (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\xd0\xcf\x11\xe0")


@contextlib.contextmanager
def opened(path: str) -> Iterator[Any]:
    try:
        with Path(path).open("rb") as stream:
            yield gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(GZIP) else stream
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None


def kind_of(path: str) -> str:
    """`parquet`, `trace` (from `torch.save`) or `text`."""
    with opened(path) as stream:
        head = stream.read(512)
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"\x80\x02\x8a") or (head.startswith(b"PK") and b"data.pkl" in head):
        return "trace"
    if head.startswith((b"PK\x03\x04", *OTHER_PACKERS)):
        raise InputError(f"{path} is a workbook or an archive; save it as CSV, gzipped if you like")
    return "text"


def refuse_if_too_big(path: str, needed: int) -> None:
    if needed > (free := available_memory()):
        raise InputError(
            f"reading {path} needs about {human_bytes(needed)} or more, and {human_bytes(free)} "
            "is free; pass a sample of it"
        )


def unpacked_size(path: str) -> int:
    size = Path(path).stat().st_size
    with Path(path).open("rb") as stream:
        if stream.read(2) != GZIP:
            return size
        stream.seek(max(size - 4, 0))
        stated = int.from_bytes(stream.read(4), "little")  # Modulo 4 GiB, and junk if cut off.
    return max(size, min(stated, 1032 * size))


def read_text(path: str) -> bytes:
    """The file as UTF-8 with no byte-order mark, and lines that end in LF or CRLF."""
    if kind_of(path) == "trace":
        raise InputError(f"{path} is an embedding trace, which has no labels or scores")
    refuse_if_too_big(path, MEMORY_PER_BYTE * unpacked_size(path))
    with opened(path) as stream:
        data = stream.read()
    try:
        data = _as_utf8(data)
    except UnicodeError as error:
        raise InputError(f"{path} is not text in a known encoding: {error}") from None
    if b"\0" in data[:4096]:
        raise InputError(f"{path} is binary; --data takes CSV, TSV, JSON Lines or Parquet")
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def _as_utf8(data: bytes) -> bytes:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32").encode()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16").encode()
    for zeros, encoding in ((data[1:8:2], "utf-16-le"), (data[0:8:2], "utf-16-be")):
        if zeros == b"\0" * 4:
            return data.decode(encoding).encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        data.isascii() or data.decode()
    except UnicodeDecodeError:
        # Text serves only as ids and headers, and Latin-1 keeps distinct bytes distinct.
        return data.decode("latin-1").encode()
    return data
