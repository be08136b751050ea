"""Formatting of scores as plain text, JSON, CSV and LaTeX."""

import csv
import io
import json
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import DataRow, Line, TableFormat, tabulate

from data_prep.io import files
from lcp_lab.viz.escaping import escape_control_characters, escape_csv_cell, escape_latex

type Scores = dict[str, Any]
"""The result of `evaluate`."""
type TableCell = str | int | float | None

_HAND_COLUMNS = {"MPJPE mm": "mpjpe_mm", "PA-MPJPE mm": "pa_mpjpe_mm", "MPVPE mm": "mpvpe_mm"}
_OBJECT_COLUMNS = {
    "samples": "samples",
    "metric": "metric",
    "median mm": "median_mm",
    "success %": "add_s_percent",
    "strict %": "add_s_true_diameter_percent",
}
_OBJECT_AVERAGE_COLUMNS = {"success %": "add_s_average_percent", "strict %": "add_s_average_true_diameter_percent"}
_LATEX_ROW = DataRow("", "&", r"\\")
_LATEX_FORMAT = TableFormat(
    lineabove=lambda widths, _: f"\\begin{{tabular}}{{l{'r' * (len(widths) - 1)}}}\n\\toprule",
    linebelowheader=Line(r"\midrule", "", "", ""),
    linebetweenrows=None,
    linebelow=Line("\\bottomrule\n\\end{tabular}", "", "", ""),
    headerrow=_LATEX_ROW,
    datarow=_LATEX_ROW,
    padding=1,
    with_header_hide=None,
)
"""Like tabulate's `latex_booktabs`, for cells that are already escaped."""


class ScoreTable(NamedTuple):
    name: str
    caption: str
    rows: dict[str, dict[str, TableCell]]
    """Cells by row name and column heading."""


def build_score_tables(scores: Scores) -> Iterator[ScoreTable]:
    """Yield those of the tables "paper", "overall", "benchmark" and "objects" that `scores` has values for."""
    paper_table, per_side = scores["table"], scores["per_side"]
    if paper_table:
        paper_rows = {f"the paper: {label}": row for label, row in paper_table["paper"].items()}
        caption = f"{scores['title']}, scored as in {paper_table['title']}"
        yield ScoreTable("paper", caption, {"these weights": paper_table["ours"]} | paper_rows)

    side_entries = {f"  {side} hands": entry for side, entry in per_side.items()}
    model_name = "model, on training samples" if scores.get("samples_trained_on") else "model"
    entries = {model_name: scores, **side_entries, "mean pose": scores["mean_pose"]}
    columns = _HAND_COLUMNS | ({"ADD(-S) %": "add_s_percent"} if scores["objects_scored"] else {})
    caption = f"{scores['hands']:,} hands and {scores['objects_scored']:,} objects, {scores['title']}"
    caption += f", {scores.get('boxes', 'true')} boxes"
    yield ScoreTable("overall", caption, {name: _select_cells(entry, columns) for name, entry in entries.items()})

    if scores["benchmark"]:
        subsets = {"all": scores, **(per_side if len(per_side) > 1 else {})}
        rows = {
            key: {name: subset["benchmark"].get(key) for name, subset in subsets.items()} for key in scores["benchmark"]
        }
        yield ScoreTable("benchmark", "The benchmark's official hand scores", rows)

    if scores["per_object"]:
        paper_percents = paper_table["paper_per_object"] if paper_table else {}
        rows = {}
        for name, entry in scores["per_object"].items():
            row_name = escape_control_characters(name).strip() + ("" if entry["in_average"] else " (left out)")
            paper_cells = {f"the paper: {label} %": percents.get(name) for label, percents in paper_percents.items()}
            rows[_make_unique_name(row_name, rows, " (another object)")] = (
                _select_cells(entry, _OBJECT_COLUMNS) | paper_cells
            )
        rows[_make_unique_name("average", rows, " (all objects)")] = _select_cells(scores, _OBJECT_AVERAGE_COLUMNS)
        caption = "Objects: the success threshold is 10% of the 3D box diagonal; strict uses the true diameter"
        yield ScoreTable("objects", caption, rows)


def list_score_notes(scores: Scores) -> Iterator[str]:
    """Yield a sentence for each caveat of `scores`, and for each submission file."""
    frames = scores["frames"]
    if frames["dropped"]:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in frames["dropped"].items())
        yield f"The store keeps {frames['kept']:,} of {frames['listed']:,} frames ({reasons})."
    if count := scores["hands_without_truth"]:
        yield f"{count:,} hands were not scored, because the store lacks some of their joints."
    if count := scores["hands_missed"]:
        yield f"{count:,} hands were not detected, and are scored with the whole image as their box."
    if count := scores["objects_without_pose"]:
        yield f"No pose was found for {count:,} objects, which count as failures."
    if count := scores["objects_unknown_to_weights"]:
        yield f"{count:,} objects were not scored, because these weights were not trained on them."
    if scores["table"] and (differences := scores["table"]["differences"]):
        yield f"The paper's rows are not shown, because {'; '.join(differences)}."
    for path in scores["submission"]:
        yield f"Wrote {path}"


