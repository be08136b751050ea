# %% [markdown]
# # How do 58 parameters define a hand?
#
# The network does not predict a mesh directly. It predicts 16 rotations $\theta$ and 10 shape coefficients $\beta$, and
# a fixed *hand model* $\mathcal{M}(\theta, \beta)$ maps them to vertices and joints. You will explore that function
# with sliders, and then implement it in a dozen lines.
#
# *Paper: Sec. 3.1. A few seconds on a laptop; nothing is downloaded.*
#
# ![Five hand shapes](../figures/hand-shapes.jpg)

# %%
import numpy as np
from matplotlib_inline.backend_inline import set_matplotlib_formats
from scipy.spatial.transform import Rotation

from data_prep.synthetic import compute_pose_from_angles
from lcp_core import metrics, open_hand
from lcp_core.geometry import project_points
from lcp_core.hand import JOINT_NAMES, MANO_PARENTS, ROTATION_NAMES
from lcp_lab import classroom
from lcp_lab.analysis import get_single_hand
from lcp_lab.viz import ImageTile, draw_hand, draw_overlay, hand_sliders, plot_image_grid

STORE = None  # or the path of a store from `lcp-prep`, to use its labels and its hand model

set_matplotlib_formats("png", "jpeg")
grasps = classroom.load_grasps(1, STORE, size_px=384, require_pose_parameters=True)
(sample,) = grasps.samples
side, label = get_single_hand(sample)
hand_model = grasps.hand_models[side]
print(f"A {side} hand with {len(hand_model.template_m):,} vertices, from a {grasps.origin} sample.")

# %% [markdown]
# ## A ground-truth label
#
# The paper's hand model is MANO, which requires a license. We use the *open hand*: MakeHuman's freely licensed hand,
# with MANO's 16 joints and array layout. Everything below applies to both.

# %%
hand_mesh, _ = grasps.build_target_meshes(sample)
joints_px = project_points(label.joints_cam_m, sample.K)
images = [
    sample.image,
    draw_overlay(sample.image, sample.K, [hand_mesh]),
    draw_overlay(sample.image, sample.K, joints_px=[joints_px]),
]
print("θ:", label.pose_rad.shape, " β:", label.shape.shape, " joints:", label.joints_cam_m.shape)
plot_image_grid([images], ["image", "M(θ, β) at the wrist position", "21 joints"], scale=1.6)

# %% [markdown]
# The label describes the whole hand, although the image shows only part of it. The network must infer the rest.
#
# ## Vary the parameters
#
# The sliders need a running kernel. The static images below them show the same hand in five poses.

# %%
hand_sliders()

# %%
CURLED_RAD = np.radians([[70, 30, 40, 50], *[[0, 75, 95, 55]] * 4])  # one row of angles per finger, thumb first
OPEN_RAD = np.radians([[10, 55, 0, 0], [10, 0, 0, 0], [0, 0, 0, 0], [-10, 0, 0, 0], [-22, 0, 0, 0]])
tiles = []
for curl in np.linspace(0, 1, 5):
    pose_rad = compute_pose_from_angles(OPEN_RAD + curl * (CURLED_RAD - OPEN_RAD))
    tiles.append(ImageTile(draw_hand(pose_rad, np.zeros(10)), f"curl {curl:.2f}"))
plot_image_grid([tiles], scale=1.25)

# %% [markdown]
# Each finger has three rotating joints, and the wrist is the sixteenth. The fingertips have no rotation: they are five
# selected vertices, which is how 16 rotations give 21 joints.
#
# ## Shape is linear
#
# $$\bar V(\beta) = \bar V + \sum_{i=0}^{9} \beta_i S_i \qquad \bar J(\beta) = W_J \, \bar V(\beta)$$
#
# The template $\bar V$ is `template_m`, and the *blend shapes* $S_i$ are `shape_dirs_m`. The fixed matrix $W_J$
# (`joint_regressor`) computes the joints from the vertices.

# %%
shapes = {"mean": np.zeros(10)} | {f"β{i} = {value:+}": value * np.eye(10)[i] for i in (0, 1) for value in (-3, 3)}
open_pose_rad, tiles = compute_pose_from_angles(OPEN_RAD), []
for name, shape in shapes.items():
    length_mm = 1000 * open_hand().pose(open_pose_rad, shape).joints_m[JOINT_NAMES.index("middle tip")].norm()
    tiles.append(ImageTile(draw_hand(open_pose_rad, shape), f"{name}: {length_mm:.0f} mm long"))
plot_image_grid([tiles], scale=1.25)  # kept as figures/hand-shapes.jpg

# %% [markdown]
# The coefficients are in standard deviations of the adult population. The first controls size, and moves the fingertip
# by centimeters. The second changes the proportions, and hardly affects the length. In one image, a large hand looks
# the same as a smaller hand that is closer. Because of this *scale-depth ambiguity*, a network cannot measure size.
#
# ## Pose is a kinematic chain
#
# Joint $k$ rotates by $R_k$ about its own position, and moves all its descendants. With $p(k)$ as its parent,
# *forward kinematics* gives its global rotation $G_k$ and its position $J_k$:
#
# $$G_k = G_{p(k)} R_k \qquad J_k = J_{p(k)} + G_{p(k)} (\bar J_k - \bar J_{p(k)})$$
#
# Work through an example first. A finger has two bones of length 1 along x, and both joints rotate by 90° about z. The
# first bone then points along y and the second along -x, so the tip is at (-1, 1, 0).


