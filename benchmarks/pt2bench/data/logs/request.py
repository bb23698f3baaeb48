"""What the reader is asked for, and what it answers for one file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

Flags = Mapping[str, str | None]
"""The roles to read, each with the column that the user named for it, if any."""
Partition = Mapping[str, str | None]
"""The columns that have one value for a whole file, which is stored outside it."""
Place = Callable[[int], str]
"""Given a row's index, the words that lead the user to it, such as "line 7"."""


@dataclass(frozen=True)
class Request:
    """The user's flags, which are None unless given, and the partition of the file at hand."""

    flags: Flags
    header: bool | None = None
    quotes: str | None = None
    encoding: str | None = None
    bag_in_cell: bool | None = None
    partition: Partition = field(default_factory=dict)


class Part(NamedTuple):
    """The chosen columns of one file, under the keys that `columns.selection` gives them."""

    cells: pa.Table
    place: Place
