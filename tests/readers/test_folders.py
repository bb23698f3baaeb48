"""Folders of parts, partitions, and tables that keep their deleted rows."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from log_support import (
    CLEAN,
    EXPECTED,
    parquet,
    read,
    saved,
    whole_bags,
)
from pt2bench import InputError
from pt2bench.data.logs import read_log
from pt2bench.paths import digest

OLD = parquet(user=[9], label=[1], score=[9.0])
FIRST = parquet(user=[7], label=[1], score=[0.5])
SECOND = parquet(user=[8, 7], label=[0, 0], score=[0.25, -1.5])


def add(path, **details):
    return {"add": {"path": path, "partitionValues": {}} | details}


def remove(path):
    return {"remove": {"path": path}}


def commit(version, *actions):
    return {f"_delta_log/{version:020}.json": "\n".join(map(json.dumps, actions))}


def checkpoint(name, *paths):
    fields = [("path", pa.string()), ("partitionValues", pa.map_(pa.string(), pa.string()))]
    adds = pa.array([{"path": path, "partitionValues": []} for path in paths], pa.struct(fields))
    return {f"_delta_log/{name}.parquet": parquet(add=adds)}


FILES = {"a 1.parquet": FIRST, "b.parquet": SECOND, "old.parquet": OLD, "unlisted.parquet": OLD}
CREATED = commit(0, add("old.parquet"), add("a%201.parquet"))
REWRITTEN = commit(1, add("b.parquet"), remove("old.parquet"))
PARTITIONED = {
    "label=1/a.parquet": parquet(user=[7], score=[0.5]),
    "label=1/old.parquet": parquet(user=[9], score=[9.0]),
    "x7/b.parquet": parquet(user=[8, 7], score=[0.25, -1.5]),
} | commit(
    0,
    add("label=1/a.parquet", partitionValues={"label": "1"}),
    add("x7/b.parquet", partitionValues={"label": "0"}),
)
SAME = {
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
    "escaped partitions": {
        "1/user=a%3Ab/0.csv": "label,score\n1,0.5",
        "2/user=c/0.csv": "label,score\n0,0.25",
        "3/0.csv": "user,label,score\na:b,0,-1.5",
    },
    "a partition that is in the file too": {"label=1/a": FIRST, "z/label=0/b": SECOND},
    "an unused partition without a value": {"day=__HIVE_DEFAULT_PARTITION__/a.csv": CLEAN},
    "delta": FILES | CREATED | REWRITTEN,
    "delta, with a file added again": FILES
    | CREATED
    | REWRITTEN
    | commit(2, add("b.parquet"), remove("b.parquet")),
    "delta, from a checkpoint": FILES
    | checkpoint(f"{0:020}.checkpoint", "old.parquet", "a%201.parquet")
    | REWRITTEN,
    "delta, with half a checkpoint": FILES
    | CREATED
    | REWRITTEN
    | checkpoint(f"{1:020}.checkpoint.{1:010}.{2:010}", "b.parquet"),
    "delta, partitioned": PARTITIONED,
}


@pytest.mark.parametrize("form", SAME)
def test_a_folder_gives_its_current_rows(tmp_path, form):
    assert read(tmp_path, SAME[form]) == EXPECTED


def test_one_partition_of_a_delta_table_has_no_deleted_rows(tmp_path):
    folder = saved(tmp_path, PARTITIONED) / "label=1"
    log = read_log(folder, dict.fromkeys(["user", "label", "score"]))
    assert log.columns["score"].tolist() == [0.5]


@given(st.lists(st.sets(st.integers(0, 4), min_size=1), min_size=1, max_size=4))
def test_a_delta_table_is_its_last_version(tmp_path, versions):
    table = {str(n): parquet(user=[n], label=[1], score=[n]) for n in range(5)}
    before = set()
    for number, files in enumerate(versions):
        adds = [add(str(n)) for n in files - before]
        table |= commit(number, *adds, *(remove(str(n)) for n in before - files))
        before = files
    assert read(tmp_path, table)["score"] == sorted(versions[-1])


MAPPED = {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}
REFUSED = {
    "b, line 5, column 'label'": {"a": CLEAN, "b": CLEAN + "9,2,1"},
    "b, no score column": {"a": CLEAN, "b": "user,label\n1,1"},
    "it is empty": {"_SUCCESS": ""},
    "PARTITION__/a, line 2, column 'user': the value is missing": {
        "user=__HIVE_DEFAULT_PARTITION__/a": "label,score\n1,1"
    },
    "deletion vectors.*plain Parquet": FILES | commit(0, add("b.parquet", deletionVector={"a": 1})),
    "column mapping": FILES | CREATED | commit(1, MAPPED),
    "uses later": FILES | CREATED | commit(1, {"protocol": {"readerFeatures": ["later"]}}),
    "lacks _delta_log/0+.json": FILES | REWRITTEN,
    "damaged": FILES | {f"_delta_log/{0:020}.json": '{"add"'},
    "lists gone.parquet": FILES | commit(0, add("gone.parquet")),
    "t in it is a table in Delta": {f"t/{name}": data for name, data in (FILES | CREATED).items()},
    "Iceberg.*plain Parquet": {"data/a.parquet": OLD, "metadata/v1.metadata.json": "{}"},
    "Hudi.*plain Parquet": {"a.parquet": OLD, ".hoodie/hoodie.properties": ""},
    "Paimon.*plain Parquet": {"bucket-0/a.parquet": OLD, "snapshot/snapshot-1": "{}"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_folder_that_would_be_misread_is_refused(tmp_path, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, REFUSED[message])


def test_the_data_folder_of_an_iceberg_table_is_refused(tmp_path):
    table = saved(tmp_path, REFUSED["Iceberg.*plain Parquet"])
    with pytest.raises(InputError, match="Iceberg"):
        read_log(table / "data", {"user": None})


def test_a_partition_without_an_item_adds_none(tmp_path):
    folder = {"item=5/a": "user\n1\n", "item=__HIVE_DEFAULT_PARTITION__/a": "user\n1\n2\n"}
    assert whole_bags(tmp_path, folder) == [[0], []]


def test_a_delete_that_only_changes_the_delta_log_changes_the_digest(tmp_path):
    folder = saved(tmp_path, FILES | CREATED)
    before = digest(folder)
    for name, content in REWRITTEN.items():
        (folder / name).write_text(content)
    assert digest(folder) != before
