"""Keeps one GitHub issue in step with the nightly verdicts, through the `gh` command."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from pt2bench.errors import InputError, first_lines
from pt2bench.report.formats import markdown_text
from pt2bench.report.news import Finding, Told, findings_of, is_settled, told_after
from pt2bench.report.night import night_markdown, setting
from pt2bench.verdicts.night import ALERTS, Outcome

TITLE = "pt2bench: nightly regression"
LONGEST_BODY = 60_000  # GitHub refuses more than 65,536 characters.
MOST_NEWS = 30
# The body's first lines remember the jobs that have yet to report clean, and what people know.
WAITING = "<!-- pt2bench waits for: {} -->"
TOLD = "<!-- pt2bench has told of {}: {} -->"
# How the body of an issue of ours starts, in any release.
OPENINGS = (WAITING.partition("{}")[0], "## pt2bench nightly, run ")
SILENT = Finding("it did not report")


@dataclass(frozen=True)
class Report:
    job: str | None
    file: str
    outcome: Outcome
    setting: str
    text: str
    findings: list[Finding]
    settled: bool

    @property
    def name(self) -> str:
        return self.job or self.file


@dataclass(frozen=True)
class Issue:
    number: str
    body: str

    @property
    def awaited(self) -> list[str]:
        marker = re.match(WAITING.format("(.*?)"), self.body)
        return [unquote(job) for job in marker[1].split()] if marker else []

    @property
    def told(self) -> dict[str, Told]:
        """By job."""
        told = {}
        for job, entries in re.findall(TOLD.format(r"(\S+)", "(.*?)"), self.body):
            sizes = re.findall(r"(\w+)=(\d+\.\d+)", entries)
            told[unquote(job)] = {key: float(size) for key, size in sizes}
        return told


def notify(verdict_files: Sequence[Path], expected: Sequence[str] = ()) -> str:
    """Says what it did. An `expected` job that has not reported is itself an alert."""
    if not (verdict_files or expected):
        raise InputError("give the verdict files, or name the jobs with --expect")
    reports = [_read(file) for file in verdict_files if file.exists() or not expected]
    issue = _own_issue()
    awaited = expected or (issue.awaited if issue else [])
    silent = [job for job in awaited if not any(job in (one.job, one.file) for one in reports)]
    if any(one.outcome in ALERTS for one in reports) or (expected and silent):
        return _alert(issue, reports, silent, silence_is_news=bool(expected))
    if not issue:
        return "nothing to report"
    # A night that set a baseline, or had nothing to compare a row with, is no evidence of a fix.
    unproven = silent + [one.name for one in reports if one.outcome != Outcome.CLEAN]
    if unproven:
        _remember(issue, _news(issue.told, reports, [])[1])
        return f"left issue {issue.number} open: no clean night from {', '.join(unproven)}"
    settings = "".join(f"\n- {markdown_text(one.setting)}" for one in reports if one.setting)
    _gh("close", issue.number, "--comment", "The latest night is clean.\n" + settings)
    return f"closed issue {issue.number}"


def _own_issue() -> Issue | None:
    """Anyone can copy the title and the body, and the token's owner may write issues by hand."""
    ours = ("--state", "open", "--author", "@me", "--limit", "1000")
    for found in json.loads(_gh("list", *ours, "--json", "number,title,body")):
        body = found.get("body") or ""
        if found["title"] == TITLE and body.startswith(OPENINGS):
            return Issue(str(found["number"]), body)
    return None


def _alert(
    issue: Issue | None, reports: Sequence[Report], silent: Sequence[str], silence_is_news: bool
) -> str:
    news, told = _news(issue.told if issue else {}, reports, silent if silence_is_news else [])
    body = _body(reports, silent, told)
    if issue is None:
        return "opened " + _gh("create", "--title", TITLE, "--body-file", "-", body=body).strip()
    # An edit notifies nobody. The comment goes first, so that it is tried again if it fails.
    if news:
        _gh("comment", issue.number, "--body-file", "-", body=_comment(news))
    _gh("edit", issue.number, "--body-file", "-", body=body)
    if news:
        return f"updated issue {issue.number}, with a comment on what is new"
    return f"updated issue {issue.number}"


def _news(
    before: dict[str, Told], reports: Sequence[Report], silent: Sequence[str]
) -> tuple[list[str], dict[str, Told]]:
    """Return the sentences that people have not been told, and what they will know afterwards."""
    nights = [(one.name, one.findings, one.settled) for one in reports]
    nights += [(job, [SILENT], False) for job in silent]
    news, told = [], dict(before)
    for job, findings, settled in nights:
        known = before.get(job, {})
        news += [f"{job}: {finding.sentence}" for finding in findings if finding.is_news(known)]
        told[job] = told_after(findings, known, settled)
    return news, told


def _comment(news: Sequence[str]) -> str:
    lines = [f"- {markdown_text(sentence)}" for sentence in news[:MOST_NEWS]]
    if len(news) > MOST_NEWS:
        lines.append(f"- and {len(news) - MOST_NEWS} more")
    return "\n".join(["New in the latest night; the details are at the top.", "", *lines])


def _told_lines(told: dict[str, Told]) -> str:
    lines = []
    for job, sizes in sorted(told.items()):
        entries = " ".join(f"{key}={size:.3f}" for key, size in sizes.items())
        if entries:
            lines.append(TOLD.format(quote(job), entries) + "\n")
    return "".join(lines)


def _remember(issue: Issue, told: dict[str, Told]) -> None:
    """Note what has been fixed while the issue stays open for another job."""
    body = issue.body.replace(_told_lines(issue.told), _told_lines(told)) if issue.told else None
    if body and body != issue.body:
        _gh("edit", issue.number, "--body-file", "-", body=body)


def _body(reports: Sequence[Report], silent: Sequence[str], told: dict[str, Told]) -> str:
    waiting = [*silent, *(one.job for one in reports if one.job and one.outcome in ALERTS)]
    markers = WAITING.format(" ".join(map(quote, waiting))) + "\n" + _told_lines(told)
    parts = [f"The job {markdown_text(job)} did not report." for job in silent]
    room = max(LONGEST_BODY - len(markers), 0)
    for report in sorted(reports, key=lambda one: list(Outcome).index(one.outcome)):
        parts.append(report.text[: room // len(reports)])
    return markers + "\n" + "\n\n".join(parts)


def _read(file: Path) -> Report:
    try:
        night = json.loads(file.read_bytes())
        return Report(
            job=night.get("job"),
            file=file.stem,
            outcome=Outcome(night["outcome"]),
            setting=setting(night),
            text=night_markdown(night),
            findings=findings_of(night),
            settled=is_settled(night),
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is not a nightly verdict: {first_lines(error)}") from error


def _gh(*arguments: str, body: str = "") -> str:
    try:
        done = subprocess.run(
            ["gh", "issue", *arguments], input=body, capture_output=True, text=True
        )
    except FileNotFoundError:
        raise InputError("`bench notify` needs GitHub's `gh` command") from None
    if done.returncode:
        raise InputError(f"`gh issue {arguments[0]}` failed: {done.stderr.strip()}")
    return done.stdout
