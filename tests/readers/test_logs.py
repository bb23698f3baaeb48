import csv
import gzip
import io
import json
import os
import shutil
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pt2bench_kernels as kernels
from pt2bench import InputError
from pt2bench.data.handover import read_once
from pt2bench.data.logs import read_log
from pt2bench.scenarios import gauc, jagged_embedding
from pt2bench.scenarios.gauc import groups
from pt2bench.scenarios.jagged_embedding import bags
from support import run_rows

ROLES = dict.fromkeys(("user", "label", "score", "weight"))
CLEAN = "user,label,score\n7,1,0.5\n8,0,0.25\n7,0,-1.5\n"
HASHES = [2**64 - 1, 2**64 - 2, 2**64 - 1]
RECORDS = {"userId": HASHES, "click": [True, False, False], "pred": [0.5, 0.25, -1.5]}


def saved(tmp_path, content):
    """A dict is a folder of parts."""
    shutil.rmtree(folder := tmp_path / "logs[1]", ignore_errors=True)
    for name, data in content.items() if isinstance(content, dict) else [("", content)]:
        (file := folder / "log" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data.encode() if isinstance(data, str) else data)
    return folder / "log"


def read(tmp_path, content, header=None, multiline=None, **flags):
    def columns(path):
        return read_log(path, ROLES | flags, header=header, multiline=multiline).columns

    columns.__name__ = uuid.uuid4().hex  # Nothing is to be found from an earlier read.
    return {role: x.tolist() for role, x in read_once(columns, saved(tmp_path, content)).items()}


def parquet(**columns):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), stream)
    return stream.getvalue()


NOTED = "user,label,score,note\n7,1,0.5,{}\n8,0,0.25,{}\n7,0,-1.5,{}\n"
ROWS = [dict(zip(RECORDS, row, strict=True)) for row in zip(*RECORDS.values(), strict=True)]
PARQUET = parquet(**RECORDS | {"userId": pa.array(HASHES, pa.uint64())})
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
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-be"),
    "latin-1": CLEAN.replace("7", "é").encode("latin-1"),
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
    "utf-32": CLEAN.encode("utf-32"),
    "latin-1 ids that differ in an accent": CLEAN.replace("7", "é")
    .replace("8", "è")
    .encode("latin-1"),
    "ids that look missing": CLEAN.replace("7", "NA").replace("8", "null"),
    "an id through a float": CLEAN.replace("7,0", "7.0,0"),
    "zeros that belong to an id": CLEAN.replace("8", "007"),
    "typed header": CLEAN.replace("user,label,score", "user_id:token,label:float,score:float"),
    "spaces before quotes": 'user, note, label, score\n7,  "a, b", 1, 0.5, \n'
    "8, , 0, 0.25\n7, x, 0, -1.5",
    "short rows": NOTED.format("a", "", "").replace(",\n", "\n"),
    "one open quote": NOTED.format('"red', "b", "c"),
    "two open quotes": NOTED.format('"red', "b", '"blue').replace(",", "\t"),
    "an open quote and a sound one": NOTED.format('"red, or', '"b, ""c"""', '12"'),
    "an open quote first": 'note,user,label,score\n"red,7,1,0.5\nb,8,0,0.25\n"blue,7,0,-1.5\n',
    "text after a quote": NOTED.format('"Weird, Al" live', "b", "c"),
    "quotes as spark escapes them": NOTED.format(r'"a \"b\" c, d"', "b", "c"),
    "prose over lines": NOTED.format('"good,\nreally, very, very, good\n\n1, 2"', "b", "c"),
    "json array": json.dumps(ROWS, indent=1),
    "json with odd text": "\n".join(
        json.dumps(row | {"t": "\ud83d \\x", "T": np.nan}) for row in ROWS
    ),
    "latin-1 json": json.dumps([row | {"t": "é"} for row in ROWS], ensure_ascii=False).encode(
        "latin-1"
    ),
    "csv parts": {
        "part-0.csv": "user,label,score\n7,1,0.5\n",
        "part-1.csv": "",
        "part-2.csv.gz": gzip.compress(b"score,user,label\n0.25,8,0\n-1.5,7,0"),
        ".part-0.csv.crc": b"crc\0",
        "_SUCCESS": "{}",
    },
    "partitioned parquet": {
        "day=1/click=1/part-0.parquet": parquet(user=pa.array([7], pa.int32()), score=[0.5]),
        "day=it's 2/click=0/part-0.parquet": parquet(user=[8, 7], score=[0.25, -1.5]),
    },
}
EXPECTED = {"user": [0, 1, 0], "label": [1, 0, 0], "score": [0.5, 0.25, -1.5]}


@pytest.mark.parametrize("form", SAME)
def test_every_way_of_saving_reads_alike(tmp_path, form):
    assert read(tmp_path, SAME[form]) == EXPECTED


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


def test_a_flag_settles_whether_a_quote_spans_lines(tmp_path):
    content = NOTED.format('"red', "b", '12"')
    assert read(tmp_path, content, multiline=False) == EXPECTED
    assert read(tmp_path, content, multiline=True)["score"] == [0.5]


@given(st.lists(st.text('ab "', max_size=3), min_size=1, max_size=9), st.sampled_from(",\t"))
def test_no_quote_in_an_unused_column_loses_a_row(tmp_path, notes, mark):
    rows = "".join(f"u{n},{n % 2},{n},{note}\n" for n, note in enumerate(notes))
    content = ("user,label,score,note\n" + rows).replace(",", mark)
    try:
        found = read(tmp_path, content)
    except InputError as error:
        assert "--multiline false" in str(error)
        found = read(tmp_path, content, multiline=False)
    assert found["score"] == list(range(len(notes)))


