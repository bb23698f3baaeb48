"""Which column plays which role, and how to point at a bad cell."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from pt2bench.errors import InputError

# Tiers of names, in order of preference. Two names of one tier in a file are ambiguous.
NAMES = {
    "user": (
        "user userid uid customerid memberid visitorid",
        "group groupid session sessionid qid queryid",
    ),
    "item": ("item itemid iid movie movieid product productid adid videoid asin sku",),
    "label": ("label", "labels click clicked isclick target y ytrue truth converted", "rating"),
    "score": (
        "score",
        "scores pred preds prediction predictions ypred yscore prob proba probability pctr logit",
    ),
    "weight": ("weight weights sampleweight",),
}
OPTIONAL = ("weight",)


@dataclass(frozen=True)
class Column:
    name: str
    cells: pa.ChunkedArray
    place: Callable[[int], str]
    """From a row's number to its file and line."""

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.place(row)}, column '{self.name}': {cause}")


@dataclass(frozen=True)
class RawTable:
    columns: dict[str, Column]
    remark: str = ""


@dataclass(frozen=True)
class Wanted:
    file: str
    flags: Mapping[str, str | None]

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.file}: {cause}")

    @property
    def by_number_only(self) -> bool:
        flags = [flag for role, flag in self.flags.items() if flag or role not in OPTIONAL]
        return all(flag and flag.isdecimal() for flag in flags)

    def matches(self, role: str, header: Sequence[str]) -> list[int]:
        plain = [_plain(name) for name in header]
        if flag := self.flags[role]:
            exact = [at for at, name in enumerate(header) if name.strip() == flag]
            loose = [at for at, name in enumerate(plain) if name == _plain(flag)]
            numbered = flag.isdecimal() and 1 <= int(flag) <= len(header)
            return [int(flag) - 1] if numbered else exact or loose
        tiers = ([at for at, name in enumerate(plain) if name in t.split()] for t in NAMES[role])
        return next(filter(None, tiers), [])

    def resolve(self, header: Sequence[str]) -> dict[str, int]:
        chosen: dict[str, int] = {}
        for role, flag in self.flags.items():
            found = self.matches(role, header)
            mend = f"name one with --{role}-column NAME or NUMBER"
            if len(found) > 1:
                rivals = " and ".join(f"'{header[at]}' ({at + 1})" for at in found)
                raise self.error(f"columns {rivals} could each be the {role}; {mend}")
            if not found and (flag or role not in OPTIONAL):
                missing = f"column '{flag}'" if flag else f"{role} column"
                among = ", ".join(repr(name[:40]) for name in header[:30])
                raise self.error(f"no {missing} among {among}; {mend}")
            for other, at in chosen.items():
                if found == [at]:
                    raise self.error(f"column '{header[at]}' cannot be both {other} and {role}")
            if found:
                chosen[role] = found[0]
        return chosen


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()
