# %% [markdown]
# # What do the losses and metrics measure?
#
# Training minimizes six loss terms, and papers report three metrics that differ from them. Each ignores some kind of
# error. You will compute them by hand, and then perturb a perfect prediction in several ways to see which ones respond.
#
# *Paper: Secs. 3.5 and 4.1. A few seconds on a laptop; nothing is downloaded.*
#
# ![Four perturbed hands and their errors](../figures/wrong-hands.jpg)

# %%
import numpy as np
import torch
from IPython.display import Markdown
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats
from scipy.spatial.transform import Rotation

from data_prep.synthetic import get_builtin_object
from lcp_core import LCPLoss, LossWeights, Targets, metrics
from lcp_core.geometry import compute_bounding_box, make_intrinsics, make_transform, project_points, transform_points
from lcp_core.model import BranchOutput, Output
from lcp_lab import classroom
from lcp_lab.analysis import get_single_hand
from lcp_lab.evaluation import compute_mean_pose_errors
from lcp_lab.viz import ImageTile, plot_image_grid, render_orbit_views

STORE = None  # or the path of a store from `lcp-prep`

set_matplotlib_formats("png", "jpeg")
grasps = classroom.load_grasps(60, STORE, require_pose_parameters=True)
sample = grasps.samples[0]
side, label = get_single_hand(sample)
hand_model, rigid_object = grasps.hand_models[side], grasps.objects[sample.object.name]
print(f"The labels of {grasps}. No network is needed.")

# %% [markdown]
# ## The loss
#
# $$\mathcal{L}_{total} = \mathcal{L}_{hand} + \mathcal{L}_{object} \tag{5}$$
#
# $$\mathcal{L}_{hand} = \lambda_\theta \|\theta - \hat\theta\|_2 + \lambda_\beta \|\beta - \hat\beta\|_2
# + \lambda_V \|V - \hat V\|_2 + \lambda_J \|J - \hat J\|_2 + \lambda_{J^h} \|J^h - \hat J^h\|_1 \tag{6}$$
#
# $$\mathcal{L}_{object} = \lambda_{J^o} \|J^o - \hat J^o\|_1 \tag{7}$$
#
# | Symbol | Term | λ | Our interpretation of the norm |
# |---|---|---|---|
# | $\theta$ | `pose` | 10 | mean squared error of the rotation matrices |
# | $\beta$ | `shape` | 0.1 | mean squared error |
# | $V$, $J$ | `vertices`, `joints` | 10,000 | mean squared error, in meters, relative to the wrist |
# | $J^h$, $J^o$ | `joints_2d`, `keypoints_2d` | 250, 300 | mean absolute error, in widths and heights of the box |
#
# The paper gives the weights but not the units, and the weights are meaningless without them. We use the units of
# HFL-Net, one of the paper's baselines. Below, `make_output` wraps arrays as the output of a single decoder layer.


# %%
def make_batch(array):
    """Convert `array` to a tensor with a batch size of one."""
    return torch.tensor(np.array(array), dtype=torch.float32)[None]


def make_rotation_batch(pose_rad):
    return make_batch(Rotation.from_rotvec(pose_rad).as_matrix())


joints_px = project_points(label.joints_cam_m, sample.K)
keypoints_px = project_points(transform_points(sample.object.T_cam_obj, rigid_object.keypoints_m), sample.K)
targets = Targets(
    rotations=make_rotation_batch(label.pose_rad),
    shape=make_batch(label.shape),
    joints_px=make_batch(joints_px),
    keypoints_px=make_batch([keypoints_px]),
    has_object=torch.tensor([True]),
)
hand_box_px, object_box_px = compute_bounding_box(joints_px), compute_bounding_box(keypoints_px)


def make_output(
    pose_rad=label.pose_rad, shape=label.shape, joints_px=joints_px, keypoints_px=keypoints_px, box_px=object_box_px
):
    """Return a network output whose omitted values equal the ground truth. `box_px` is the object's box."""
    hand_output = BranchOutput(
        make_batch(hand_box_px), make_batch([joints_px]), make_rotation_batch([pose_rad]), make_batch([shape])
    )
    return Output({"hand": hand_output, "object": BranchOutput(make_batch(box_px), make_batch([keypoints_px]))}, {})


loss_function = LCPLoss(hand_model, LossWeights())
assert sum(loss_function(make_output(), targets).values()) == 0

# %% [markdown]
# As a worked example, shift every keypoint to the right by 10% of the box width. Half of the 42 coordinates then have
# an error of 0.1, so Eq. 7 gives 300 × 0.05 = 15. Adding 2 to one of the ten shape coefficients gives a shape term of
# 0.1 × 4 / 10 = 0.04.

# %%
shifted_px = keypoints_px + np.array([0.1 * (object_box_px[2] - object_box_px[0]), 0])
terms = loss_function(make_output(shape=label.shape + 2 * np.eye(10)[3], keypoints_px=shifted_px), targets)
assert np.allclose([terms["keypoints_2d"], terms["shape"]], [15, 0.04], atol=1e-4)

