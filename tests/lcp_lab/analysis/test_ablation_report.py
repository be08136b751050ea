"""The statistics and the report of ablation results."""

import numpy as np
import pytest
from scipy import stats

from lcp_core.errors import InputError
from lcp_core.presets import ModelConfig, ablations
from lcp_lab.analysis.ablation_report import (
    compare_with_paper,
    format_ablation_changes,
    format_ablation_scores,
    plot_ablations,
)
from lcp_lab.analysis.ablation_results import AblationResults, AblationRun
from lcp_lab.analysis.paper_ablations import PAPER_ABLATIONS


def make_results(**mpjpe_mm):
    runs = [
        AblationRun(row.replace("_", "-"), seed, {}, None, 0, {"mpjpe_mm": x, "pa_mpjpe_mm": 5, "per_object": {}})
        for row, values in mpjpe_mm.items()
        for seed, x in enumerate(values)
    ]
    runs[0].scores["mean_pose"] = {"mpjpe_mm": 70, "pa_mpjpe_mm": 10, "add_s_percent": None}
    return AblationResults({"test": {"origin": {"kind": "synthetic"}}}, runs)


def test_paper_ablations_match_presets():
    assert list(PAPER_ABLATIONS) == list(ablations(ModelConfig()))
    gains = [PAPER_ABLATIONS[row.reference_row].mpjpe_mm - row.mpjpe_mm for row in list(PAPER_ABLATIONS.values())[1:5]]
    assert gains == pytest.approx([0.65, 0.06, 0.16, 0.69])  # as in the text of Sec. 4.3, except for the mask


def test_change_interval_matches_t_test():
    new, old = [20.1, 20.9, 19.8], [22.0, 21.1]
    change = make_results(baseline=old, lcp=new).compute_change("lcp", "baseline", "mpjpe_mm")
    expected = stats.ttest_ind(new, old)
    assert (change.mean - change.margin, change.mean + change.margin) == pytest.approx(expected.confidence_interval())


def test_variance_is_pooled_over_rows():
    groups = {"baseline": [22.0, 21.1], "lcp": [20.1, 20.9], "lcp_cfm": [18.0, 18.2]}
    within_variance = np.var(np.mean(list(groups.values()), 1), ddof=1) * 2 / stats.f_oneway(*groups.values()).statistic
    margin = make_results(**groups).compute_change("lcp", "baseline", "mpjpe_mm").margin
    assert margin == pytest.approx(stats.t.ppf(0.975, 3) * np.sqrt(within_variance))


@pytest.mark.parametrize(
    ("lcp_mm", "baseline_mm", "expected_conclusion"),
    [
        ([10, 10.1], [20, 20.1], "agrees"),
        ([30, 30.1], [20, 20.1], "**disagrees**"),
        ([19, 21], [20, 22], "cannot tell"),
        ([10], [20], "cannot tell"),
    ],
)
def test_paper_comparison_requires_significant_change(lcp_mm, baseline_mm, expected_conclusion):
    results = make_results(baseline=baseline_mm, lcp=lcp_mm)
    assert compare_with_paper(results, "lcp", "baseline", "mpjpe_mm") == expected_conclusion
    assert expected_conclusion in format_ablation_changes(results) and "inf" not in format_ablation_changes(results)
    assert "nan" not in format_ablation_scores(results)
    changes_mm = plot_ablations(results).axes[0].lines[1].get_xdata()
    assert changes_mm == pytest.approx(np.array(baseline_mm + lcp_mm) - np.mean(baseline_mm))


@pytest.mark.parametrize("content", ["", "[]", '{"format_version": 1}', '{"format_version": 99}'])
def test_unreadable_results_file_is_named(tmp_path, content):
    (tmp_path / "results.json").write_text(content)
    with pytest.raises(InputError, match=r"results\.json"):
        AblationResults.load(tmp_path / "results.json")
