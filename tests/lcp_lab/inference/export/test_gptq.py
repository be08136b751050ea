import numpy as np

from lcp_lab.inference.export.gptq import round_with_error_feedback


def test_rounding_errors_cancel_on_correlated_inputs():
    scaled_weights = np.full((1, 5), 0.4)
    assert round_with_error_feedback(scaled_weights, np.eye(5)).tolist() == [[0] * 5]
    assert round_with_error_feedback(scaled_weights, np.ones((5, 5))).sum() == 2
