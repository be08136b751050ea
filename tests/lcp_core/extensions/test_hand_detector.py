import pytest

from lcp_core.errors import InputError
from lcp_core.extensions.dinov2 import DINOV2_ENCODER
from lcp_core.extensions.hand_detector import MOBILE_ENCODER, DetectorConfig, HandDetectorNetwork
from tests.small_models import IMAGE


@pytest.mark.parametrize("encoder", [MOBILE_ENCODER, DINOV2_ENCODER])
def test_detector_predicts_maps_at_stride_16(encoder):
    output = HandDetectorNetwork(DetectorConfig(encoder))(IMAGE)
    assert output.center_logits.shape == output.log_sizes.shape == (2, 1, 4, 4)
    assert output.offsets.shape == (2, 2, 4, 4)


def test_unsupported_encoder_is_rejected():
    with pytest.raises(InputError, match=r"'resnet18'.*dinov2-small"):
        DetectorConfig("resnet18")
