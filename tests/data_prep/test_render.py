import numpy as np
import pytest
import trimesh

from data_prep.render import Lighting, Rasterizer, RenderMesh
from lcp_core.geometry.camera import MIRROR_X, make_intrinsics, make_transform

K = make_intrinsics(100, 100, 31.5, 31.5)


def make_square(half_m, depth_m, part, tilt=0.0):
    x, y = half_m * np.array([[-1, -1, 1, 1], [-1, 1, 1, -1]])
    return RenderMesh(
        np.column_stack([x, y, depth_m + tilt * x]), np.array([[0, 1, 2], [0, 2, 3]]), np.ones(3), part, 0
    )


@pytest.mark.parametrize("order", [1, -1])
def test_depth_test_is_independent_of_draw_order(order):
    rasterizer = Rasterizer(K, 64, 64)
    rasterizer.draw([make_square(0.05, 0.5, 1), make_square(0.2, 1.0, 2)][::order])
    expected = np.zeros((64, 64))
    expected[12:52, 12:52] = 2
    expected[22:42, 22:42] = 1
    np.testing.assert_array_equal(rasterizer.parts, expected)


def test_depth_is_perspective_correct():
    depth = Rasterizer(K, 64, 64).render_depth([make_square(0.5, 1.0, 1, tilt=0.5)])
    np.testing.assert_allclose(depth[20], 1 / (1 - 0.5 * (np.arange(64) - 31.5) / 100), rtol=1e-5)


def test_reflection_preserves_front_faces():
    sphere = trimesh.creation.icosphere(radius=0.1)
    mirrored_mesh = RenderMesh(sphere.vertices, sphere.faces, np.ones(3)).apply_transform(
        make_transform(MIRROR_X, np.array([0, 0, 1]))
    )
    assert Rasterizer(K, 64, 64).render_depth([mirrored_mesh]).min() == pytest.approx(0.9, abs=0.002)


def test_shading_is_lambertian_and_casts_shadow():
    rasterizer, black = Rasterizer(K, 64, 64), np.zeros(3)
    rasterizer.draw([make_square(0.03, 0.9, 1), make_square(0.4, 1.0, 2)])
    key_direction = np.array([-0.8, 0, -0.6])
    image = rasterizer.shade(np.zeros((64, 64, 3), np.uint8), Lighting(key_direction, np.ones(3), black, black, black))
    assert image[32, 18, 0] == pytest.approx(255 * 0.6 ** (1 / 2.2), abs=1)
    assert image[32, 45, 0] == 0  # 0.1 m × 0.8 / 0.6 to the right


def test_meshes_outside_frustum_are_clipped():
    rasterizer, background = Rasterizer(K, 64, 64), np.full((64, 64, 3), 7, np.uint8)
    offscreen_meshes = [
        make_square(0.1, 1, 1).apply_transform(make_transform(np.eye(3), np.array([x, 0, 0]))) for x in (-1e9, 1e9)
    ]
    rasterizer.draw([make_square(0.1, -1, 1), make_square(0.1, 0, 1), *offscreen_meshes])
    np.testing.assert_array_equal(rasterizer.shade(background), background)
