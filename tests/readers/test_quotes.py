"""Quotes are read as written, or refused with their line and the flag that settles them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from log_support import (
    EXPECTED,
    NOTED,
    read,
    whole_bags,
)
from pt2bench import InputError


@pytest.mark.parametrize(
    ("content", "line", "quotes"),
    [
        (NOTED.format('"red', "b", "c"), 2, "none"),
        (NOTED.format("a", "b", '"red').rstrip(), 4, "none"),
        (NOTED.format('"red', "b", '"blue').replace(",", "\t"), 2, "none"),
        (NOTED.format("a", '"Weird Al" live', "c"), 3, "none"),
        ('note,user,label,score\n"red,7,1,0.5\nb,8,0,0.25\nc,7,0,-1.5\n', 2, "none"),
        ('note,user,label,score\n"red,7,1,0.5\nb,8,0,0.25\n12",7,0,-1.5\n', 2, "none"),
        (NOTED.format('"red', "b", '12"'), 2, "none"),
        ("Export\n\n" + NOTED.format('"a\nb"', r'"a \"b\" c, d"', "c"), 6, "backslash"),
    ],
)
def test_an_odd_quote_is_refused_until_a_flag_settles_it(tmp_path, content, line, quotes):
    with pytest.raises(InputError, match=f"line {line} .*--quotes {quotes}"):
        read(tmp_path, content)
    assert read(tmp_path, content, quotes=quotes) == EXPECTED


def test_a_cell_may_span_lines(tmp_path):
    prose = '"good,\nreally, very, very, good\n\n1, 2"'
    assert read(tmp_path, NOTED.format(prose, "b", "c")) == EXPECTED
    assert read(tmp_path, NOTED.format('"red', "b", '12"'), quotes="standard")["score"] == [0.5]


def test_a_swallowed_row_is_noticed_even_if_its_item_is_of_another_kind(tmp_path):
    content = 'user,item,note\n1,Up,"red\n2,Apollo 13,12"\n'
    with pytest.raises(InputError, match="line 2 opens a quote"):
        whole_bags(tmp_path, content)


def test_a_quote_behind_several_spaces_is_not_taken_for_part_of_an_id(tmp_path):
    with pytest.raises(InputError, match=r"line 3, column 'user': .* spaces before its quote"):
        read(tmp_path, 'score,label,user\n0.25,1, "a"\n0.5,0,  "a"\n')


@given(st.lists(st.text('ab "', max_size=3), min_size=1, max_size=9), st.sampled_from(",\t"))
def test_no_quote_in_an_unused_column_loses_a_row(tmp_path, notes, separator):
    rows = "".join(f"u{n},{n % 2},{n},{note}\n" for n, note in enumerate(notes))
    content = ("user,label,score,note\n" + rows).replace(",", separator)
    try:
        found = read(tmp_path, content)
    except InputError as error:
        assert "--quotes none" in str(error)
        found = read(tmp_path, content, quotes="none")
    assert found["score"] == list(range(len(notes)))


@given(
    rows=st.lists(
        st.tuples(
            st.text('ab,;"\t', min_size=0, max_size=4),
            st.integers(0, 1),
            st.floats(allow_nan=False),
        ),
        min_size=1,
    ),
    separator=st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path, rows, separator):
    rows = [(f"u{user}u", label, score) for user, label, score in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("user", "label", "score"), *rows])
    users, labels, scores = map(list, zip(*rows, strict=True))
    numbers = [list(dict.fromkeys(users)).index(user) for user in users]
    assert read(tmp_path, text.getvalue()) == {"user": numbers, "label": labels, "score": scores}
