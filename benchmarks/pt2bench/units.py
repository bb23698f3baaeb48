"""Figures in human units, to three significant digits."""

import re

from pt2bench.errors import InputError

MISSING = "-"


def three_digits(value: float) -> str:
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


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
    """`MB` is a million bytes; `MiB` and `M` are 2**20."""
    pattern = r"(\d*\.?\d+(?:e\+?\d\d?)?) ?(?:([kmgt])(ib?|b|)|b?)"
    if not (found := re.fullmatch(pattern, str(given).strip().lower())):
        raise InputError(f"{flag} takes a size, such as 512MiB or 2GB, not '{given}'")
    number, prefix, ending = found.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return round(float(number) * (1000 if ending == "b" else 1024) ** power)


def human_figure(value: object, unit: str = "") -> str:
    if isinstance(value, list):
        return str(len(value))
    if isinstance(value, int | float) and unit in ("seconds", "bytes"):
        return human_seconds(value) if unit == "seconds" else human_bytes(value)
    return MISSING if value is None else f"{value:g}" if isinstance(value, float) else str(value)
