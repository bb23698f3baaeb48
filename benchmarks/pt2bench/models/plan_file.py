"""What can be read from a plan's file without running it."""

import ast
import hashlib
from pathlib import Path
from typing import Any

MOST_BYTES = 1 << 20


def signed(code: str) -> str:
    """Add the first line, by which `bench tune` knows that it may overwrite the file."""
    digest = hashlib.sha256(code.encode()).hexdigest()[:12]
    return f"# From `bench tune`, which replaces this file unless it is edited ({digest}).\n{code}"


def is_an_unedited_plan(file: Path) -> bool:
    if file.stat().st_size > MOST_BYTES:
        return False
    text = file.read_text(encoding="utf-8", errors="replace")
    _, _, code = text.partition("\n")
    return text == signed(code)


def files_of(plan: Path) -> Path:
    """Return the folder in which an exported plan keeps what it builds."""
    return plan.with_name(f"{plan.stem}_files")


def lossy_declarations(quality: str, max_loss: float | None) -> str:
    return (
        "# This plan changes the answers. It was tuned to this measure and loss, in percent.\n"
        f"QUALITY = {quality!r}\n"
        f"MAX_LOSS = {max_loss!r}"
    )


def declared(module: ast.Module, name: str) -> Any:
    """Return the constant that the file gives to a name, or None."""
    for node in module.body:
        if not (isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)):
            continue
        if ast.unparse(node.targets[0]) == name:
            return node.value.value
    return None