def format_table(table: ScoreTable, mm_decimal_count: int = 2) -> str:
    """Return the caption and the aligned columns of `table` as plain text."""
    return "\n".join([escape_control_characters(table.caption), _tabulate_cells(table, mm_decimal_count)])


def format_scores_text(scores: Scores) -> str:
    """Return the tables and notes of `scores` as plain text."""
    blocks = [format_table(table, _get_mm_decimal_count(scores)) for table in build_score_tables(scores)]
    notes = "\n".join(map(escape_control_characters, list_score_notes(scores)))
    return "\n\n".join(filter(None, [*blocks, notes]))


def format_scores_json(scores: Scores) -> str:
    """Return `scores` as indented JSON."""
    return json.dumps(scores, indent=1)


def format_scores_csv(scores: Scores) -> str:
    """Return the tables of `scores` as long-format CSV, with one unrounded value per line."""
    content = io.StringIO()
    writer = csv.writer(content, lineterminator="\n")
    writer.writerow(["data", "table", "row", "column", "value"])
    for table in build_score_tables(scores):
        for name, row in table.rows.items():
            for heading, value in row.items():
                if value is not None:
                    cells = scores["title"], table.name, name.strip(), heading, value
                    writer.writerow(escape_csv_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return content.getvalue().rstrip("\n")


def format_scores_latex(scores: Scores) -> str:
    """Return each table of `scores` as an escaped `tabular` for the booktabs package, and the notes as comments."""
    lines = [_format_latex_comment(note) for note in list_score_notes(scores)]
    for table in build_score_tables(scores):
        tabular = _tabulate_cells(table, _get_mm_decimal_count(scores), _LATEX_FORMAT, escape_latex)
        lines += [_format_latex_comment(table.caption), tabular, ""]
    return "\n".join(lines).rstrip("\n")


SCORE_FORMATS: dict[str, tuple[str, Callable[[Scores], str]]] = {
    "text": (".txt", format_scores_text),
    "json": (".json", format_scores_json),
    "csv": (".csv", format_scores_csv),
    "latex": (".tex", format_scores_latex),
}
"""The file suffix and the formatter of each format."""


def write_scores(scores: Scores, output_directory: Path) -> None:
    """Write `scores` to `output_directory` in each of `SCORE_FORMATS`."""
    for suffix, format_scores in SCORE_FORMATS.values():
        files.write_bytes(output_directory / f"scores{suffix}", f"{format_scores(scores)}\n".encode())


def _select_cells(entry: dict[str, Any], key_by_heading: dict[str, str]) -> dict[str, TableCell]:
    return {heading: entry.get(key) for heading, key in key_by_heading.items()}


def _make_unique_name(name: str, existing_names: Collection[str], suffix: str) -> str:
    """Append `suffix` to `name` until it is not in `existing_names`."""
    while name in existing_names:
        name += suffix
    return name


def _get_mm_decimal_count(scores: Scores) -> int:
    """Return 2 for a benchmark, as in the paper's tables, and otherwise 1."""
    return 2 if scores["table"] else 1


def _format_latex_comment(text: str) -> str:
    """Return `text` on one line, because a line break would end the comment."""
    return f"% {escape_control_characters(text)}"


def _tabulate_cells(
    table: ScoreTable,
    mm_decimal_count: int,
    table_format: str | TableFormat = "plain",
    escape_text: Callable[[str], str] = escape_control_characters,
) -> str:
    """Render `table` in tabulate's `table_format`. The precision of a cell depends on the unit of its row or column."""

    def format_cell(name: str, heading: str, value: TableCell) -> str:
        if not isinstance(value, float):
            return "-" if value is None else str(value)
        decimal_count = 1 if "%" in heading else mm_decimal_count if "mm" in (name[-2:], heading[-2:]) else 3
        return f"{value:.{decimal_count}f}"

    headings = list(dict.fromkeys(heading for row in table.rows.values() for heading in row))
    cells = [
        [name, *(format_cell(name, heading, row.get(heading)) for heading in headings)]
        for name, row in table.rows.items()
    ]
    return tabulate(
        [list(map(escape_text, row)) for row in cells],
        ["", *map(escape_text, headings)],
        table_format,
        colalign=["left", *["right"] * len(headings)],
        disable_numparse=True,
        preserve_whitespace=True,
    )
