"""Redacts, as they are read, the runs of releases that stored secrets. Their files stay whole."""

from collections.abc import Sequence
from dataclasses import replace

from pt2bench.redaction import scrubbed, told_apart
from pt2bench.results.rows import Row


def redacted_rows(rows: Sequence[Row]) -> list[Row]:
    """Redact rows. Cases that differed only in a secret are numbered, so that they stay apart."""
    new_case_names: dict[tuple[str, str], str] = {}
    for scenario in {row.scenario for row in rows}:
        cases = list(dict.fromkeys(row.case for row in rows if row.scenario == scenario))
        for case, name in zip(cases, told_apart(scrubbed(cases)), strict=True):
            new_case_names[scenario, case] = name

    all_texts = scrubbed([row.texts() for row in rows])
    redacted = []
    for row, texts in zip(rows, all_texts, strict=True):
        texts["case"] = new_case_names[row.scenario, row.case]
        redacted.append(replace(row, **texts))
    return redacted


def redacted_row_names(names: Sequence[str]) -> list[str]:
    """Redact the case in each `scenario/case/variant`."""
    cleaned = []
    for name in names:
        scenario, _, rest = name.partition("/")
        case, _, variant = rest.rpartition("/")
        cleaned.append(f"{scenario}/{scrubbed(case)}/{variant}")
    return told_apart(cleaned)
