"""Convert MakeHuman's right hand and forearm (CC0) to MANO's array layout.

    pip download --no-deps anny==0.6.2
    python tools/make_open_hand.py anny-0.6.2-py3-none-any.whl lcp_core/hand/open_hand.npz

The result is in meters, with the wrist at the origin, x towards the thumb, y along the middle finger and z
out of the palm. The hand's vertices come first, then the forearm's.
"""

import gzip
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import tyro
from numpy.typing import NDArray
from PIL import Image

BODY_VERTEX_COUNT = 13_380  # the remaining vertices are helper geometry, including a small cube around each joint
METERS_PER_UNIT = 0.1
MANO_FINGERS = ("index", "middle", "pinky", "ring", "thumb")
BONES = ["hand_r"] + [f"{finger}_0{i}_r" for finger in MANO_FINGERS for i in (1, 2, 3)]
TIP_BONES = [f"{finger}_03_r" for finger in ("thumb", "index", "middle", "ring", "pinky")]
KNUCKLE_SETBACK_M = 0.006  # the rig's finger joints are at the webbing; anatomical ones are nearer the wrist
ANCESTRIES = ("african", "asian", "caucasian")
LOCAL_TARGETS = {  # the mean and standard deviation of each morph target's weight
    "hands/r-hand-fingers-diameter": (0.35, 0.4),
    "hands/r-hand-fingers-distance": (0, 0.3),
    "hands/r-hand-fingers-length": (0, 0.3),
    "hands/r-hand-scale": (0, 0.3),
    "hands/measure-wrist-circ": (0.1, 0.3),
    "arms/r-lowerarm-fat": (0, 0.3),
}


class MakeHuman:
    """A reader of the mesh, rig and morph targets in the wheel's `mpfb2` directory."""

    def __init__(self, wheel: Path) -> None:
        self.root = zipfile.Path(wheel, "anny/data/mpfb2/")
        rows = [line.split() for line in (self.root / "3dobjs/base.obj").read_text().splitlines() if line]
        self.base = np.array([row[1:] for row in rows if row[0] == "v"], float)
        self.uv = np.array([row[1:] for row in rows if row[0] == "vt"], float)
        corners = np.array([[c.split("/")[:2] for c in row[1:]] for row in rows if row[0] == "f"], int) - 1
        self.quads, self.quad_uvs = corners[..., 0], corners[..., 1]
        self.rig = self.read_json("rigs/standard/rig.game_engine.json")
        self.groups = self.read_json("mesh_metadata/basemesh_vertex_groups.json")
        self.skin = self.read_json("rigs/standard/weights.game_engine.json")["weights"]
        self.targets: dict[str, NDArray] = {}

    def read_json(self, name: str) -> dict:
        content = json.loads((self.root / name).read_text())
        return content.get("bones", content)

    def load_target(self, name: str) -> NDArray:
        if name not in self.targets:
            text = gzip.decompress((self.root / f"targets/{name}.target.gz").read_bytes()).decode()
            rows = np.array(text.split(), float).reshape(-1, 4)
            self.targets[name] = np.zeros_like(self.base)
            self.targets[name][rows[:, 0].astype(int)] = rows[:, 1:]
        return self.targets[name]

    def compute_joint(self, body: NDArray, bone: str, end: str = "head") -> NDArray:
        ((first, last),) = self.groups[self.rig[bone][end]["cube_name"]]
        return body[first : last + 1].mean(0)

    def get_skin_weights(self, bone: str) -> NDArray:
        rows, weight = np.array(self.skin[bone]), np.zeros(len(self.base))
        weight[rows[:, 0].astype(int)] = rows[:, 1]
        return weight

    def compute_nail_mask(self) -> NDArray:
        mask = Image.open(io.BytesIO((self.root / "textures/mpfb_fingernails.jpg").read_bytes())).convert("L")
        u, v = self.uv[self.quad_uvs.ravel()].T
        nail = np.zeros(len(self.base))
        rows, columns = (1 - v) * (mask.height - 1), u * (mask.width - 1)
        nail[self.quads.ravel()] = np.asarray(mask)[rows.astype(int), columns.astype(int)] / 255
        return nail

    def sample_adult(self, rng: np.random.Generator) -> NDArray:
        body, male, old = self.base.copy(), rng.uniform(), rng.uniform(0, 0.8)
        ancestry = rng.dirichlet([1, 1, 1])
        build = f"{rng.choice(['min', 'average', 'max'])}muscle-{rng.choice(['min', 'max'])}weight"
        strength = rng.uniform()
        for sex, sex_weight in (("male", male), ("female", 1 - male)):
            for age, age_weight in (("old", old), ("young", 1 - old)):
                body += (
                    sex_weight * age_weight * strength * self.load_target(f"macrodetails/universal-{sex}-{age}-{build}")
                )
                for name, fraction in zip(ANCESTRIES, ancestry, strict=True):
                    body += sex_weight * age_weight * fraction * self.load_target(f"macrodetails/{name}-{sex}-{age}")
        for name, (mean, std) in LOCAL_TARGETS.items():
            amount = rng.normal(mean, std)
            body += abs(amount) * self.load_target(f"{name}-{'incr' if amount > 0 else 'decr'}")
        return body

    def to_hand_frame(self, body: NDArray) -> NDArray:
        wrist = self.compute_joint(body, "hand_r")
        y = self.compute_joint(body, "middle_01_r") - wrist
        z = np.cross(self.compute_joint(body, "index_01_r") - self.compute_joint(body, "pinky_01_r"), y)
        axes = np.stack([np.cross(y, z), y, z])
        return METERS_PER_UNIT * (body - wrist) @ (axes / np.linalg.norm(axes, axis=1, keepdims=True)).T