def test_a_log_of_many_blocks_keeps_its_rows_and_its_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr("pt2bench.data.logs.files.HEAD", 200)
    monkeypatch.setattr("pt2bench.data.logs.files.BLOCK", 17)
    padding = ["", ",,\r\n", '"","",""\r\n', " \t\r\n"]
    rows = "".join(f'"é{n}",{n % 2},{n}\r\n{padding[n % 4]}' for n in range(400))
    found = read(tmp_path, content := "user,label,score\r\n" + rows)
    assert found["user"] == found["score"] == list(range(400))
    with pytest.raises(InputError, match="line 702, column 'score'"):
        read(tmp_path, content + "u,1,high\r\n")


def test_memory_is_watched_as_the_copy_grows(tmp_path, monkeypatch):
    monkeypatch.setattr("pt2bench.data.logs.files.HEAD", 200)
    monkeypatch.setattr("pt2bench.data.logs.files.BLOCK", 17)
    monkeypatch.setattr("pt2bench.data.packed.available_memory", lambda: 2000)
    assert read(tmp_path, CLEAN)
    with pytest.raises(InputError, match="out of memory reading"):
        read(tmp_path, CLEAN + "7,1,0.5\n" * 1000)


@pytest.mark.parametrize("where", ["pyarrow.compute.cast", "pt2bench.data.packed.available_memory"])
def test_running_out_of_memory_is_reported_as_that(tmp_path, monkeypatch, where):
    def exhausted(*_, **__):
        if where.startswith("pyarrow"):
            raise pa.ArrowMemoryError("malloc failed")
        return 10

    monkeypatch.setattr(where, exhausted)
    with pytest.raises(InputError, match="out of memory reading"):
        read(tmp_path, CLEAN)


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
        (CLEAN + '"9,1,0.5\n8,1,0.2\n', "line 5, column 'user': .* has a stray quote"),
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
        (NOTED.format('"red', "b", '12"'), "line 2 opens a quote over 2 .* --multiline false"),
        ({"a": CLEAN, "b": CLEAN + "9,2,1"}, "log: b, line 5, column 'label'"),
        ({"a": CLEAN, "b": "user,label\n1,1"}, "log: b, no score column"),
        ({"_SUCCESS": ""}, "empty"),
        (
            json.dumps([*ROWS, {"click": 1, "pred": 1}]),
            "row 4, column 'userId': the value is missing",
        ),
        (json.dumps(ROWS)[:-1], "Malformed JSON"),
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


def bags_of(file, batch, **flags):
    stream = bags.stream(jagged_embedding.case.Case(data=str(file), batch=batch, **flags))
    return [[(t.ids.tolist(), t.lengths.tolist()) for t in tables] for tables in stream]


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ("7,1,0.1,2\n7,0,0.1,1\n7,0,0.3,1", np.float32),
        ("7,1,inf,1\n7,0,-inf,1", np.float32),
        ("7,1,1e300,1\n7,0,1e200,1", np.float64),
        ("7,1,1e-60,1\n7,0,-1e-60,1", np.float64),
        ("7,1,0.5,0.1\n7,0,0.25,1", np.float64),
    ],
)
def test_float32_is_used_only_if_it_keeps_the_answer(tmp_path, rows, dtype):
    file = saved(tmp_path, "user,label,score,weight\n" + rows)
    assert groups.from_file(gauc.Case(data=str(file))).predictions.dtype == dtype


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


LISTS = [["N3", "N8", "N5"], ["N8", "N1"], []]
WHOLE_BAGS = [([0, 1, 2, 1, 3], [3, 2, 0])]
BY_USER = [([0, 0, 1], [2, 1, 0])]
NUMBERS = {"user_column": "1", "item_column": "2"}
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
        ("user,item\n1,\n", {}, "every item cell is empty"),
        ("user,item\n1,2\n", {"item_column": "item:other"}, "no item column 'item:other'"),
        ("user,items\n1,\n1,5 6\n2,7 1.8e+19", {"bag_in_cell": True}, "line 4, column 'items'"),
    ],
)
def test_ambiguous_bags_name_the_flag(tmp_path, content, flags, message):
    with pytest.raises(InputError, match=message):
        bags_of(saved(tmp_path, content), 3, **flags)


def test_the_known_logs(known_answers):
    logs = known_answers / "logs"
    for name, flags, lengths in [
        ("id_is_a_column_number.tsv", NUMBERS, [1, 2]),
        ("history_in_a_cell.tsv", {"item_column": "history"}, [3, 2, 0]),
        ("typed_header.inter", {}, [2, 1]),
    ]:
        assert bags_of(logs / name, len(lengths), **flags)[0][0][1] == lengths
    for name, value in [
        ("open_quotes.tsv", 2 / 3),
        ("user_named_na.csv", 0.5),
        ("ids_turned_float.csv", 0.75),
    ]:
        batch = groups.from_file(gauc.Case(data=str(logs / name)))
        assert kernels.gauc(*map(torch.from_numpy, batch[:3])).item() == pytest.approx(value)


def test_a_run_reads_a_folder_once_and_its_workers_get_arrays(tmp_path):
    folder = saved(tmp_path, {"a.csv": CLEAN, "b.csv": CLEAN})
    groups.from_file(gauc.Case(data=str(folder)))
    for part in folder.iterdir():  # Whoever parsed it again would fail.
        before = part.stat()
        part.write_text("x" * before.st_size)
        os.utime(part, ns=(before.st_atime_ns, before.st_mtime_ns))
    (row,) = run_rows(tmp_path / "results", "gauc", "--data", folder, "--variant", "jagged")
    assert (row["status"], row["extra"]["gauc"]) == ("ok", 1) and row["params"]["data_sha256"]
