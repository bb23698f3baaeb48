"""What `pt2bench.ab` returns."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from pt2bench.verdicts.compare import VERDICT_KEYS
from pt2bench.verdicts.comparison_store import StoredComparison
from pt2bench.verdicts.outcomes import ExitStatus

if TYPE_CHECKING:
    import pandas as pd

COLUMN_TYPES = {
    "ratio": "float64",
    "ratio_low": "float64",
    "ratio_high": "float64",
    "pairs": "Int64",
    "unexplained": "float64",
}


@dataclass(frozen=True)
class AbResult:
    """The result of comparing two sides. It prints as `bench ab` does, and is true if it passed."""

    comparison: StoredComparison
    """All that is stored: the sides, the hardware, the settings and the verdicts."""
    text: str
    file: Path | None
    """Where it is stored, if it is."""

    @property
    def verdicts(self) -> pd.DataFrame:
        """A line for each figure of each row, with the keys of `bench ab --format json`."""
        import pandas as pd  # It is slow to import, and the command does without it.

        records = msgspec.to_builtins(self.comparison.verdicts)
        return pd.DataFrame(records, columns=list(VERDICT_KEYS)).astype(COLUMN_TYPES)

    @property
    def exit_status(self) -> int:
        """The command's: 0 if it passed, 1 for a finding, and 3 if something is unsettled."""
        return self.comparison.exit_status

    @property
    def passed(self) -> bool:
        return self.exit_status == ExitStatus.FINE

    def __bool__(self) -> bool:
        # Or `assert pt2bench.ab(...)` could never fail.
        return self.passed

    def __repr__(self) -> str:
        return self.text
