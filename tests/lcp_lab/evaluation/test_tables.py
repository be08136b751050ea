"""Object names in the score tables."""

import csv
import io

import pytest

from lcp_lab.evaluation.tables import format_scores_csv, format_scores_latex, format_scores_text

AVERAGE_PERCENT = 12.5


def make_scores(names, excluded_names=()):
    """Return scores in which the success rate of each of `names` is its index."""
    per_object = {
        name: {"add_s_percent": float(index), "in_average": name not in excluded_names}
        for index, name in enumerate(names)
    }
    zero_keys = "hands objects_scored hands_without_truth hands_missed objects_without_pose objects_unknown_to_weights"
    return dict.fromkeys(zero_keys.split(), 0) | {
        "title": "=title",
        "table": None,
        "mpjpe_mm": -1.0,
        "per_side": {},
        "mean_pose": {},
        "benchmark": {},
        "frames": {"dropped": {}},
        "submission": [],
        "per_object": per_object,
        "add_s_average_percent": AVERAGE_PERCENT,
    }


def read_csv_rows(scores):
    return list(csv.DictReader(io.StringIO(format_scores_csv(scores))))


def read_object_percents(scores):
    return {row["row"]: float(row["value"]) for row in read_csv_rows(scores) if row["table"] == "objects"}


def test_csv_has_no_formula_and_keeps_numbers():
    scores = make_scores(['=HYPERLINK("x","y")', "-mug", "mug"])
    assert read_object_percents(scores) == {
        '\'=HYPERLINK("x","y")': 0,
        "'-mug": 1,
        "mug": 2,
        "average": AVERAGE_PERCENT,
    }
    first_row = read_csv_rows(scores)[0]
    assert (first_row["data"], first_row["value"]) == ("'=title", "-1.0")


def test_object_named_average_keeps_its_row():
    assert read_object_percents(make_scores(["average"])) == {"average": 0, "average (all objects)": AVERAGE_PERCENT}


@pytest.mark.parametrize(
    "names",
    [
        ["average", "average (all objects)", " average"],
        ["can", "can (left out)"],
        ["=a", "'=a"],
        ["a\nb", r"a\nb", "\x01", "\x1b[2J", "\ud800"],
    ],
)
def test_each_object_has_one_row_in_each_format(names):
    scores = make_scores(names, excluded_names=["can"])
    expected = [*range(len(names)), AVERAGE_PERCENT]
    assert list(read_object_percents(scores).values()) == expected
    text_rows = format_scores_text(scores).split("\n\n")[-1].encode().splitlines()[2:]
    assert [float(row.split()[-2]) for row in text_rows[:-1]] == expected[:-1]
    latex_rows = format_scores_latex(scores).split("\\midrule\n")[-1].splitlines()[:-2]
    assert [float(row.split("&")[4]) for row in latex_rows] == expected


def test_latex_cells_and_headings_are_escaped():
    latex = format_scores_latex(make_scores([r"\input{a_b} 5%"]))
    assert "\\begin{tabular}{lrrrrr}\n\\toprule\n" in latex and latex.endswith("\\bottomrule\n\\end{tabular}")
    assert r" \textbackslash{}input\{a\_b\} 5\% " in latex and r"success \% " in latex
