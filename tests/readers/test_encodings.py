"""From bytes to text, and from text to ids."""

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from log_support import CLEAN, EXPECTED, NOTED, ROWS, numbered, parquet, read, whole_bags
from pt2bench import InputError

ACCENTED = CLEAN.replace("7", "é").replace("8", "è")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_names_the_encoding(tmp_path, encoding):
    content = ("\ufeff" + ACCENTED.replace("\n", "\r\n")).encode(encoding)
    assert read(tmp_path, content) == EXPECTED


def test_utf_32_is_refused(tmp_path):
    with pytest.raises(InputError, match="save it as CSV in UTF-8"):
        read(tmp_path, CLEAN.encode("utf-32"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "cp1252"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    content = ACCENTED.encode(encoding)
    with pytest.raises(InputError, match=f"line [12].* --encoding {encoding}"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding=encoding) == EXPECTED


def test_bytes_that_are_no_text_do_not_matter_in_an_unused_column(tmp_path):
    records = json.dumps([row | {"title": "é"} for row in ROWS], ensure_ascii=False)
    assert read(tmp_path, records.encode("latin-1")) == EXPECTED
    assert read(tmp_path, NOTED.format("é", "b", "c").encode("latin-1")) == EXPECTED


def test_an_unreadable_id_in_a_bag_is_refused(tmp_path):
    content = "1 a1 a2 a3\n2 é1\n3 è1 a1\n".encode("latin-1")
    flags = {"user_column": "1", "item_column": "2-"}
    with pytest.raises(InputError, match=r"line 2, .* --encoding"):
        whole_bags(tmp_path, content, **flags)
    assert whole_bags(tmp_path, content, encoding="latin-1", **flags) == [[0, 1, 2], [3], [4, 0]]


def test_an_unknown_encoding_is_refused(tmp_path):
    with pytest.raises(InputError, match="unknown encoding 'western'"):
        read(tmp_path, CLEAN, encoding="western")


@given(st.lists(st.text("éÅñ한がa", min_size=1, max_size=3), min_size=1, max_size=6))
def test_an_id_is_the_same_in_both_unicode_forms(tmp_path, names):
    spellings = [unicodedata.normalize(form, name) for form in ("NFC", "NFD") for name in names]
    rows = "".join(f"{user},1,0.5\n" for user in spellings)
    (expected,) = numbered([names * 2])
    assert read(tmp_path, "user,label,score\n" + rows)["user"] == expected
    assert whole_bags(tmp_path, parquet(items=[spellings])) == [expected]


def test_the_byte_order_mark_of_a_joined_file_is_no_part_of_an_id(tmp_path):
    assert read(tmp_path, CLEAN.replace("\n7,0", "\n\ufeff7,0")) == EXPECTED


def test_an_emoji_is_the_same_escaped_or_not(tmp_path):
    row = {"user": "\N{GRINNING FACE}", "label": 1, "score": 1}
    content = json.dumps(row) + "\n" + json.dumps(row, ensure_ascii=False)
    assert read(tmp_path, content)["user"] == [0, 0]
