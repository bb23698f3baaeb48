"""Item columns whose cells hold one id, none, or a whole bag."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from log_support import BY_USER, NUMBERS, WHOLE_BAGS, bags_of, numbered, parquet, saved, whole_bags
from pt2bench import InputError

LISTS = [["N3", "N8", "N5"], ["N8", "N1"], []]

BAGS = {
    "spaces": ("user\thistory\nU1\tN3 N8 N5\nU1\tN8  N1 \nU3\t\n", {}, WHOLE_BAGS),
    "mind": (
        "1\tU1\t9:05 AM\tN3 N8 N5\n2\tU1\t9:06 AM\tN8 N1\n3\tU2\t9:07 AM\t",
        {"item_column": "4"},
        WHOLE_BAGS,
    ),
    "words": ("user,item\n1,a b c\n2,b d\n3,\n", {"bag_in_cell": True}, WHOLE_BAGS),
    "recbole": ("item_id_list:token_seq\tn:float\na b c\t1\nb d\t1\n\t1\n", {}, WHOLE_BAGS),
    "json lists": ("\n".join(json.dumps({"user": 1, "items": x}) for x in LISTS), {}, WHOLE_BAGS),
    "lists of titles": (
        json.dumps([{"items": [f"{x}, the film" for x in own]} for own in LISTS]),
        {},
        WHOLE_BAGS,
    ),
    "parquet lists": (
        parquet(user_id=[1, 2, 3], article_id_fixed=[[3, 8, 5], [8, 1], None]),
        {},
        WHOLE_BAGS,
    ),
    "lists as pandas writes them": ('user,item\n1,"[3, 8, 5]"\n2,"[8, 1]"\n3,[]', {}, WHOLE_BAGS),
    "arrays as pandas writes them": ("user,item\n1,[3 8 5]\n2,[8 1]\n3,[]", {}, WHOLE_BAGS),
    "titles": ("user,item\n1,Toy Story 2\n2,Apollo 13\n1,Toy Story 2\n3,", {}, BY_USER),
    "missing numbers": (parquet(user=[1, 2, 1, 3], item=[5.0, 6.0, 5.0, np.nan]), {}, BY_USER),
    "amazon": ("reviewerID,asin\nA,B1\nC,B2\nA,B1\nD,", {}, BY_USER),
    "movielens": ("2\t7\t5\n1\t2\t3\n2\t7\t4\n3\t\t1", NUMBERS, BY_USER),
    "no header over codes": ("u1,c1\nu2,c2\nu1,c1\nu3,", NUMBERS, BY_USER),
    "no header over words": ("al,fig\nbo,yam\nal,fig\ncy,", NUMBERS, BY_USER),
    "a header over words": ("user,food\nal,fig\nbo,yam\nal,fig\ncy,", NUMBERS, BY_USER),
    "a header by flag": (
        "who,food\nal,fig\nbo,yam\nal,fig\ncy,",
        NUMBERS | {"header": True},
        BY_USER,
    ),
    "two tables": (
        "user,a,b\n1,x,p\n2,y,\n1,x,q\n3,,q",
        {"item_column": "a:b"},
        [*BY_USER, ([0, 1, 1], [2, 0, 1])],
    ),
    "criteo": (
        "0\t5\t68fd\t\n1\t\t\t80e2\n0\t1\t68fd\tf0cf\n",
        {"item_column": "3-4"},
        [([0, 0], [1, 0, 1]), ([0, 1], [0, 1, 1])],
    ),
    "hive's lists": ("1\x01a\x02b\x02c\n2\x01b\x02d\n3\x01\\N", NUMBERS, WHOLE_BAGS),
    "ali-ccp": (
        "1,0,5\x027\x031.0\x016\x027\x031.0\x015\x029\x032.5\n2,1,6\x027\x030.7\x015\x021\x031.0\n3,0,",
        {"item_column": "3"},
        WHOLE_BAGS,
    ),
    "a history of titles": (
        "history\nUp|Toy Story|Heat\nToy Story|Cars\n",
        {},
        [([0, 1, 2, 1, 3], [3, 2, 0])],
    ),
    "a long array as pandas writes it": (
        'user,item\n1,"[ 3  8\n  5]"\n2,[8 1]\n3,[]',
        {},
        WHOLE_BAGS,
    ),
    "ids with thousands": ('user,item\n1,"1,074"\n2,"2,345,678"\n1,"1,074"\n3,', {}, BY_USER),
    "comments": ("# Graph: 3 nodes\n# From\tTo\n1\t7\n2\t8\n1\t7\n3\t", NUMBERS, BY_USER),
    "numpy's header": ("# user item stars\n1 7 5\n2 8 5\n1 7 4\n3", {}, BY_USER),
    "names": ('user,item\n1,"Lee, Ann"\n2,"Wu, Bo"\n1,"Lee, Ann"\n3,', {}, BY_USER),
    "titles in lower case": ("user,item\n1,the who\n2,pink floyd\n1,the who\n3,", {}, BY_USER),
}


@pytest.mark.parametrize("form", BAGS)
def test_bags_as_people_keep_them(tmp_path, form):
    content, flags, expected = BAGS[form]
    assert bags_of(saved(tmp_path, content), 3, **flags) == [expected]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("who,food\nal,fig\nbo,yam", NUMBERS, "line 1 may be a header; pass --header"),
        ("al,fig,NA\nbo,yam,3", NUMBERS, "line 1 may be a header; pass --header"),
        ("al,fig,\nbo,yam,3", NUMBERS, "line 1 may be a header; pass --header"),
        ("shopper,item\n1,2\n", {}, "no user column; name one with --user-column"),
        ("user,item\n1,[REC]\n2,Up", {}, "line 3, .* is no list, .* --bag-in-cell false"),
        ("shopper,item\n1,2\n3,\n", {}, "no user column"),
        ("user,item\n1,[1 2 ... 8 9]", {}, "line 2, .* left out"),
        ("user,item\n1,\n", {}, "every item cell is empty"),
        ("user,item\n1,2\n", {"item_column": "item:other"}, "no item column 'item:other'"),
        ("user,items\n1,\n1,5 6\n2,7 1.8e+19", {"bag_in_cell": True}, "line 4, column 'items'"),
    ],
)
def test_ambiguous_bags_name_the_flag(tmp_path, content, flags, message):
    with pytest.raises(InputError, match=message):
        bags_of(saved(tmp_path, content), 3, **flags)


@pytest.mark.parametrize(
    ("content", "flags", "place"),
    [
        ("user,item\n1,5\n2,6\nTotal,\n", {}, "line 4"),
        ("user;item;price\r\n1;5;2\r\n2;6;3\r\n;;\r\nSumme:;2;5\r\n;;\r\n", {}, "line 5"),
        ('day,history\n1,N3 N8\n2,N8\n"Grand Total",\n', {}, "line 4"),
        (",user,item\n0,1,5\n1,2,6\n2,TOTAL,\n", {}, "line 4"),
        ("1 5 6 7\n2 6\nTotal 4\n", {"user_column": "1", "item_column": "2-"}, "line 3"),
        (parquet(user=["1", "2", "合计"], item=[5, 6, None]), {}, "row 3"),
        ({"a.csv": "user,item\n1,5\nTotal,\n", "b.csv": "user,item\n2,6\n"}, {}, "a.csv, line 3"),
    ],
)
def test_a_row_of_totals_is_not_taken_for_a_bag(tmp_path, content, flags, place):
    with pytest.raises(InputError, match=f"{place} looks like a row of totals"):
        whole_bags(tmp_path, content, **flags)


@pytest.mark.parametrize(
    "content",
    [
        "user,item\ntotal,5\nbo,6\ntotal,7\n",
        "user,item\nal,Up\nbo,Heat\nal,Total\n",
        "item,user\nUp,1\nHeat,2\nTotal Recall,1\n",
    ],
)
def test_an_id_may_be_a_word_for_a_total(tmp_path, content):
    assert whole_bags(tmp_path, content, bag_in_cell=False) == [[0, 2], [1]]


@pytest.mark.parametrize(
    "cells",
    [
        ["fig yam", "yam nut oat"],
        ["Action|Comedy", "Drama"],
        ["12|345", "12|678"],
        ['"1,234"', '"1,234,567"'],
        ["a1^a2", *map(str, range(20))],
    ],
)
def test_a_cell_that_could_be_one_id_or_several_needs_the_flag(tmp_path, cells):
    content = "user,item\n" + "".join(f"7,{cell}\n" for cell in cells)
    with pytest.raises(InputError, match=r"line 2, column 'item': .* --bag-in-cell false"):
        whole_bags(tmp_path, content)
    assert whole_bags(tmp_path, content, bag_in_cell=False) == [list(range(len(cells)))]
    assert whole_bags(tmp_path, content, bag_in_cell=True)[0] == [0, 1]


@given(
    more=st.lists(st.lists(st.integers(0, 30), min_size=2, max_size=6), max_size=8),
    marks=st.sampled_from(
        [(one, other) for one in ",\t" for other in ["\x01", "\x02", "^", "|", " "]]
        + [("\t", ","), ("\t", ", "), ("\t", ";"), (" ", ",")]
    ),
    header=st.booleans(),
)
def test_a_bag_in_a_cell_is_parted_by_any_mark(tmp_path, more, marks, header):
    separator, mark = marks
    bags = [[1, 2, 3], [2, 4], *more]
    lines = [f"{user + 5}{separator}{mark.join(map(str, bag))}" for user, bag in enumerate(bags)]
    if header:
        lines.insert(0, f"user{separator}item")
    assert whole_bags(tmp_path, "\n".join(lines), **NUMBERS) == numbered(bags)