# %% [markdown]
# ## Which term dominates?
#
# The weights span five orders of magnitude. Which term do you expect to be the largest when the whole hand is rotated
# by a few degrees? Is it still the largest at 90°?


# %%
def rotate_wrist(angle_deg):
    """Return the ground-truth pose, rotated by `angle_deg` about the camera's z axis."""
    wrist_rotation = Rotation.from_euler("z", angle_deg, degrees=True) * Rotation.from_rotvec(label.pose_rad[0])
    return np.vstack([wrist_rotation.as_rotvec(), label.pose_rad[1:]])


def compute_joints_m(pose_rad):
    return hand_model.pose(pose_rad, label.shape).joints_m.double()


angles_deg, terms_by_angle = np.geomspace(1, 90, 14), []
for angle_deg in angles_deg:
    pose_rad = rotate_wrist(angle_deg)
    rotated_px = project_points(compute_joints_m(pose_rad).numpy() + label.joints_cam_m[0], sample.K)
    terms_by_angle.append(loss_function(make_output(pose_rad, joints_px=rotated_px), targets))

figure = Figure(figsize=(5.6, 3.3), layout="constrained")
axes = figure.subplots()
for name, style in {"joints_2d": "-", "vertices": "-", "joints": "--", "pose": "-"}.items():
    axes.loglog(angles_deg, [terms[name] for terms in terms_by_angle], style, label=name)
axes.set(xlabel="hand rotation about the camera's z axis (°)", ylabel="weighted loss term")
axes.legend()
figure

# %% [markdown]
# The 2D term is the largest at every angle. The others are squared, so their slope on these log-log axes is twice as
# steep, and they almost vanish near the ground truth. The curves for joints and vertices coincide. A weight of 10,000
# does not indicate importance: it only compensates for squaring a few hundredths of a meter. The recipes of the
# pretrained models use Euclidean distances (`squared=False`), so that the 3D terms keep their gradient at small errors.
#
# ## Hand metrics
#
# **MPJPE** is the mean distance between predicted and ground-truth joints, after aligning the wrists. **PA-MPJPE** is
# the same distance after a *Procrustes alignment*, which applies the best-fitting scale, rotation and translation.
#
# As a worked example, translate every joint except the wrist by (3, 4, 0) mm. Then 20 of the 21 joints have an error of
# 5 mm, so the MPJPE is 100 / 21 mm.

# %%
target_joints_m = compute_joints_m(label.pose_rad)
shifted_joints_m = torch.cat([target_joints_m[:1], target_joints_m[1:] + torch.tensor([0.003, 0.004, 0])])
assert np.isclose(metrics.mpjpe_mm(shifted_joints_m, target_joints_m), 100 / 21)

# %% [markdown]
# Here are four perturbed hands. Which of the two metrics do you expect to detect each error?

# %%
target_mesh, _ = grasps.build_target_meshes(sample)
wrist_m, rest_pose_rad = label.joints_cam_m[0], np.vstack([label.pose_rad[0], np.zeros((15, 3))])
perturbations = {  # pose, scale and translation
    "3 cm to the right": (label.pose_rad, 1, [0.03, 0, 0]),
    "rotated by 20°": (rotate_wrist(20), 1, 0),
    "15% too large": (label.pose_rad, 1.15, 0),
    "fingers in rest pose": (rest_pose_rad, 1, 0),
}
tiles = []
for pose_rad, scale, translation_m in perturbations.values():
    vertices_m, joints_m = (
        scale * x.double().numpy() + wrist_m + translation_m for x in hand_model.pose(pose_rad, label.shape)
    )
    mpjpe_mm = metrics.mpjpe_mm(torch.tensor(joints_m), target_joints_m)
    pa_mpjpe_mm = metrics.pa_mpjpe_mm(torch.tensor(joints_m), target_joints_m)
    meshes = [target_mesh._replace(rgb=(190, 190, 190)), target_mesh._replace(vertices_cam_m=vertices_m)]
    tiles.append(ImageTile(render_orbit_views(meshes, [0]), f"MPJPE {mpjpe_mm:.1f}, PA-MPJPE {pa_mpjpe_mm:.1f}"))
plot_image_grid([tiles], list(perturbations), scale=1.4)  # kept as figures/wrong-hands.jpg

# %% [markdown]
# The ground truth is gray, and the errors are in millimeters. Both metrics are invariant to translation. MPJPE detects
# a wrong rotation or scale, and PA-MPJPE detects only a wrong finger pose. A low PA-MPJPE is therefore easy to achieve.
# Compare every result with the *mean-pose baseline*, which ignores the image:

