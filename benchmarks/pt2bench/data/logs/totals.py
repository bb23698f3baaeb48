"""Refuses the row of totals that a spreadsheet puts under a table.

Such a row has no valid label or score. But any item cell is valid, even an empty one, so in a log
of items it would pass for one more bag.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pt2bench.data.logs.request import Place
from pt2bench.errors import InputError

WORDS = (
    "(grand |sub)?totals?|sum|total général|total general|totale|totaal|summe|gesamt|"
    "(gesamt)?ergebnis|итого?|合计|总计|汇总|合計|総計|集計|합계"
)
LABEL = rf"(?i)^\s*({WORDS})\s*:?\s*$"


def refuse_totals(cells: Any, place: Place) -> None:
    """Refuse a column that ends with a word for a total. A word that recurs in it is an id."""
    if cells.type != pa.string() or not len(cells):
        return
    last = cells[-1]
    if not pc.match_substring_regex(last, LABEL).as_py():
        return
    if pc.sum(pc.equal(cells, last)).as_py() == 1:
        raise InputError(
            f"{place(len(cells) - 1)} looks like a row of totals, since it is the last and says "
            f"{last.as_py()!r}; delete it, or move it up if it is data"
        )
