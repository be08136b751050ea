"""The YCB scans as objects to render, and the simple solids that represent them in a weights file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
from numpy import ndarray
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from data_prep.datasets.ycb import MESH_FILE, YCB_OBJECT_NAMES
from data_prep.synthetic.objects.catalog import RING_VERTEX_COUNT, MeshPart, build_loft
from data_prep.synthetic.objects.symmetry import compute_symmetries
from data_prep.synthetic.own_objects import OwnObject, PreparedObject, prepare_object
from lcp_core.errors import InputError
from lcp_core.geometry.camera import transform_points
from lcp_core.objects import RigidObject

ROTATIONS_180_DEG = "x2,y2"
SHAPE_SYMMETRIES = {
    "002_master_chef_can": "y,x2",
    "003_cracker_box": ROTATIONS_180_DEG,
    "004_sugar_box": ROTATIONS_180_DEG,
    "005_tomato_soup_can": "y,x2",
    "006_mustard_bottle": "y2",
    "007_tuna_fish_can": "z,x2",
    "008_pudding_box": ROTATIONS_180_DEG,
    "009_gelatin_box": ROTATIONS_180_DEG,
    "010_potted_meat_can": ROTATIONS_180_DEG,
    "021_bleach_cleanser": "y2",
    "024_bowl": "z",
    "036_wood_block": "y4,x2",
    "037_scissors": "y2",
    "040_large_marker": "y",
    "051_large_clamp": "y2",
    "052_extra_large_clamp": "y2",
    "061_foam_brick": "y2",
}
"""y is the object's long axis. For the two flat, round objects, z is the scan's own vertical axis."""
TEXTURE_SYMMETRIC = (
    "024_bowl",
    "036_wood_block",
    "040_large_marker",
    "051_large_clamp",
    "052_extra_large_clamp",
    "061_foam_brick",
)
"""The objects whose texture does not distinguish their symmetric poses."""
SECTION_COUNT, SOLID_POINT_COUNT = 7, 300
DIRECTION_COUNT, PRIOR_WEIGHT = 300, 0.3


def find_scans(directory: Path) -> dict[str, Path]:
    """Return the mesh of each YCB object in `directory`: NAME.glb or, as in DexYCB, NAME/textured_simple.obj."""
    candidates = (
        (name, path) for name in YCB_OBJECT_NAMES for path in (directory / name / MESH_FILE, directory / f"{name}.glb")
    )
    if not (paths := {name: path for name, path in candidates if path.is_file()}):
        raise InputError(
            f"{directory} holds no YCB model, such as {YCB_OBJECT_NAMES[4]}.glb or {YCB_OBJECT_NAMES[4]}/{MESH_FILE}"
        )
    return paths


def prepare_scan(name: str, path: Path, shape_symmetries: bool = False) -> PreparedObject:
    """Prepare the scan at `path` for rendering. Its `rigid_object` has the unsubdivided mesh and its symmetries.

    With `shape_symmetries`, those include the rotations that only its texture distinguishes.
    """
    prepared_object = prepare_object(OwnObject(path, name, unit="m"))
    canonical_object = prepared_object.shape.object
    vertices_m = transform_points(np.linalg.inv(prepared_object.T_shape_mesh), canonical_object.vertices_m)
    declaration = SHAPE_SYMMETRIES.get(name, "none") if shape_symmetries or name in TEXTURE_SYMMETRIC else "none"
    T_frame_mesh = np.eye(4) if "z" in declaration else prepared_object.T_shape_mesh
    mesh = trimesh.Trimesh(transform_points(T_frame_mesh, vertices_m), canonical_object.faces, process=False)
    transforms = np.linalg.inv(T_frame_mesh) @ compute_symmetries(mesh, declaration, name) @ T_frame_mesh
    rigid_object = replace(
        prepared_object.rigid_object,
        vertices_m=vertices_m.astype(np.float32),
        faces=np.array(canonical_object.faces, np.int32),
        symmetries=transforms.astype(np.float32),
    )
    return replace(prepared_object, rigid_object=rigid_object, vertex_colors=None)


def build_simple_solid(scan: PreparedObject) -> RigidObject:
    """Return the scan's box and symmetries, with a solid lofted through `SECTION_COUNT` measured cross-sections.

    Each section is a superellipse. Holes and handles are filled. An object's depth is solved from its 2D box, so the
    loft's axis and dimensions are fitted to the scan's extent in every direction (its support function).
    """
    canonical_object, directions = scan.shape.object, Rotation.random(DIRECTION_COUNT, rng=0).as_matrix()[:, 0].T
    fits = []
    for R_loft_shape in (np.roll(np.eye(3), shift, 0) for shift in range(3)):
        support_mm = 1000 * (canonical_object.vertices_m @ R_loft_shape.T @ directions).max(0)
        fits.append(
            (*_fit_loft(1000 * canonical_object.points_m @ R_loft_shape.T, directions, support_mm), R_loft_shape)
        )
    _, mesh_part, R_loft_shape = min(fits, key=lambda fit: fit[0])
    vertices_m = transform_points(np.linalg.inv(scan.T_shape_mesh), mesh_part.vertices_m @ R_loft_shape)
    points_m = trimesh.sample.sample_surface(trimesh.Trimesh(vertices_m, mesh_part.faces), SOLID_POINT_COUNT, seed=0)[0]
    return replace(
        scan.rigid_object,
        vertices_m=vertices_m.astype(np.float32),
        faces=mesh_part.faces,
        points_m=np.array(points_m, np.float32),
        box_m=scan.rigid_object.keypoints_m[[0, 7]],
    )


def _fit_loft(points_mm: ndarray, directions: ndarray, support_mm: ndarray) -> tuple[float, MeshPart]:
    """Return the cost and the loft along y, starting from the slabs of `points_mm`, that best matches `support_mm`."""
    heights_mm = np.linspace(points_mm[:, 1].min(), points_mm[:, 1].max(), SECTION_COUNT)
    slab_size = len(points_mm) // (2 * SECTION_COUNT)
    slabs = np.array([points_mm[np.abs(points_mm[:, 1] - y).argsort()[:slab_size], ::2] for y in heights_mm])
    sections_mm = np.column_stack([heights_mm, (slabs.min(1) + slabs.max(1)) / 2, np.ptp(slabs, axis=1) / 2])
    initial = np.append(sections_mm, np.log(3))

    def build_mesh_part(parameters: ndarray) -> MeshPart:
        y, x, z, *half_sizes = parameters[:-1].reshape(SECTION_COUNT, -1).T
        mesh_part = build_loft(np.column_stack([y, z, *np.abs(half_sizes), 0 * y]), "paint", np.exp(parameters[-1]))
        mesh_part.vertices_m[:, 0] += np.pad(x, 2, "edge").repeat(RING_VERTEX_COUNT) / 1000  # each cap adds two rings
        return mesh_part

    def compute_residuals(parameters: ndarray) -> ndarray:
        errors_mm = 1000 * (build_mesh_part(parameters).vertices_m @ directions).max(0) - support_mm
        return np.append(errors_mm, PRIOR_WEIGHT * (parameters - initial))

    solution = least_squares(compute_residuals, initial, max_nfev=15)
    return solution.cost, build_mesh_part(solution.x)
