"""Which column plays which role."""

import re
from collections.abc import Mapping, Sequence

from pt2bench.errors import InputError

Flags = Mapping[str, str | None]
"""The roles to read, each with the column that the user named for it, if any."""
# Tiers of names, in order of preference. Two of one tier are ambiguous, or else are two tables.
NAMES = {
    "user": "user|(user|u|customer|member|visitor)id (group|session)(id)?|qid|queryid reviewerid",
    "item": "(item|movie|product)(id)?|(i|ad|video)id|asin|sku "
    r"history|items|itemid(s|list)|articleid(fixed)?|newsid c\d\d?",
    "label": "label labels|click(ed)?|isclick|target|y|ytrue|truth|converted rating",
    "score": "score scores|pred(iction)?s?|ypred|yscore|prob(a|ability)?|pctr|logit",
    "weight": "weights?|sampleweight",
}


def matches(role: str, flag: str | None, header: Sequence[str]) -> list[int]:
    def fitting(pattern: str) -> list[int]:
        return [at for at, name in enumerate(header) if re.fullmatch(pattern, _plain(name))]

    if not flag:
        return next(filter(None, map(fitting, NAMES[role].split())), [])
    span = re.fullmatch(r"([1-9]\d*)(?:-(\d+))?", flag)
    if span and (last := int(span[2] or span[1])) <= len(header):
        return list(range(int(span[1]) - 1, last))
    each = [matches(role, one, header) for one in flag.split(":") if one and one != flag]
    exact = [at for at, name in enumerate(header) if name.strip() == flag]
    return exact or fitting(_plain(flag) or "-") or [at for x in each * all(each) for at in x]


def candidates(flags: Flags, header: Sequence[str]) -> list[int]:
    return [at for role, flag in flags.items() for at in matches(role, flag, header)]


def resolve(flags: Flags, header: Sequence[str]) -> list[tuple[str, int]]:
    chosen: dict[int, str] = {}
    for role, flag in flags.items():
        found, mend = matches(role, flag, header), f"name one with --{role}-column NAME or NUMBER"
        if len(found) > 1 and role != "item":
            rivals = " and ".join(f"'{header[at]}' ({at + 1})" for at in found)
            raise InputError(f"columns {rivals} could each be the {role}; {mend}")
        if not found and (flag or not (role == "weight" or (role == "user" and "item" in flags))):
            among = ", ".join(repr(name[:40]) for name in header[:30])
            raise InputError(f"no {role} column{f' {flag!r}' * bool(flag)} among {among}; {mend}")
        for at in found:
            if chosen.setdefault(at, role) != role:
                raise InputError(f"column '{header[at]}' cannot be both {chosen[at]} and {role}")
    return [(role, at) for at, role in chosen.items()]


def _plain(name: str) -> str:
    """Without RecBole's type, and without accents, which an older encoding spells otherwise."""
    return re.sub(r":(token|float)(_seq)?\s*$|\\x..|[^a-z0-9]", "", name.lower())
