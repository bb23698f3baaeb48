"""Lays out lines of Python."""

from collections.abc import Iterable

WIDTH = 88
INDENT = "    "


def function(signature: str, body: Iterable[str]) -> str:
    return "\n".join([f"def {signature}:", *indented(body)])


def listed(start: str, items: Iterable[str], end: str) -> list[str]:
    """Write the items on one line if they fit, or else on a line each."""
    items = list(items)
    line = start + ", ".join(items) + end
    if len(INDENT + line) <= WIDTH:
        return [line]
    return [start, *indented(f"{item}," for item in items), end]


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line if line else "" for line in lines]
