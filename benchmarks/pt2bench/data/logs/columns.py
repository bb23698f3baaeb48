"""Which column plays which role."""

import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence

import duckdb
import pyarrow as pa

from pt2bench.data.logs.limits import require_few_columns
from pt2bench.data.logs.request import Flags, Request
from pt2bench.data.logs.text import ENCODING_ADVICE, UNREADABLE
from pt2bench.errors import InputError

# Groups of names, in order of preference. Two of one group are ambiguous, or else are two tables.
NAMES = {
    "user": [
        "user|(user|u|customer|member|visitor)id",
        "(group|session)(id)?|qid|queryid",
        "reviewerid",
    ],
    "item": [
        "(item|movie|product)(id)?|(i|ad|video)id|asin|sku",
        "history|items|itemid(s|list)|articleid(fixed)?|newsid",
        r"c\d\d?",
    ],
    "label": ["label", "labels|click(ed)?|isclick|target|y|ytrue|truth|converted", "rating"],
    "score": ["score", "scores|pred(iction)?s?|ypred|yscore|prob(a|ability)?|pctr|logit"],
    "weight": ["weights?|sampleweight"],
}
NUMBER_OR_RANGE = re.compile(r"([1-9]\d*)(?:-(\d+))?")


def matches(role: str, flag: str | None, names: Sequence[str]) -> list[int]:
    """Return the positions that a flag names or, without a flag, that have the role's names."""
    if flag:
        return _named_by(flag, names)
    for group in NAMES[role]:
        found = _fitting(group, names)
        if found:
            return found
    return []


def _named_by(flag: str, names: Sequence[str]) -> list[int]:
    numbers = NUMBER_OR_RANGE.fullmatch(flag)
    if numbers:
        first = int(numbers[1])
        last = int(numbers[2] or first)
        if last <= len(names):
            return list(range(first - 1, last))
    found = [at for at, name in enumerate(names) if name.strip() == flag]
    if not found and _plain(flag):
        found = _fitting(_plain(flag), names)
    if not found and ":" in flag:
        each = [_named_by(one, names) for one in flag.split(":") if one]
        if all(each):
            found = [at for positions in each for at in positions]
    return found


def _fitting(pattern: str, names: Sequence[str]) -> list[int]:
    fits = re.compile(pattern).fullmatch
    return [at for at, name in enumerate(names) if fits(_plain(name))]


@functools.lru_cache(maxsize=1 << 16)
def _plain(name: str) -> str:
    """Reduce a name to its ASCII letters and digits, without RecBole's type."""
    name = unicodedata.normalize("NFC", name).lower()
    name = re.sub(r":(token|float)(_seq)?\s*$", "", name)
    return re.sub(r"[^a-z0-9]", "", name)


def resolve(flags: Flags, names: Sequence[str]) -> dict[int, str]:
    """Return the role of each position that has one, or refuse an unclear choice."""
    roles: dict[int, str] = {}
    for role, flag in flags.items():
        found = matches(role, flag, names)
        advice = f"name one with --{role}-column NAME or NUMBER"
        if len(found) > 1 and role != "item":
            rivals = " and ".join(f"'{names[at]}' ({at + 1})" for at in found)
            raise InputError(f"columns {rivals} could each be the {role}; {advice}")
        is_optional = role == "weight" or (role == "user" and "item" in flags)
        if not found and (flag or not is_optional):
            wanted = f"{role} column {flag!r}" if flag else f"{role} column"
            among = ", ".join(repr(name[:40]) for name in names[:30])
            if UNREADABLE in among:
                advice += f", or {ENCODING_ADVICE}"
            raise InputError(f"no {wanted} among {among}; {advice}")
        for at in found:
            if roles.setdefault(at, role) != role:
                raise InputError(f"column '{names[at]}' cannot be both {roles[at]} and {role}")
    return roles


def used_positions(request: Request, names: Sequence[str]) -> list[int]:
    """Return the positions of the file's own columns that have a role."""
    require_few_columns(len(names))
    roles = resolve(request.flags, _with_partition(request, names))
    return [at for at in roles if at < len(names)]


def selection(request: Request, names: Sequence[str]) -> dict[str, str]:
    """Return the SQL for each column that has a role, by a key that `role_and_name` reads."""
    require_few_columns(len(names))
    all_names = _with_partition(request, names)
    chosen = {}
    for rank, (at, role) in enumerate(resolve(request.flags, all_names).items()):
        key = f"{role} {rank} {all_names[at].strip()}"
        if at < len(names):
            chosen[key] = f"#{at + 1}"
        else:
            chosen[key] = text_in_sql(request.partition[all_names[at]])
    return chosen


def role_and_name(key: str) -> tuple[str, str]:
    role, _rank, name = key.split(" ", 2)
    return role, name


def _with_partition(request: Request, names: Sequence[str]) -> list[str]:
    # Some writers keep a partition's column in the file too.
    return [*names, *(name for name in request.partition if name not in names)]


def text_in_sql(text: str | None) -> str:
    return f"CAST({duckdb.ConstantExpression(text)} AS VARCHAR)"


def fetch(rows: duckdb.DuckDBPyRelation, chosen: Mapping[str, str]) -> pa.Table:
    """Evaluate each piece of SQL as a column, named by its key."""
    table = rows.select(", ".join(chosen.values())).to_arrow_table()
    return table.rename_columns(list(chosen))