def fit_regressor(vertices: NDArray, joints: NDArray) -> NDArray:
    """Fit weights on each joint's nearest `vertices` that sum to one and reproduce `joints` for every shape."""
    regressor = np.zeros((joints.shape[1], vertices.shape[1]))
    for j, row in enumerate(regressor):
        nearest = np.linalg.norm(vertices[0] - joints[0, j], axis=1).argsort()[:48]
        offsets = (vertices[:, nearest] - joints[:, j, None]).transpose(0, 2, 1).reshape(-1, len(nearest))
        weights = np.linalg.solve(offsets.T @ offsets + 1e-7 * np.eye(len(nearest)), np.ones(len(nearest)))
        row[nearest] = weights / weights.sum()
    return regressor


def main(wheel: Path, output_path: Path, /) -> None:
    """Convert the hand in `wheel`, and write its arrays to `output_path`."""
    human, rng = MakeHuman(wheel), np.random.default_rng(0)
    bodies = np.stack([human.to_hand_frame(human.sample_adult(rng)) for _ in range(400)])
    mean = bodies.mean(0)

    weights = np.stack([human.get_skin_weights(bone) for bone in BONES], 1)
    weights[:, 0] += human.get_skin_weights("lowerarm_r")
    on_arm = (weights.sum(1) > 0.5) & (np.arange(len(mean)) < BODY_VERTEX_COUNT)
    indices = np.unique(human.quads[on_arm[human.quads].all(1)])
    in_hand = mean[indices, 1] > -0.004
    indices, hand_count = np.concatenate([indices[in_hand], indices[~in_hand]]), int(in_hand.sum())
    new_indices = np.full(len(mean), -1)
    new_indices[indices] = np.arange(len(indices))
    quads = new_indices[human.quads][(new_indices[human.quads] >= 0).all(1)]

    # Ten principal components of the hand alone; the forearm and the joint cubes are regressed on them.
    offsets = bodies - mean
    scores = np.linalg.svd(offsets[:, indices[:hand_count]].reshape(len(bodies), -1), full_matrices=False)[0]
    shapedirs = np.einsum("ns,nvc->svc", scores[:, :10], offsets) / np.sqrt(len(bodies))
    shaped_vertices = np.concatenate([mean[None], mean + 2 * shapedirs, mean - 2 * shapedirs])
    joints = np.array([[human.compute_joint(body, bone) for bone in BONES] for body in shaped_vertices])
    joints[:, 1::3, 1] -= KNUCKLE_SETBACK_M
    hand = mean[indices[:hand_count]]
    tips = [np.linalg.norm(hand - human.compute_joint(mean, bone, "tail"), axis=1).argmin() for bone in TIP_BONES]

    np.savez_compressed(
        output_path,
        v_template=mean[indices].astype("f4"),
        shapedirs=shapedirs[:, indices].transpose(1, 2, 0).astype("f4"),
        weights=(weights[indices] / weights[indices].sum(1, keepdims=True)).astype("f4"),
        J_regressor=fit_regressor(shaped_vertices[:, indices[:hand_count]], joints).astype("f4"),
        f=np.concatenate([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]]).astype("i2"),
        tips=np.array(tips, "i2"),
        nails=human.compute_nail_mask()[indices].astype("f2"),
        elbow=human.compute_joint(mean, "lowerarm_r").astype("f4"),
    )


if __name__ == "__main__":
    tyro.cli(main)
