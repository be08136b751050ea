"""The YCB-Video objects, which DexYCB and HO3D share."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from data_prep.datasets.download_check import DownloadCheck
from data_prep.io.meshes.reader import read_mesh
from lcp_core.objects import RigidObject
from lcp_core.safe_io import to_finite_array, wrap_read_errors

YCB_OBJECT_NAMES = (
    "002_master_chef_can",
    "003_cracker_box",
    "004_sugar_box",
    "005_tomato_soup_can",
    "006_mustard_bottle",
    "007_tuna_fish_can",
    "008_pudding_box",
    "009_gelatin_box",
    "010_potted_meat_can",
    "011_banana",
    "019_pitcher_base",
    "021_bleach_cleanser",
    "024_bowl",
    "025_mug",
    "035_power_drill",
    "036_wood_block",
    "037_scissors",
    "040_large_marker",
    "051_large_clamp",
    "052_extra_large_clamp",
    "061_foam_brick",
)
NAME_BY_ID = dict(enumerate(YCB_OBJECT_NAMES, 1))
ID_BY_NAME = {name: object_id for object_id, name in NAME_BY_ID.items()}

SYMMETRIC_YCB_OBJECTS = ("024_bowl", "036_wood_block", "052_extra_large_clamp", "061_foam_brick")
"""The objects that Table 7 marks with an asterisk. BOP treats three more as symmetric."""

POINTS_FILE, MESH_FILE = "points.xyz", "textured_simple.obj"


def check_models(
    check: DownloadCheck, models_directory: Path, names: Iterable[str], download_source: str | None = None
) -> None:
    """Record in `check` the files of the objects `names` that are missing from `models_directory`."""
    for name in sorted(set(names)):
        for file_name in (POINTS_FILE, MESH_FILE):
            check.check_path(models_directory / name / file_name, download_source)


def load_ycb_object(models_directory: Path, name: str) -> RigidObject:
    """Load the object `name`. As in the paper's baselines, its 3D box bounds the model points, and is not centered."""
    with wrap_read_errors(path := models_directory / name / POINTS_FILE):
        points_m = to_finite_array(path.read_text(encoding="utf-8-sig").split(), -1, 3)
        box_m = np.array([points_m.min(0), points_m.max(0)])
    mesh = read_mesh(models_directory / name / MESH_FILE)
    vertices_m, faces = np.array(mesh.vertices, np.float32), np.array(mesh.faces, np.int32)
    return RigidObject(name, vertices_m, faces, points_m, np.eye(4)[None], box_m, name in SYMMETRIC_YCB_OBJECTS)
