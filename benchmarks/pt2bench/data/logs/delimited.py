"""Finds the separator and the header of a text log, and settles what its quotes mean."""

import csv
import itertools
import re
from mmap import mmap

from pt2bench.data.logs.columns import Flags, matches
from pt2bench.errors import InputError

MARKS = (",", "\t", ";", "|", "::")
NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)
NO_VALUE = re.compile(r"\W*(n/?a?n?|null|none|unknown)?\W*", re.IGNORECASE)
CONTENT = re.compile(r'[^\s,;|:"]')  # A row of empty cells has none.
UNCLOSED = "\x01"  # Stands for a quote that opens no cell.


def _split(line: str, mark: str) -> list[str]:
    line = line[:100_000].replace(mark, single := mark.replace("::", "\x1f"))
    return next(csv.reader([line], delimiter=single, skipinitialspace=True))


def _shape(cell: str) -> int:
    """0 for a word, 1 for one with a digit, and 2 for a number. An escaped byte is a letter."""
    return bool(re.search(r"(?<!\\x)(?<!\\x.)\d", cell)) + bool(NUMBER.fullmatch(cell))


def layout(head: str, flags: Flags, header: bool | None) -> tuple[str, list[str], int]:
    """The separator, the columns' names, and the number of lines above the first row."""
    filled = ((at, line) for at, line in enumerate(head.split("\n")) if CONTENT.search(line))
    lines = dict(itertools.islice(filled, 100))
    last = lines[max(lines)]
    numbers = {role: f for role, f in flags.items() if re.fullmatch(r"[\d:-]+", f or "")}

    def as_header(at: int, mark: str) -> tuple[int, int, float, str]:
        names = _split(lines[at], mark)
        roles = [r for r, f in flags.items() if matches(r, None if r in numbers else f, names)]
        if header is False or (len(roles) == 1 and roles[0] in numbers):
            roles = []  # A row may hold the word "click".
        fits = roles and len(names) == len(_split(last.rstrip(), mark))
        if mark == " " and not fits and any(other in last for other in MARKS):
            roles = []  # A title.
        # Spaces part the columns only if nothing else does.
        return len(roles), -at, min(len(names), 1.5) if mark == " " else len(names), mark

    roles, rank, _, mark = max(as_header(at, mark) for at in lines for mark in (*MARKS, " "))
    top, *rows = (_split(line, mark) for at, line in lines.items() if at >= -rank)
    if header is None and not roles and mark != "::" and 2 not in map(_shape, top):
        used = [(role, at) for role, f in numbers.items() for at in matches(role, f, top)]
        signs = {_heads(role, at, top, rows) for role, at in used}
        if signs == {None} and not any(map(_names_numbers, zip(top, *rows, strict=False))):
            raise InputError(f"line {1 - rank} may be a header; pass --header true or false")
        header = True in signs or False not in signs
    if roles or header:
        return mark, top, 1 - rank
    if mark != "::" and not numbers:
        raise InputError("it seems to have no header; give numbers, as in --user-column 1")
    known = ["user", "item", "rating", "timestamp"] * (mark == "::")
    return mark, [*known, *map(str, range(len(known) + 1, len(top) + 1))], -rank


def _heads(role: str, at: int, top: list[str], rows: list[list[str]]) -> bool | None:
    """Whether a column's first cell is its name; None if nothing tells."""
    cell, below = top[at], [row[at] for row in rows if row[at:] and row[at]]
    if _shape(cell) < min(map(_shape, below), default=0):
        return True
    return False if _shape(cell) or cell in below else bool(matches(role, None, [cell])) or None


def _names_numbers(column: tuple[str, ...]) -> bool:
    return not NO_VALUE.fullmatch(column[0]) and {_shape(x) for x in column[1:] if x} == {2}


def without_padding(mark: str, lines: str) -> str:
    """A row of empty cells becomes an empty line, and spaces that would hide a quote go."""
    s, lines = re.escape(mark), f"\n{lines}\n"
    if " " in lines:
        lines = re.sub(r"([\n ]) +" if mark == " " else rf'({s}) +(?=["\n]|{s})', r"\1", lines)
    return re.sub(rf'\n(?=[ \t{s}"])(?:[ \t{s}]|"")+(?=\n)', "\n", lines)[1:-1]


def settle_quotes(text: mmap, mark: str, used: list[int], multiline: bool | None) -> None:
    """Puts each row on one line, in place, so that no stray quote swallows the rows below it."""
    s, stop = re.escape(mark), r"\n" * (multiline is False)
    end = rf'" *(?={s}|$)'
    sound = rf'(?:[^"]+|(?:^|(?<={s}))"[^"\n]*(?:""[^"\n]*)*{end}|(?!^)(?<!{s})"){{1,1000}}'
    over_lines = rf'"[^"{stop}]*(?:""[^"{stop}]*)*{end}'
    with_backslashes, closed_early = rf'"(?:[^"\\\n]|\\.)*{end}', rf'"[^"\n]*(?<!{s})"(?:(?!{s}).)*'
    pattern = re.compile(
        f'(?m){sound}|({over_lines}|{with_backslashes}|{closed_early})|(")'.encode()
    )
    for cell in filter(lambda found: found.lastindex, pattern.finditer(text)):
        first, last = cell.span()
        start, finish = text.rfind(b"\n", 0, first) + 1, text.find(b"\n", last)
        if cell[2]:
            text[first] = ord(UNCLOSED)
            # The rest may hold separators, and is often of no use.
            if len(_split(text[start:last].decode(), mark)) > max(used) + 1:
                text[last:finish] = b" " * (finish - last)
            continue
        lines = text[start:finish].decode().split("\n")
        rows = ([(_shape(x), " " in x, not x) for x in line.split(mark)] for line in lines)
        top, *below = (row[max(used) :] and [row[at] for at in used] for row in rows)
        if multiline is None and top and top in below:
            line = text[:start].count(b"\n") + 1
            cause = f"line {line} opens a quote over {len(below)} line(s) that look like rows"
            raise InputError(f"{cause}; pass --multiline false if they are, or else true")
        row = b'%s"%s"' % (text[start:first], cell[1].translate(None, b'"\n'))
        text[start:last] = (b"\n" * len(below) + row).ljust(last - start)
