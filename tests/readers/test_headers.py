"""The header, the separator of a log without one, and the flags that choose columns."""

import pytest

from log_support import CLEAN, EXPECTED, NUMBERS, bags_of, read, saved, whole_bags
from pt2bench import InputError


def test_flags_name_or_number_columns(tmp_path):
    assert read(tmp_path, CLEAN.replace("score", "p1"), score="p1") == EXPECTED
    assert read(tmp_path, CLEAN.partition("\n")[2], user="1", label="2", score="3") == EXPECTED
    for header in ("user,label,score", "a,b,c", "Export\nuser,label,p"):
        content = CLEAN.replace("user,label,score", header)
        assert read(tmp_path, content, user="1", label="2", score="3") == EXPECTED
    assert (
        read(tmp_path, CLEAN.replace("user", "Usuário").encode("latin-1"), user="Usuário")
        == EXPECTED
    )


@pytest.mark.parametrize("above", ["", "::\n", "::::::\n", " :: :: :: \n"])
def test_every_row_of_a_headerless_log_lands_in_a_bag(tmp_path, above):
    (tmp_path / "a.dat").write_text(above + "1::x::5::0\n2::y::4::0\n1::y::3::0\n3::x::1::0\n")
    assert bags_of(tmp_path / "a.dat", 2) == [[([0, 1, 1], [2, 1])], [([0], [1, 0])]]


@pytest.mark.parametrize("mark", [",", "\t", ";", "|"])
@pytest.mark.parametrize("cell", ["", " ", '""'])
@pytest.mark.parametrize("header", [True, False])
def test_empty_rows_around_a_log_change_nothing(tmp_path, mark, cell, header):
    empty = mark.join([cell] * 3) + "\n"
    rows = CLEAN.replace("user,label,score\n", "a,b,c\n" * header).replace(",", mark)
    assert read(tmp_path, empty + rows + empty, user="1", label="2", score="3") == EXPECTED


def test_an_unused_column_of_numbers_shows_that_words_are_a_header(tmp_path):
    file = saved(tmp_path, "who,food,stars\nal,fig,5\nbo,yam,\nal,yam,3")
    assert bags_of(file, 2, user_column="1", item_column="2") == [[([0, 1, 1], [2, 1])]]


@pytest.mark.parametrize("header", ["_c0,_c1", "V1,V2", "column_1,column_2"])
def test_names_that_a_tool_made_up_are_a_header(tmp_path, header):
    assert whole_bags(tmp_path, header + "\nu1,i1\nu2,i2\nu1,i2", **NUMBERS) == [[0, 1], [1]]


@pytest.mark.parametrize("first", ["0,1,2", "guest,i0,x"])
def test_a_first_line_that_could_be_either_needs_the_flag(tmp_path, first):
    content = first + "\nu1,i1,x\nu1,i2,x"
    with pytest.raises(InputError, match="line 1 may be a header"):
        whole_bags(tmp_path, content, **NUMBERS)
    assert whole_bags(tmp_path, content, header=True, **NUMBERS) == [[0, 1]]
    assert len(whole_bags(tmp_path, content, header=False, **NUMBERS)) == 2


@pytest.mark.parametrize(
    "content",
    [
        "0,5;7;1\n0,25;8;0\n-1,5;7;0",
        "0,5\t7\t1\n0,25\t8\t0\n-1,5\t7\t0",
        "0.5|Lee, Ann|1\n0.25|Wu, Bo|0\n-1.5|Lee, Ann|0",
        "0.5,7,1,9 May\n0.25,8,0,9 May\n-1.5,7,0,10 May",
        "0.5\x017\x011\n0.25\x018\x010\n-1.5\x017\x010",
    ],
)
def test_the_separator_is_found_without_a_header(tmp_path, content):
    assert read(tmp_path, content, score="1", user="2", label="3") == EXPECTED
