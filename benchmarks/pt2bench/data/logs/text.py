"""A file as text, in blocks of whole lines."""

import codecs
import io
import re
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import webencodings

from pt2bench.data import packed
from pt2bench.data.logs.limits import LONGEST_LINE, TOO_LONG
from pt2bench.errors import InputError

HEAD = 1 << 20
CONTENT = re.compile(r'[^\s,;|:"]')  # A row of empty cells has none.
UNREADABLE = "\N{REPLACEMENT CHARACTER}"
ENCODING_ADVICE = "name the file's encoding, as in --encoding cp1252 or --encoding latin-1"


class Text(NamedTuple):
    """A file's text, from about its first line with content. `head` is empty if it has none."""

    file: Path
    lines_above: int
    head: str
    rest: Iterator[str]


def blocks_of(file: Path, encoding: str | None) -> Generator[str, None, None]:
    """Yield a file's text in blocks that end with a line, unless that line is beyond the limit."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    unfinished = ""
    with packed.opened(file) as stream:
        # A byte that is no text is refused later, if its column is used.
        pieces, _ = webencodings.iter_decode(packed.blocks_of(stream), _named(encoding), "replace")
        for piece in pieces:
            whole_lines, newline, rest = newlines.decode(piece).rpartition("\n")
            if newline:
                yield unfinished + whole_lines + newline
                unfinished = ""
            unfinished += rest
            if len(unfinished) >= LONGEST_LINE:
                yield unfinished
                unfinished = ""
    unfinished += newlines.decode("", final=True)
    if unfinished:
        yield unfinished


def lines_of(file: Path, encoding: str | None) -> Iterator[str]:
    for block in blocks_of(file, encoding):
        yield from io.StringIO(block)


def _named(encoding: str | None) -> webencodings.Encoding:
    name = encoding or "utf-8"
    try:
        return webencodings.Encoding(name, codecs.lookup(name))
    except LookupError:
        raise InputError(f"unknown encoding '{encoding}'; {ENCODING_ADVICE}") from None


def start(file: Path, blocks: Iterator[str]) -> Text:
    """Read enough of a file's blocks to tell its layout."""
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


def short_lines(blocks: Iterable[str], lines_above: int) -> Iterator[str]:
    """Pass the blocks on, and stop at a line that is beyond the limit."""
    for block in blocks:
        lines_above += block.count("\n")
        last_line_length = len(block) - block.rfind("\n") - 1
        if last_line_length >= LONGEST_LINE:
            raise InputError(f"line {lines_above + 1} {TOO_LONG}")
        yield block
