"""Each switch of `PostprocessConfig` changes the prediction that it applies to, and no other."""

from dataclasses import fields, replace

import numpy as np
import pytest

from lcp_lab.inference.postprocess.config import PostprocessConfig
from lcp_lab.inference.postprocess.region import CropRegion
from lcp_lab.inference.predictor import PosePredictor

AFFECTED_OUTPUTS = {
    "tta": {"hand", "object with box", "object without box"},
    "inverse_kinematics": {"hand"},
    "dense_correspondences": {"object with box", "object without box"},
    "fit_rotation_to_box": {"object with box"},
    "fit_translation_to_box": {"object with box"},
    "fit_translation_to_mask": {"object without box"},
}


@pytest.fixture(scope="module")
def regions(estimator, store):
    """The hand and the object of three grasps, since `fit_translation_to_mask` changes only some poses."""
    grasps = [sample for sample in store[:20] if sample.object and sample.object.held][:3]
    queries = [estimator.make_query(sample, next(iter(sample.hands))) for sample in grasps]
    return [CropRegion(x.image, x.K, x.box_points_px, x.side, x.object) for x in queries]


@pytest.fixture(scope="module")
def default_outputs(estimator, regions):
    return predict_outputs(estimator.predictor, regions)


def predict_outputs(predictor, regions, use_tta=True):
    """Return the joints of `regions`, and their object poses with and without a given box."""
    hand_regions = [replace(x, object=None, branches=("hand",)) for x in regions]
    outputs = {"hand": [x.hands[0].joints_cam_m for x in predictor.predict(hand_regions, use_tta)]}
    for name, has_box in ("object with box", True), ("object without box", False):
        object_regions = [replace(x, branches=("object",), has_object_box=has_box) for x in regions]
        outputs[name] = [x.object.T_cam_obj for x in predictor.predict(object_regions, use_tta)]
    return outputs


def find_changed_outputs(outputs, reference):
    return {name for name in outputs if not np.allclose(outputs[name], reference[name], rtol=0, atol=1e-4)}


@pytest.mark.parametrize("switch", [field.name for field in fields(PostprocessConfig) if field.default is True])
def test_switch_changes_only_its_outputs(switch, estimator, regions, default_outputs):
    predictor = PosePredictor(estimator.weights, PostprocessConfig(**{switch: False}))
    assert find_changed_outputs(predict_outputs(predictor, regions), default_outputs) == AFFECTED_OUTPUTS[switch]


def test_fit_translation_to_box_also_applies_without_tta(estimator, regions):
    predictor = PosePredictor(estimator.weights, PostprocessConfig(fit_translation_to_box=False))
    outputs, reference = (predict_outputs(x, regions, use_tta=False) for x in (predictor, estimator.predictor))
    assert find_changed_outputs(outputs, reference) == {"object with box"}
