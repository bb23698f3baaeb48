"""The first line of a plan's file, by which `bench tune` knows that it may overwrite it."""

import hashlib
from pathlib import Path

MOST_BYTES = 1 << 20


def signed(code: str) -> str:
    digest = hashlib.sha256(code.encode()).hexdigest()[:12]
    return f"# From `bench tune`, which replaces this file unless it is edited ({digest}).\n{code}"


def is_an_unedited_plan(file: Path) -> bool:
    if file.stat().st_size > MOST_BYTES:
        return False
    text = file.read_text(encoding="utf-8", errors="replace")
    _, _, code = text.partition("\n")
    return text == signed(code)
