"""Limits on a log's shape. The limit on its size is in `pt2bench.data.packed`."""

from pt2bench.errors import InputError

LONGEST_LINE = 32 << 20
MOST_COLUMNS = 20_000  # A spreadsheet has at most 16,384.
TOO_LONG = f"is longer than the limit of {LONGEST_LINE >> 20} MiB"


def require_few_columns(count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"it has {count:,} columns, and the limit is {MOST_COLUMNS:,}; "
            "save only those that are used"
        )
