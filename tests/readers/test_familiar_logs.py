"""Made-up logs, each with one trait of a widely used data set or exporter."""

import pytest
import torch
from sklearn.metrics import roc_auc_score

import pt2bench_kernels as kernels
from log_support import numbered, whole_bags
from pt2bench.scenarios import gauc
from pt2bench.scenarios.gauc import groups

# For each of two users, the labels and then the scores.
FIRST_USER = ([1, 0, 0, 1], [0.8, 0.6, 0.1, 0.3])
SECOND_USER = ([0, 1, 0, 0], [0.7, 0.4, 0.9, 0.2])
EXPECTED_GAUC = (roc_auc_score(*FIRST_USER) + roc_auc_score(*SECOND_USER)) / 2


def write_log(file, separator, users, titles=("plain",) * 8):
    labels = FIRST_USER[0] + SECOND_USER[0]
    scores = FIRST_USER[1] + SECOND_USER[1]
    rows = [("user", "title", "label", "score"), *zip(users, titles, labels, scores, strict=True)]
    file.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return file


def gauc_of(file, quotes=None):
    batch = groups.from_file(gauc.Case(data=str(file), quotes=quotes))
    arrays = (batch.predictions, batch.labels, batch.lengths)
    return kernels.gauc(*map(torch.from_numpy, arrays)).item()


def test_inch_marks_and_unclosed_quotes_swallow_no_rows(tmp_path):
    titles = ['"Best of', "lamp", 'ruler 12"', "mug", "desk", '"Live at', "pen", "cap"]
    file = write_log(tmp_path / "shop.tsv", "\t", ["ann"] * 4 + ["bo"] * 4, titles)
    assert gauc_of(file, quotes="none") == pytest.approx(EXPECTED_GAUC)


def test_a_user_called_na_is_not_a_missing_value(tmp_path):
    file = write_log(tmp_path / "regions.csv", ",", ["EU"] * 4 + ["NA"] * 4)
    assert gauc_of(file) == pytest.approx(EXPECTED_GAUC)


def test_an_id_that_pandas_wrote_as_a_float_is_the_same_user(tmp_path):
    users = ["31", "31", "31.0", "31.0", "45", "45.0", "45.0", "45"]
    file = write_log(tmp_path / "appended.csv", ",", users)
    assert gauc_of(file) == pytest.approx(EXPECTED_GAUC)


def test_a_first_row_that_holds_the_column_numbers_is_not_a_header(tmp_path):
    log = "2\t1\t4\t880000001\n6\t9\t3\t880000002\n2\t9\t5\t880000003\n2\t4\t1\t880000004\n"
    bags = whole_bags(tmp_path, log, user_column="1", item_column="2")
    assert numbered(bags) == numbered([[1, 9, 4], [9]])


def test_a_cell_of_ids_with_spaces_between_them_is_a_bag(tmp_path):
    log = "reader\tclicked\nU1\tN40 N7\nU2\t\nU3\tN7 N12 N40 N3\n"
    bags = whole_bags(tmp_path, log, item_column="clicked")
    assert numbered(bags) == numbered([["N40", "N7"], [], ["N7", "N12", "N40", "N3"]])


def test_recboles_typed_header_needs_no_flag(tmp_path):
    header = "user_id:token\titem_id:token\ttimestamp:float\n"
    bags = whole_bags(tmp_path, header + "14\t70\t1\n15\t70\t2\n15\t82\t3\n15\t64\t4\n")
    assert numbered(bags) == numbered([[70], [70, 82, 64]])
