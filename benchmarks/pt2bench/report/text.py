"""Text for a terminal of 100 columns: paragraphs, tables and commands."""

import textwrap
from collections.abc import Sequence

from tabulate import tabulate

WIDTH = 100
LEAST_COLUMN_WIDTH = 8


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def wrapped(text: str, indent: str = "", max_lines: int | None = None) -> str:
    """Return a paragraph. Its later lines are indented twice as far as its first."""
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent * 2,
        break_on_hyphens=False,
        max_lines=max_lines,
        placeholder=" …",
    )


def folded_command(words: Sequence[str]) -> str:
    """Return a command that is folded only between its words, so that it can still be pasted."""
    lines: list[str] = []
    for word in map(printable, words):
        if lines and len(lines[-1]) + len(word) < WIDTH - 3:
            lines[-1] += " " + word
        else:
            lines.append("    " + word)
    return " \\\n".join(lines)


def fitted(headers: Sequence[str], lines: Sequence[Sequence[str]], text_columns: int) -> str:
    """Return a table within `WIDTH`, made so by folding the widest of its first `text_columns`."""
    alignments = ["left" if column < text_columns else "right" for column in range(len(headers))]
    # The headers go in as a line, because tabulate would widen each column beyond its header.
    cells = []
    for line in [headers, *lines]:
        cells.append([printable(cell) for cell in line])

    def draw(most_widths: list[int] | None) -> list[str]:
        table = tabulate(
            cells,
            tablefmt="simple",
            disable_numparse=True,
            colalign=alignments,
            maxcolwidths=most_widths,
        )
        return table.splitlines()

    widths = []
    for column in range(text_columns):
        widths.append(max(len(line[column]) for line in cells) or 1)
    drawn = draw(None)
    while len(drawn[0]) > WIDTH and max(widths) > LEAST_COLUMN_WIDTH:
        widest = widths.index(max(widths))
        widths[widest] -= 1
        drawn = draw(widths)
    rule, header, *body, _ = drawn
    return "\n".join([header, rule, *body])