# %%
same_side_joints_m = [x.hands[side].joints_cam_m for x in grasps.samples if side in x.hands]
baseline = compute_mean_pose_errors([np.array(same_side_joints_m)])
print(f"Mean pose, on {grasps}: MPJPE {baseline['mpjpe_mm']:.1f} mm, PA-MPJPE {baseline['pa_mpjpe_mm']:.1f} mm")

# %% [markdown]
# ## Object metrics
#
# With model points $x$, a predicted pose $\hat T$ and the ground-truth pose $T$:
#
# $$\text{ADD} = \mathrm{mean}_x\, \|\hat T x - T x\| \qquad
# \text{ADD-S} = \mathrm{mean}_x\, \min_{x'} \|\hat T x - T x'\|$$
#
# A pose is correct if its error is under 10% of the object's diameter. *ADD(-S)* is the percentage of correct poses,
# using ADD-S for symmetric objects and ADD for the others. We now rotate a can and a mug about their vertical axes.

# %%
angles_deg = np.arange(0, 181, 10)
rotations = Rotation.from_euler("y", angles_deg[:, None], degrees=True).as_matrix()
poses = torch.tensor(np.array([make_transform(R, 0) for R in rotations]))
figure = Figure(figsize=(8.4, 2.9), layout="constrained")
for axes, name in zip(figure.subplots(1, 2, sharey=True), ("can", "mug"), strict=True):
    rigid_object = get_builtin_object(name).object
    for title, metric in (("ADD", metrics.add_mm), ("ADD-S", metrics.add_s_mm)):
        axes.plot(angles_deg, metric(torch.tensor(rigid_object.points_m).double(), poses, poses[0]), label=title)
    axes.axhline(100 * rigid_object.diameter_m, color="gray", linestyle=":", label="10% of the diameter")
    axes.set(title=name, xlabel="rotation (°)", ylabel="error (mm)")
figure.axes[0].legend(loc="upper left")
figure

# %% [markdown]
# ADD rejects rotations of the can that leave its geometry unchanged, and ADD-S correctly accepts them. But ADD-S also
# accepts the mug with its handle on the wrong side. It is a much more lenient metric, so results on different sets of
# objects are not comparable.
#
# ## Eq. 7 fails for symmetric objects
#
# The loss has the same problem with symmetry. An untextured can looks the same at every rotation about its axis, but
# each rotation has different keypoints. Which prediction minimizes the expected loss? For an L1 loss, it is the median
# over all those rotations.

# %%
can, K = get_builtin_object("can").object, make_intrinsics(615, 615, 0, 0)
T_cam_can = make_transform(Rotation.from_euler("x", 20, degrees=True).as_matrix(), np.array([0, 0, 0.5]))
equivalent_poses = T_cam_can @ can.symmetries[:36]  # one for every 10° of rotation
equivalent_px = project_points(transform_points(equivalent_poses, can.keypoints_m), K)


def compute_mean_loss(predicted_px, labels_px):
    """Average Eq. 7 over `labels_px`. Each label holds one or more keypoint sets, of which the loss uses the best."""
    output = make_output(keypoints_px=predicted_px, box_px=compute_bounding_box(equivalent_px[0]))
    label_targets = [targets._replace(keypoints_px=make_batch(label_px)) for label_px in labels_px]
    return np.mean([loss_function(output, x)["keypoints_2d"] for x in label_targets])


rows = ["| Prediction | Width (px) | Eq. 7 | Eq. 7, minimum over symmetries |", "|---|---|---|---|"]
for name, predicted_px in (("one correct pose", equivalent_px[0]), ("median", np.median(equivalent_px, 0))):
    paper_loss = compute_mean_loss(predicted_px, equivalent_px[:, None])
    symmetric_loss = compute_mean_loss(predicted_px, [equivalent_px])
    rows.append(f"| {name} | {np.ptp(predicted_px[:, 0]):.0f} | {paper_loss:.0f} | {symmetric_loss:.0f} |")
Markdown("\n".join(rows))

# %% [markdown]
# As published, Eq. 7 prefers a prediction of zero width: the keypoints collapse onto the can's axis, from which PnP
# cannot recover a pose. Taking the minimum over the symmetry-equivalent labels (`--symmetries`) gives a correct pose
# zero loss. A real can's printed texture breaks the symmetry, which is presumably why the paper does not need this.
#
# ## Takeaways
#
# - A loss weight is meaningless without its units.
# - MPJPE mostly measures the wrist rotation, PA-MPJPE measures the finger pose, and neither measures the translation.
# - Compare every result with the mean-pose baseline.
#
# **Exercise.** Suppose that $V$ and $J$ are measured in millimeters, with the paper's weights. What changes?
#
# <details><summary>Solution</summary>
#
# Both terms grow by a factor of $10^6$, because they are squared, and the other four become negligible. The object is
# supervised only by Eq. 7, so it contributes almost no gradient to the layers that it shares with the hand.
#
# </details>
#
# Next: [attention maps](09_attention_maps.ipynb).
