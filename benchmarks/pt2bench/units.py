"""Figures in human units, to three significant digits."""

import re

from pt2bench.errors import InputError

MISSING = "-"
SIZE = re.compile(r"(?P<number>\d*\.?\d+(?:e\+?\d\d?)?) ?(?:(?P<prefix>[kmgt])(?P<end>ib?|b|)|b?)")


def three_digits(value: float) -> str:
    if value >= 99.95:
        return f"{value:,.0f}"
    if value >= 9.995:
        return f"{value:,.1f}"
    return f"{value:,.2f}"


def human_seconds(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{three_digits(seconds / size)} {unit}"
    return f"{three_digits(seconds * 1e9)} ns"


def human_bytes(count: float | None) -> str:
    if count is None:
        return MISSING
    for unit, power in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 2**power:
            return f"{three_digits(count / 2**power)} {unit}"
    return f"{count:.0f} B"


def parse_bytes(given: object, flag: str) -> int:
    """Return the bytes in a size such as `2GB`. `MB` is a million; `MiB` and `M` are 2**20."""
    found = SIZE.fullmatch(str(given).strip().lower())
    if found is None:
        raise InputError(f"{flag} takes a size, such as 512MiB or 2GB, not '{given}'")
    base = 1000 if found["end"] == "b" else 1024
    power = "kmgt".index(found["prefix"]) + 1 if found["prefix"] else 0
    return round(float(found["number"]) * base**power)


def human_figure(value: object, unit: str = "") -> str:
    """Return a metric's value as a table shows it. A list is shown as its length."""
    if value is None:
        return MISSING
    if isinstance(value, list):
        return str(len(value))
    if isinstance(value, int | float) and unit == "seconds":
        return human_seconds(value)
    if isinstance(value, int | float) and unit == "bytes":
        return human_bytes(value)
    if isinstance(value, float):
        return f"{value:g}"
    return str(value)
