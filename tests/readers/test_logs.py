import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pt2bench import InputError
from pt2bench.data.logs import read_log
from pt2bench.scenarios import gauc, jagged_embedding
from pt2bench.scenarios.gauc import groups
from pt2bench.scenarios.jagged_embedding import bags

ROLES = dict.fromkeys(("user", "label", "score", "weight"))
CLEAN = "user,label,score\n7,1,0.5\n8,0,0.25\n7,0,-1.5\n"
HASHES = [2**64 - 1, 2**64 - 2, 2**64 - 1]
RECORDS = {"userId": HASHES, "click": [True, False, False], "pred": [0.5, 0.25, -1.5]}


def read(tmp_path, content, **flags):
    file = tmp_path / "log"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return {role: x.tolist() for role, x in read_log(str(file), ROLES | flags).columns.items()}


def parquet(**columns):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), stream)
    return stream.getvalue()


PARQUET = parquet(**RECORDS | {"userId": pa.array(HASHES, pa.uint64())})
SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "double colons": CLEAN.replace(",", "::"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'user,label,score\n7,1,"0,5"\n8,0,"0,25"\n7,0,"-1,5"',
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-be"),
    "latin-1": CLEAN.replace("7", "é").encode("latin-1"),
    "gzip": gzip.compress(CLEAN.encode()),
    "header spelling": CLEAN.replace("user,label,score", " User ID , CLICK,Pred "),
    "title": "Export of user label and score\nsep=,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n8", "\n\n,,\n  \n8") + ",,",
    "extra columns": 'note,user,rating,label,score\n"a,\n""b",7,5,1,0.5\n,8,1,0,0.25\n,7,2,0,-1.5',
    "trailing separators": CLEAN.replace("5\n", "5,\n"),
    "words for labels": "user,label,score\n7,TRUE,0.5\n8,false,.25\n7,0.0,-15e-1",
    "hashes": CLEAN.replace("7", str(HASHES[0])).replace("8,0", f"{HASHES[1]},0"),
    "json lines": "\n\n".join(
        json.dumps(dict(zip(RECORDS, x, strict=True))) for x in zip(*RECORDS.values(), strict=True)
    ),
    "json lines of mixed types": '{"user": -7, "label": 1, "score": 0.5}\n'
    '{"user": "8", "label": false, "score": "0.25"}\n{"score": -1.5, "user": -7, "label": 0}',
    "parquet": PARQUET,
    "gzipped parquet": gzip.compress(PARQUET),
}
EXPECTED = {"user": [0, 1, 0], "label": [1, 0, 0], "score": [0.5, 0.25, -1.5]}


@pytest.mark.parametrize("form", SAME)
def test_every_way_of_saving_reads_alike(tmp_path, form):
    assert read(tmp_path, SAME[form]) == EXPECTED


def test_flags_name_or_number_columns(tmp_path):
    assert read(tmp_path, CLEAN.replace("score", "p1"), score="p1") == EXPECTED
    assert read(tmp_path, CLEAN.partition("\n")[2], user="1", label="2", score="3") == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n9,1,\n", "line 6, column 'score': the value is missing"),
        (CLEAN + "9,1\n", "line 5, column 'score': the value is missing"),
        (CLEAN + ",1,0.5\n", "line 5, column 'user': the value is missing"),
        (CLEAN + "9,1,NaN\n", "line 5, column 'score': the value is missing"),
        (CLEAN + "9,1,high\n", "line 5, column 'score': 'high' is not a number"),
        (CLEAN + "9,4,0.5\n", "line 5, column 'label': '4' is not a label"),
        (CLEAN + "9,1,0,5\n", "line 5 has 4 fields"),
        (CLEAN + '"9,1,0.5\n8,1,0.2\n', "line 5 has a stray quote"),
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
        (PARQUET[:-9], "not valid Parquet"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot read"),
        (b"PK\x03\x04workbook", "save it as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_files_are_refused_with_place_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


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


def test_rows_are_grouped_and_close_scores_stay_apart(tmp_path):
    (tmp_path / "a.csv").write_text("user,label,score\n7,1,0.5000000001\n8,0,0.1\n7,0,0.5\n")
    batch = groups.from_file(gauc.Case(data=str(tmp_path / "a.csv")))
    assert batch.lengths.tolist() == [2, 1]
    assert batch.predictions.tolist() == [[0.5000000001, 0.5, 0.1]]


def bags_of(file, batch):
    stream = bags.stream(jagged_embedding.case.Case(data=str(file), batch=batch))
    return [[(t.ids.tolist(), t.lengths.tolist()) for t in tables] for tables in stream]


def test_every_row_of_a_headerless_log_lands_in_a_bag(tmp_path):
    (tmp_path / "a.dat").write_text("1::x::5::0\n2::y::4::0\n1::y::3::0\n3::x::1::0\n")
    assert bags_of(tmp_path / "a.dat", 2) == [[([0, 1, 1], [2, 1])], [([0], [1, 0])]]


def test_a_trace_is_read_and_other_pickles_are_not(tmp_path):
    def save(name, *content):
        with gzip.open(tmp_path / name, "wb") as stream:
            torch.save(content, stream)
        return tmp_path / name

    ids, lengths = torch.tensor([9, 4, 9, 70]), torch.tensor([[1, 2], [0, 1]])
    good = save("good", ids, torch.tensor([0, 1, 3, 3, 4]), lengths)
    assert bags_of(good, 2) == [[([1, 0, 1], [1, 2]), ([0], [0, 1])]]
    with pytest.raises(InputError, match="running sum"):
        bags_of(save("bad", ids, torch.tensor([0, 1, 2, 3, 4]), lengths), 2)
    with pytest.raises(InputError, match="other objects"):
        bags_of(save("object", np.random.default_rng()), 2)
