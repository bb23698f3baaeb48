"""Lines that hold a user and then all their items."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from log_support import NUMBERS, numbered, whole_bags
from pt2bench import InputError
from pt2bench.data.logs.limits import MOST_COLUMNS

REST = {"user_column": "1", "item_column": "2-"}


def lines(bags, separator=" "):
    return "".join(separator.join(map(str, [user, *bag])) + "\n" for user, bag in enumerate(bags))


@given(
    more=st.lists(st.lists(st.integers(0, 40), max_size=9), max_size=9),
    separator=st.sampled_from([" ", "  ", "\t", ",", ", "]),
    order=st.randoms(),
)
def test_each_line_is_a_bag_in_any_order(tmp_path, more, separator, order):
    bags = [[4], [5, 4], [6, 7, 8], *more]
    order.shuffle(bags)
    assert whole_bags(tmp_path, lines(bags, separator), **NUMBERS) == numbered(bags)


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("u0 i3 i8 i5 \r\n\r\nu1 i8\r\nu2 i1 i3\r\n", NUMBERS),
        ("0,3,8,5\n1,8,,\n,,,\n2,1,3,\n", NUMBERS),
        ("0,3,8.0,5.0\n1,8,,\n2,1,3.0,\n", NUMBERS),
        ("user items\n0 3 8 5\n1 8\n2 1 3\n", {}),
        ("3 8 5\n8\n1 3\n", {"item_column": "1"}),
        ("0 3 3 8 5\n1 1 8\n2 2 1 3\n", {"user_column": "1", "item_column": "3"}),
    ],
)
def test_lines_as_people_save_them(tmp_path, content, flags):
    assert whole_bags(tmp_path, content, **flags) == [[0, 1, 2], [1], [3, 0]]


@pytest.mark.parametrize(
    "bags",
    [
        [[3, 8], [8]],
        [[n, n + 1, n + 2] for n in range(10, 20)],
        [["fig", "yam", "oat"], ["yam"], ["nut", "fig"]],
    ],
)
def test_lines_that_could_be_a_table_need_a_flag(tmp_path, bags):
    with pytest.raises(InputError, match=r"--item-column 2- .* --bag-in-cell false"):
        whole_bags(tmp_path, lines(bags), **NUMBERS)
    assert whole_bags(tmp_path, lines(bags), **REST) == numbered(bags)
    firsts = numbered(bag[:1] for bag in bags)
    assert whole_bags(tmp_path, lines(bags), bag_in_cell=False, **NUMBERS) == firsts


def test_a_table_with_one_row_a_user_stays_a_table(tmp_path):
    rows = [[100 + n, 1 + n % 5, 978300760 + n] for n in range(30)]
    assert whole_bags(tmp_path, lines(rows), **NUMBERS) == [[n] for n in range(30)]


def test_a_table_whose_last_column_is_optional_stays_a_table(tmp_path):
    assert whole_bags(tmp_path, "1,7,5\n2,8\n1,8,3\n", **NUMBERS) == [[0, 1], [1]]


def test_longer_lines_beyond_the_sample_name_the_flag(tmp_path):
    bags = [[7]] * 1200 + [[7, 8, 9]]
    with pytest.raises(InputError, match=r"line 1201 has more than 2 fields.* --item-column 2-"):
        whole_bags(tmp_path, lines(bags), **NUMBERS)
    assert whole_bags(tmp_path, lines(bags), **REST) == numbered(bags)


def test_a_bag_may_have_more_ids_than_a_table_has_columns(tmp_path):
    bags = [list(range(MOST_COLUMNS + 5)), [1], [2, 3]]
    assert whole_bags(tmp_path, lines(bags), **NUMBERS) == bags


def test_quoted_ids_are_not_split_at_their_separators(tmp_path):
    with pytest.raises(InputError, match=r"line 2 .* --quotes none"):
        whole_bags(tmp_path, '0 a1\n1 "a 2" a3\n', **REST)
