"""A file as text, in blocks of whole lines."""

import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pt2bench.data import packed
from pt2bench.data.logs.limits import LONGEST_LINE, TOO_LONG
from pt2bench.errors import InputError

BLOCK = 1 << 17  # A larger block would be given new pages each time it is copied.
HEAD = 1 << 20
CHARACTERS_BETWEEN_CHECKS = 4 << 20
CONTENT = re.compile(r'[^\s,;|:"]')  # A row of empty cells has none.
UNREADABLE = "\N{REPLACEMENT CHARACTER}"
ENCODING_ADVICE = "name the file's encoding, as in --encoding cp1252 or --encoding latin-1"


class Text(NamedTuple):
    """A file's text, from about its first line with content. `head` is empty if it has none."""

    file: Path
    lines_above: int
    head: str
    rest: Iterator[str]


def opened(file: Path, encoding: str | None) -> io.TextIOWrapper:
    """Open a file as text. A byte that is no text is refused later, if its column is used."""
    try:
        return io.TextIOWrapper(packed.opened(file), encoding or "utf-8-sig", errors="replace")
    except LookupError:
        raise InputError(f"unknown encoding '{encoding}'; {ENCODING_ADVICE}") from None


def start(file: Path, stream: io.TextIOWrapper) -> Text:
    """Read enough of an opened file to tell its layout."""
    blocks = _blocks(stream)
    lines_above = 0
    head = ""
    for block in blocks:
        if head or CONTENT.search(block):
            head += block
        else:
            lines_above += block.count("\n")
        if len(head) >= HEAD:
            break
    return Text(file, lines_above, head, blocks)


def _blocks(stream: io.TextIOWrapper) -> Iterator[str]:
    """Yield blocks that end with a line, unless that line is beyond the limit."""
    unchecked = CHARACTERS_BETWEEN_CHECKS
    while True:
        if unchecked >= CHARACTERS_BETWEEN_CHECKS:
            packed.require_room_to_unpack(stream.buffer)
            unchecked = 0
        block = stream.read(BLOCK) + stream.readline(LONGEST_LINE)
        if not block:
            return
        unchecked += len(block)
        yield block


def short_lines(blocks: Iterable[str], lines_above: int) -> Iterator[str]:
    """Pass the blocks on, and stop at a line that is beyond the limit."""
    for block in blocks:
        lines_above += block.count("\n")
        last_line_length = len(block) - block.rfind("\n") - 1
        if last_line_length >= LONGEST_LINE:
            raise InputError(f"line {lines_above + 1} {TOO_LONG}")
        yield block
