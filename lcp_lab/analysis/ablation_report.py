"""Ablation results next to the paper's, as Markdown tables and as a chart."""

import numpy as np
from matplotlib.figure import Figure

from lcp_lab.analysis.ablation_results import METRIC_TITLES, AblationResults
from lcp_lab.analysis.paper_ablations import PAPER_ABLATIONS
from lcp_lab.viz.escaping import escape_markdown, escape_matplotlib

DECIMAL_COUNTS = {"mpjpe_mm": 2, "pa_mpjpe_mm": 2, "add_s_percent": 1}
_METRIC_HEADINGS = [f"{title}, {origin}" for title in METRIC_TITLES.values() for origin in ("paper", "ours")]


def _format_markdown_table(headings: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (headings, ["---"] * len(headings), *rows))


def format_ablation_scores(results: AblationResults) -> str:
    """Return a Markdown table of all 16 rows, with the mean, minimum and maximum over the seeds in `results`."""

    def format_cells(row: str, metric: str) -> list[str]:
        values, spec = results.get_metric_values(row, metric), f".{DECIMAL_COUNTS[metric]}f"
        paper_cell = format(getattr(PAPER_ABLATIONS[row], metric), spec)
        if not len(values):
            return [paper_cell, "-" if results.get_seeds(row) else "not run"]
        value_range = f"{values.min():{spec}} to {values.max():{spec}}" if len(values) > 1 else "one seed"
        return [paper_cell, f"**{values.mean():{spec}}** ({value_range})"]

    rows = [
        [ablation.table, f"`{row}`", *(cell for metric in METRIC_TITLES for cell in format_cells(row, metric))]
        for row, ablation in PAPER_ABLATIONS.items()
    ]
    baseline_row = ["", "mean pose"]
    for metric in METRIC_TITLES:
        score = results.get_mean_pose_score(metric)
        baseline_row += ["", "-" if score is None else f"{score:.{DECIMAL_COUNTS[metric]}f}"]
    return _format_markdown_table(["Table", "Row", *_METRIC_HEADINGS], [*rows, baseline_row])


def compare_with_paper(results: AblationResults, row: str, reference_row: str, metric: str) -> str:
    """Return whether the change from `reference_row` to `row` has the paper's sign, if it is significant."""
    change = results.compute_change(row, reference_row, metric)
    if not change.excludes_zero:
        return "cannot tell"
    return "agrees" if change.mean * _compute_paper_change(row, reference_row, metric) > 0 else "**disagrees**"


def _compute_paper_change(row: str, reference_row: str, metric: str) -> float:
    return getattr(PAPER_ABLATIONS[row], metric) - getattr(PAPER_ABLATIONS[reference_row], metric)


def format_ablation_changes(results: AblationResults) -> str:
    """Return a Markdown table of the paper's single changes and its total ones, where `results` has both rows."""

    def format_cells(row: str, reference_row: str, metric: str) -> list[str]:
        spec = f"+.{DECIMAL_COUNTS[metric]}f"
        paper_cell = format(_compute_paper_change(row, reference_row, metric), spec)
        if not all(len(results.get_metric_values(name, metric)) for name in (row, reference_row)):
            return [paper_cell, "-"]
        change = results.compute_change(row, reference_row, metric)
        change_text = format(change if np.isfinite(change.margin) else change.mean, spec)
        return [paper_cell, f"{change_text}: {compare_with_paper(results, row, reference_row, metric)}"]

    pairs = [(row, ablation.reference_row) for row, ablation in PAPER_ABLATIONS.items() if ablation.reference_row]
    rows = [
        [
            f"`{reference_row}` → `{row}`",
            *(cell for metric in METRIC_TITLES for cell in format_cells(row, reference_row, metric)),
        ]
        for row, reference_row in (*pairs, ("lcp", "baseline"), ("lcp-cfm", "baseline"))
        if results.get_seeds(row) and results.get_seeds(reference_row)
    ]
    return _format_markdown_table(["Change", *_METRIC_HEADINGS], rows)


def format_ablation_report(results: AblationResults) -> str:
    """Return a Markdown page with the description and both tables of `results`."""
    return (
        f"# Ablations\n\n{escape_markdown(results.description)}\n\n"
        "The paper's numbers are on DexYCB. Ours are the mean over seeds, with their range.\n\n"
        f"{format_ablation_scores(results)}\n"
        "Each of our changes has a 95% confidence interval, with the variance over seeds pooled across all rows.\n\n"
        f"{format_ablation_changes(results)}"
    )


def plot_ablations(results: AblationResults) -> Figure:
    """Plot each row of `results` as its change from the first row: a dot per seed, and a cross for the paper."""
    rows = [row for row in PAPER_ABLATIONS if results.get_seeds(row)]
    seed_label = f"ours ({escape_matplotlib(results.test_data_name)}), each seed"
    figure = Figure(figsize=(10.5, 1.3 + 0.36 * len(rows)), layout="constrained")
    for axes, (metric, title) in zip(figure.subplots(1, 3, sharey=True), METRIC_TITLES.items(), strict=True):
        values_by_row = [results.get_metric_values(row, metric) for row in rows]
        changes = np.concatenate(values_by_row) - (values_by_row[0].mean() if len(values_by_row[0]) else 0)
        row_indices = np.repeat(range(len(rows)), [len(values) for values in values_by_row])
        axes.axvline(0, color="0.7", linewidth=1)
        axes.plot(changes, row_indices, "o", alpha=0.75, label=seed_label)
        paper_changes = [_compute_paper_change(row, rows[0], metric) for row in rows]
        axes.plot(paper_changes, range(len(rows)), "x", markersize=8, markeredgewidth=2, label="the paper's (DexYCB)")
        direction = "higher" if metric == "add_s_percent" else "lower"
        axes.set(title=f"{title} ({direction} is better)", xlabel=f"change from {rows[0]}")
        axes.set_yticks(range(len(rows)), rows)
        axes.grid(axis="y", color="0.92")
    axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
