"""User-supplied text stays text in each output format."""

import pytest
from markdown_it import MarkdownIt

from lcp_lab.analysis.ablation_report import format_ablation_report, plot_ablations
from lcp_lab.analysis.ablation_results import AblationResults, AblationRun
from lcp_lab.viz.curves import plot_training_curves
from lcp_lab.viz.escaping import escape_csv_cell, escape_latex, escape_plotly


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[(text, f"'{text}") for text in ("=1+1", "+x", "-x", "@SUM(A1)", " =1", '"=1', "＝1", "'=1")],
        ("a;=1+1", "a;'=1+1"),
        ("\t=1\r\n=2", r"\t=1\r\n=2"),
        *[(text, text) for text in ("ADD(-S) %", "006_mustard_bottle", "thé; 茶", "")],
    ],
)
def test_csv_cell_is_never_a_formula(text, expected):
    assert escape_csv_cell(text) == expected


def test_latex_has_no_paragraph_break_or_ligature():
    assert escape_latex("a\n\nb--c|!`†") == (
        r"a\textbackslash{}n\textbackslash{}nb-{}-c\textbar{}!\textasciigrave{}$^\dagger$"
    )


def test_plotly_label_has_no_tag_or_math():
    assert escape_plotly('<b>"$x$" & y') == '&lt;b&gt;"&#36;x&#36;" &amp; y'


def test_ablation_report_and_plot_show_dataset_name_literally():
    name = r"<b>*a*</b> [b](c) `d` &amp; $x_{1$"
    hand_scores = {"mpjpe_mm": 20, "pa_mpjpe_mm": 5}
    scores = hand_scores | {"per_object": {}, "mean_pose": hand_scores | {"add_s_percent": None}}
    settings = {"data": {"count": 1}, "test": {"count": 1, "origin": {"kind": name}}}
    results = AblationResults(settings, [AblationRun("lcp", 0, {}, None, 0, scores)])
    paragraph = next(
        token for token in MarkdownIt().parse(format_ablation_report(results)) if "runs on" in token.content
    )
    assert [(token.type, token.content) for token in paragraph.children] == [("text", results.description)]
    plot_ablations(results).draw_without_rendering()  # raises if the name is parsed as mathtext


def test_training_curves_show_every_loss_term_literally():
    figure = plot_training_curves([{"step": 1, "_custom": 1.0, "$x_{1$": 2.0}])
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == ["_custom", r"\$x_{1\$"]
