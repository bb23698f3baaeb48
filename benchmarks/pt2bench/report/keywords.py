"""Advice for a Python caller, who passes keywords where `bench` takes flags."""

from collections.abc import Mapping, Sequence
from typing import Any

# Whole phrases, because a note may also quote a user's error that names a flag of their own.
PHRASES = {
    "see --budget": "pass a larger budget=",
    "see --timeout": "pass a larger timeout=",
    "see --tolerance": "pass tolerance=",
    "with fewer --threads": "with fewer threads",
    "--threads 1 compares": "threads=1 compares",
    "need --device cuda": 'need device="cuda"',
    "--verbose shows": "The result's .notes shows",
}
SETTLING_FLAGS = ("--precision", "--budget")


def with_keywords(text: str) -> str:
    """Return a note in which our advice names keywords in place of flags."""
    for with_flag, with_keyword in PHRASES.items():
        text = text.replace(with_flag, with_keyword)
    return text


def settling_advice(command: Sequence[str], request: Mapping[str, Any]) -> str:
    """Return a sentence that tells a Python caller how to do what a settling command does."""
    keywords = []
    for option in command:
        flag, _, value = option.partition(" ")
        if flag in SETTLING_FLAGS:
            keywords.append(f"{flag.removeprefix('--')}={value}")
    advice = f"To settle it, pass {', '.join(keywords)}"
    if request.get("processes"):
        advice += " in place of processes"
    return advice + "."