# %%
def compute_forward_kinematics(rest_positions, rotations, parents):
    """Return each joint's position J and global rotation G, given the local `rotations`."""
    positions, global_rotations = [rest_positions[0]], [rotations[0]]
    for k, parent in list(enumerate(parents))[1:]:
        positions.append(positions[parent] + global_rotations[parent] @ (rest_positions[k] - rest_positions[parent]))
        global_rotations.append(global_rotations[parent] @ rotations[k])
    return np.array(positions), np.array(global_rotations)


R_z90 = Rotation.from_euler("z", 90, degrees=True).as_matrix()
rest_positions = np.array([[0.0, 0, 0], [1, 0, 0], [2, 0, 0]])
positions, _ = compute_forward_kinematics(rest_positions, [R_z90, R_z90, np.eye(3)], [-1, 0, 1])
assert np.allclose(positions[-1], [-1, 1, 0])

# %% [markdown]
# ## Linear blend skinning
#
# Each vertex is transformed as if it were rigidly attached to each bone, and the results are averaged with *skinning
# weights* $w_{vk}$ that sum to one:
#
# $$V_v = \sum_k w_{vk} \big( J_k + G_k (\bar V_v - \bar J_k) \big)$$
#
# MANO first adds a pose-dependent correction (`pose_dirs_m`) to $\bar V$. For the open hand, this correction is zero.


# %%
def compute_vertices_m(pose_rad, shape):
    rotations = Rotation.from_rotvec(pose_rad).as_matrix()
    rest_vertices_m = hand_model.template_m.numpy() + hand_model.shape_dirs_m.numpy() @ shape
    rest_joints_m = hand_model.joint_regressor.numpy() @ rest_vertices_m
    rest_vertices_m += ((rotations[1:] - np.eye(3)).ravel() @ hand_model.pose_dirs_m.numpy()).reshape(-1, 3)
    joints_m, global_rotations = compute_forward_kinematics(rest_joints_m, rotations, MANO_PARENTS)
    per_bone_m = joints_m + np.einsum("kij,vkj->vki", global_rotations, rest_vertices_m[:, None] - rest_joints_m)
    return np.einsum("vk,vki->vi", hand_model.skin_weights.numpy(), per_bone_m) - joints_m[0]


expected_vertices_m = hand_model.pose(label.pose_rad, label.shape).vertices_m.numpy()
max_error_m = np.abs(compute_vertices_m(label.pose_rad, label.shape) - expected_vertices_m).max()
assert max_error_m < 1e-5
print(f"Maximum difference from lcp_core: {1000 * max_error_m:.5f} mm")

# %% [markdown]
# ## Which rotation matters most?
#
# Suppose that one predicted rotation has an error of 10°. Before you run the cell, estimate how much larger the MPJPE
# is if that rotation is the wrist's than if it belongs to a finger's last joint.

# %%
target_joints_m = hand_model.pose(label.pose_rad, label.shape).joints_m
perturbations = Rotation.from_rotvec(10 * np.eye(3), degrees=True)  # one about each axis
for name in ("wrist", "index base", "index middle", "index distal"):
    perturbed_rad, k = np.tile(label.pose_rad, (3, 1, 1)), ROTATION_NAMES.index(name)
    perturbed_rad[:, k] = (Rotation.from_rotvec(label.pose_rad[k]) * perturbations).as_rotvec()
    joints_m = hand_model.pose(perturbed_rad, np.tile(label.shape, (3, 1))).joints_m
    print(f"{name:<14}MPJPE {metrics.mpjpe_mm(joints_m, target_joints_m).mean():5.2f} mm")

# %% [markdown]
# It is about 80 times larger. The wrist moves twenty joints that are far from it, and a finger's last joint moves one
# that is close. This is why Eq. 6 compares joints and vertices in addition to rotations. It also means that a
# decreasing error may show only that a network has learned the wrist rotation.
#
# ## Limitations of the model

# %%
hyperextended_angles_rad = OPEN_RAD.copy()
hyperextended_angles_rad[1:, 2] = np.radians(-80)
hyperextended_pose_rad = compute_pose_from_angles(hyperextended_angles_rad)
hyperextended_pose_rad[0] = 0, np.radians(75), 0  # rotate the wrist for a side view
random_pose_rad = np.random.default_rng(0).normal(0, 0.6, (16, 3)) * (np.arange(16) > 0)[:, None]
poses = {"fingers bent backward": hyperextended_pose_rad, "random angles": random_pose_rad}
plot_image_grid([[ImageTile(draw_hand(pose_rad, np.zeros(10)), name) for name, pose_rad in poses.items()]], scale=1.4)

# %% [markdown]
# Both are valid inputs. The model preserves the bone lengths and the mesh topology, but it has no joint limits and
# does not prevent self-intersection. A network avoids such poses only because they are absent from its training data.
#
# ## Takeaways
#
# - Shape is linear, pose is a kinematic chain, and each vertex follows a weighted blend of bone transforms.
# - Every step is differentiable, so a loss on vertices can train a network that outputs rotations.
# - The wrist rotation dominates the error.
#
# **Exercise.** The skinning weights of each vertex sum to one. What would happen to the hand in its rest pose if they
# summed to 0.9?
#
# <details><summary>Solution</summary>
#
# Every $G_k$ is the identity, so each bone puts the vertex at $\bar V_v$, and the blend is $0.9\,\bar V_v$. The mesh
# shrinks toward the origin, while the joints do not move.
#
# </details>
#
# Next: [cameras, box keypoints and PnP](04_cameras_and_pnp.ipynb).
