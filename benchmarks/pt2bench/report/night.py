"""A night's verdict file as Markdown. Older files lack some of the keys."""

from collections.abc import Iterable, Mapping
from typing import Any

from pt2bench.report.formats import markdown_list, markdown_text, paragraphs
from pt2bench.report.verdicts import culprit_sentence, format_verdicts, row_counts
from pt2bench.verdicts.compare import Verdict
from pt2bench.verdicts.night import Outcome

ACCEPT = 'If it is intended, run `bench accept --reason "..."`.'
SENTENCES = {
    Outcome.BASELINE_LOST: "The baseline is lost. Restore it, or set another with `bench accept`.",
    Outcome.REGRESSION: f"Regression. {ACCEPT}",
    Outcome.FAILING: f"Some rows fail. {ACCEPT}",
    Outcome.VANISHED: f"Some rows of the baseline were not measured. {ACCEPT}",
    Outcome.NO_FIGURE: f"No row gave a figure, so nothing was tested. {ACCEPT}",
    Outcome.BASELINE_SET: "First night: this run set the baseline.",
    Outcome.UNCONFIRMED: (
        "Unsettled: a regression was neither confirmed nor ruled out. If the baseline can no "
        "longer be run, set another from a night of committed code with `bench accept`."
    ),
    Outcome.REDEFINED: "No regression, but rows whose version was raised were not compared.",
    Outcome.CLEAN: "No regression.",
}


def setting(night: Mapping[str, Any]) -> str:
    """Return the job, its stack and its hardware, in plain text."""
    stack = ", ".join(f"{name} {version}" for name, version in night.get("stack", {}).items())
    if not stack:
        return ""
    return f"{night['job']}: {stack} on {night['hardware']} ({night['hardware_key']})"


def night_markdown(night: Mapping[str, Any]) -> str:
    culprits = [f"{found['row']}: {culprit_sentence(found)}" for found in night.get("culprits", ())]
    parts = [
        f"## pt2bench nightly, run {markdown_text(night['run'])}",
        SENTENCES[night["outcome"]],
        markdown_text(night.get("lost") or ""),
        markdown_text(night.get("doubt") or ""),
        _list("Bisection", culprits),
        markdown_text(setting(night)),
    ]
    if night["baselines"]:
        baselines = ", ".join(night["baselines"])
        changed = ", ".join(night["changed"]) or "neither the commit nor a library"
        parts.append(markdown_text(f"Baseline: {baselines}. Changed: {changed}."))
    verdicts = [Verdict(**stored) for stored in night["verdicts"]]
    if verdicts:
        # This is read in an issue or a file, where nobody can ask again with --verbose.
        parts.append(format_verdicts(verdicts, "markdown", lead=row_counts(verdicts), verbose=True))
    parts.append(_list("Rows that fail", night.get("failing", ())))
    parts.append(_list("Rows that could not run here", night.get("not_run", ())))
    return paragraphs(parts)


def _list(heading: str, items: Iterable[str]) -> str:
    bullets = markdown_list(items)
    return f"{heading}:\n\n{bullets}" if bullets else ""
