"""Recognises a problem in KernelBench's format from its text, so that the driver needs no torch."""

import ast
from pathlib import Path

SCENARIO = "compile-granularity"
MODEL = "Model"
CANDIDATE = "ModelNew"
REQUIRED = (MODEL, "get_inputs", "get_init_inputs")


def parsed(file: str) -> ast.Module | None:
    """Return a Python file's tree. For anything else it gives None, and the import will say why."""
    if not (file.endswith(".py") and Path(file).is_file()):
        return None
    try:
        return ast.parse(Path(file).read_bytes(), file)
    except (OSError, SyntaxError, ValueError):
        return None


def names_in(file: str) -> set[str]:
    """Return the names that a file defines, assigns or imports."""
    tree = parsed(file)
    if tree is None:
        return set()
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
    return names


def is_problem(file: str) -> bool:
    """Return whether a file is meant as a problem. It may still lack one of the three parts."""
    names = names_in(file)
    if {"pt2bench", "Scenario", "built_in"} & names:  # It is a scenario with a model of its own.
        return False
    return len(names.intersection(REQUIRED)) >= 2


def problem_in(spec: str | None) -> str | None:
    """Return the file, if a value of `--model` is a problem's `FILE.py:Model`."""
    file, _, name = (spec or "").rpartition(":")
    if name == MODEL and names_in(file).issuperset(REQUIRED):
        return file
    return None
