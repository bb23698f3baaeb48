"""A night's verdict file as Markdown. Older files lack some of the keys."""

from collections.abc import Iterable, Mapping
from typing import Any

from pt2bench.report.formats import markdown_text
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
    """The job, its stack and its hardware, in plain text."""
    stack = ", ".join(f"{name} {version}" for name, version in night.get("stack", {}).items())
    return (
        f"{night['job']}: {stack} on {night['hardware']} ({night['hardware_key']})" if stack else ""
    )


def night_markdown(night: Mapping[str, Any]) -> str:
    verdicts = [Verdict(**stored) for stored in night["verdicts"]]
    changed = ", ".join(night["changed"]) or "neither the commit nor a library"
    baselines = f"Baseline: {', '.join(night['baselines'])}. Changed: {changed}."
    culprits = (f"{found['row']}: {culprit_sentence(found)}" for found in night.get("culprits", ()))
    parts = [
        f"## pt2bench nightly, run {markdown_text(night['run'])}",
        SENTENCES[night["outcome"]],
        markdown_text(night.get("lost") or ""),
        markdown_text(night.get("doubt") or ""),
        _list("Bisection", culprits),
        markdown_text(setting(night)),
        markdown_text(baselines) if night["baselines"] else "",
        format_verdicts(verdicts, "markdown", row_counts(verdicts)) if verdicts else "",
        _list("Rows that fail", night.get("failing", ())),
        _list("Rows that could not run here", night.get("not_run", ())),
    ]
    return "\n\n".join(filter(None, parts))


def _list(heading: str, items: Iterable[str]) -> str:
    bullets = "\n".join(f"- {markdown_text(item)}" for item in items)
    return bullets and f"{heading}:\n\n{bullets}"
