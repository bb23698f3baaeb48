"""Every way of saving a log gives the same columns, or the place and cause of a refusal."""

import gzip
import json

import numpy as np
import pytest

from log_support import (
    CLEAN,
    EXPECTED,
    HASHES,
    NOTED,
    PARQUET,
    ROWS,
    parquet,
    read,
    saved,
)
from pt2bench import InputError
from pt2bench.scenarios import gauc
from pt2bench.scenarios.gauc import groups

SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "a space after each comma": CLEAN.replace(",", ", "),
    "double colons": CLEAN.replace(",", "::"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'user,label,score\n7,1,"0,5"\n8,0,"0,25"\n7,0,"-1,5"',
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "header spelling": CLEAN.replace("user,label,score", " User ID , CLICK,Pred "),
    "title": "Export of user label and score\nsep=,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n8", "\n\n,,\n  \n8") + ",,",
    "a part of empty rows": {"a.csv": CLEAN, "b.csv": ",,\n,,\n"},
    "a megabyte of empty rows first": ",,\n" * 400_000 + CLEAN,
    "extra columns": 'note,user,rating,label,score\n"a,\n""b",7,5,1,0.5\n,8,1,0,0.25\n,7,2,0,-1.5',
    "trailing separators": CLEAN.replace("5\n", "5,\n"),
    "words for labels": "user,label,score\n7,TRUE,0.5\n8,false,.25\n7,0.0,-15e-1",
    "hashes": CLEAN.replace("7", str(HASHES[0])).replace("8,0", f"{HASHES[1]},0"),
    "json lines": "\n\n".join(map(json.dumps, ROWS)),
    "json lines of mixed types": '{"user": -7, "label": 1, "score": 0.5}\n'
    '{"user": "8", "label": false, "score": "0.25"}\n{"score": -1.5, "user": -7, "label": 0}',
    "parquet": PARQUET,
    "gzipped parquet": gzip.compress(PARQUET),
    "ids that look missing": CLEAN.replace("7", "NA").replace("8", "null"),
    "an id through a float": CLEAN.replace("7,0", "7.0,0"),
    "zeros that belong to an id": CLEAN.replace("8", "007"),
    "typed header": CLEAN.replace("user,label,score", "user_id:token,label:float,score:float"),
    "spaces before quotes": 'user, note, label, score\n7, "a, b", 1, 0.5, \n'
    "8, , 0, 0.25\n7, x, 0, -1.5",
    "short rows": NOTED.format("a", "", "").replace(",\n", "\n"),
    "json array": json.dumps(ROWS, indent=1),
    "aligned with spaces": '  user label score\n  "a b"   1 0.5 \n  c       0 0.25\n "a b" 0 -1.5',
    "hive's separator": CLEAN.replace(",", "\x01"),
    "json keys that differ in case": "\n".join(
        json.dumps(row | {"t": "\\x", "T": np.nan}) for row in ROWS
    ),
}


@pytest.mark.parametrize("form", SAME)
def test_every_way_of_saving_reads_alike(tmp_path, form):
    assert read(tmp_path, SAME[form]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n9,1,\n", "line 6, column 'score': the value is missing"),
        (CLEAN + "9,1\n", "line 5, column 'score': the value is missing"),
        (CLEAN + ",1,0.5\n", "line 5, column 'user': the value is missing"),
        (CLEAN + "9,1,NaN\n", "line 5, column 'score': the value is missing"),
        (CLEAN + "9,1,high\n", "line 5, column 'score': 'high' is not a number"),
        (CLEAN + "9,4,0.5\n", "line 5, column 'label': '4' is not a label"),
        (CLEAN + "9,1,0,5\n", "line 5 has more than 3 fields"),
        (CLEAN + "1.84467E+19,1,0.5\n", "line 5, column 'user': .* lost digits"),
        (CLEAN + CLEAN, "line 5, column 'user': 'user' repeats the header"),
        ("user;label;score\n1;1;1,234\n", "line 2, column 'score': '1,234' could be thousands"),
        ("user;label;score\n1;1;0,5\n1;1;0.5", "also has decimal points"),
        ("user,label,score,weight\n1,1,1,-2\n", "line 2, column 'weight': .* not negative"),
        ("user,label,pred,prob\n1,1,1,1\n", "could each be the score"),
        ("user,label\n1,1\n", "no score column .* --score-column"),
        ("7,1,0.5\n", "no header"),
        ("user,label,score\n", "no data rows"),
        ("", "empty"),
        (
            '{"user": 1, "label": 1, "score": 1}\n\n{"user": 1, "label": 0}',
            "line 3, column 'score'",
        ),
        ('{"user": 1, "label": 1, "score": 1}\n{"user"', "line 2 is not one JSON object"),
        (parquet(user=[1, 2], label=[1, 0], score=[0.5, None]), "row 2, column 'score'"),
        (parquet(user=[2.0**60], label=[1], score=[0.5]), "lost digits"),
        (PARQUET[:-9], "No magic bytes found at end"),
        (parquet(user=[[1]], label=[1], score=[0.5]), "column 'user', of type list"),
        (NOTED.format('"a\nb"', "b", "c") + "9,1,x", "line 6, column 'score'"),
        (
            json.dumps([*ROWS, {"click": 1, "pred": 1}]),
            "row 4, column 'userId': the value is missing",
        ),
        (CLEAN + "9,1,0,5,6\n", "line 5 has more than 3 fields"),
        (CLEAN + "\\N,1,0.5\n", "line 5, column 'user': the value is missing"),
        ('{"user": 1}\n\n{"user": "\\ud83d"}', r"line 3 is not one JSON object \(.*surrogate"),
        (json.dumps(ROWS)[:-1], "Malformed JSON"),
        (b"PK\x03\x04workbook", "save it as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_files_are_refused_with_place_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_truncated_gzip_is_refused(tmp_path):
    file = saved(tmp_path, gzip.compress(CLEAN.encode())[:-9])
    with pytest.raises(InputError, match="cannot read"):
        groups.from_file(gauc.Case(data=str(file)))


def test_a_log_of_many_blocks_keeps_its_rows_and_its_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr("pt2bench.data.logs.text.HEAD", 200)
    monkeypatch.setattr("pt2bench.data.packed.BLOCK", 17)
    padding = ["", ",,\r\n", '"","",""\r\n', " \t\r\n"]
    rows = "".join(f'"é{n}",{n % 2},{n}\r\n{padding[n % 4]}' for n in range(400))
    content = ",,\r\n" * 30 + "user,label,score\r\n" + rows
    found = read(tmp_path, content)
    assert found["user"] == found["score"] == list(range(400))
    with pytest.raises(InputError, match="line 732, column 'score'"):
        read(tmp_path, content + "u,1,high\r\n")
