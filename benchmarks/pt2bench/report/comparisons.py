"""A stored comparison in words."""

from datetime import datetime

from pt2bench.report.formats import markdown_list, paragraphs
from pt2bench.report.text import wrapped
from pt2bench.report.verdicts import format_verdicts
from pt2bench.verdicts.comparison_store import Code, StoredComparison, StoredSide


def format_comparison(comparison: StoredComparison, form: str, verbose: bool) -> str:
    """Return what `bench ab` printed, followed in text by what was compared."""
    verdicts = format_verdicts(comparison.verdicts, form, verbose=verbose)
    if form == "markdown":
        return paragraphs([verdicts, markdown_list(facts(comparison))])
    if form == "table":
        footer = "\n".join(wrapped(line) for line in facts(comparison))
        return paragraphs([verdicts, footer])
    return verdicts


def title(comparison: StoredComparison) -> str:
    """Name the head and the base, and their interpreters if those differ."""
    base = code_of(comparison.base)
    head = code_of(comparison.head)
    if _interpreter(comparison.base) != _interpreter(comparison.head):
        base += f" under {_interpreter(comparison.base)}"
        head += f" under {_interpreter(comparison.head)}"
    return f"{head[0].upper()}{head[1:]} against {base}"


def code_of(side: StoredSide) -> str:
    commit = (side.commit or "")[:8]
    if side.code == Code.COMMIT:
        if side.name is None or (side.commit or "").startswith(side.name):
            return f"commit {commit}"
        return f"commit {commit} ({side.name})"
    place = f"the folder {side.name}" if side.code == Code.FOLDER else "the working tree"
    if not commit:
        return place
    if side.dirty:
        return f"{place} ({commit} with edits)"
    return f"{place} ({commit})"


def _interpreter(side: StoredSide) -> str:
    torch = side.versions.get("torch")
    return f"{side.python} with torch {torch}" if torch else side.python


def libraries_of(side: StoredSide) -> str:
    return ", ".join(f"{name} {version}" for name, version in side.versions.items())


def date_of(comparison: StoredComparison) -> str:
    return f"{datetime.fromisoformat(comparison.created):%Y-%m-%d %H:%M} UTC"


def facts(comparison: StoredComparison) -> list[str]:
    """Return a sentence for each side, one for the machine and one for the settings."""
    lines = []
    for label, side in (("Base", comparison.base), ("Head", comparison.head)):
        lines.append(f"{label}: {code_of(side)}, under {side.python}; {libraries_of(side)}.")
    hardware = comparison.hardware.get("gpu") or comparison.hardware.get("cpu")
    lines.append(f"Comparison {comparison.id}: {hardware}, {comparison.threads} thread(s).")
    lines.append(f"Settings: {', '.join(_settings(comparison))}.")
    if not comparison.finished:
        lines.append("This comparison did not finish.")
    return lines


def _settings(comparison: StoredComparison) -> list[str]:
    settings = comparison.settings
    parts = [f"a threshold of {100 * settings.threshold:g}%"]
    if settings.budget:
        parts.append(f"up to {settings.budget:g} s for a row")
    if settings.compile_time:
        parts.append("paired compile times")
    if settings.strict:
        parts.append("strict")
    if settings.build:
        parts.append(f"built with: {settings.build}")
    return parts
