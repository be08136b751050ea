import pytest

from lcp_core.errors import InputError
from lcp_lab import classroom


def test_load_grasps_accepts_meshes_unless_pose_parameters_are_required(prepare_store, mano_environment):
    store = prepare_store("ho3d_v2", "evaluation")
    grasps = classroom.load_grasps(3, store.path)
    assert all(
        (grasps.build_target_meshes(s)[0].vertices_cam_m == s.hands["right"].vertices_cam_m).all()
        for s in grasps.samples
    )
    with pytest.raises(InputError, match="training split"):
        classroom.load_grasps(3, store.path, require_pose_parameters=True)
