"""Turns the modules of `plan_parts` into text for a plan's file, without importing them."""

import ast
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).with_name("plan_parts")
PACKAGE = "pt2bench.models.plan_parts."
ONLY_FOR_ANNOTATIONS = ("typing", "collections.abc")


@dataclass(frozen=True)
class Part:
    imports: list[str]
    needs: list[str]
    """The names of the other parts that it uses."""
    code: str


def with_all_they_need(names: Iterable[str]) -> list[Part]:
    """Return the named parts and those that they use, each after what it needs."""
    found: dict[str, Part] = {}

    def add(name: str) -> None:
        for needed in _part(name).needs:
            add(needed)
        found.setdefault(name, _part(name))

    for name in names:
        add(name)
    return list(found.values())


@functools.cache
def _part(name: str) -> Part:
    text = _without_annotations((FOLDER / f"{name}.py").read_text(encoding="ascii"))
    imports = []
    needs = []
    last_line = 0
    for node in ast.parse(text).body:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        last_line = node.end_lineno or node.lineno
        module = getattr(node, "module", "")
        if module.startswith(PACKAGE):
            needs.append(module.removeprefix(PACKAGE))
        elif module not in ONLY_FOR_ANNOTATIONS:
            imports.append(ast.unparse(node))
    code = "\n".join(text.splitlines()[last_line:])
    return Part(imports, needs, code.replace("  # type: ignore", "").strip())


def _without_annotations(text: str) -> str:
    """Cut them out of the text, which keeps the comments. They would need further imports."""
    line_starts = [0]
    for line in text.splitlines(keepends=True):
        line_starts.append(line_starts[-1] + len(line))

    cuts = []
    for node in ast.walk(ast.parse(text)):
        is_function = isinstance(node, ast.FunctionDef)
        annotation = getattr(node, "returns" if is_function else "annotation", None)
        if annotation is None:
            continue
        start = line_starts[annotation.lineno - 1] + annotation.col_offset
        end = line_starts[annotation.end_lineno - 1] + annotation.end_col_offset
        cuts.append((start - len(" -> " if is_function else ": "), end))
    for start, end in sorted(cuts, reverse=True):
        text = text[:start] + text[end:]
    return text
