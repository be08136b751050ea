# %% [markdown]
# # How do 21 image points determine a 3D pose?
#
# LCP does not regress an object's rotation and translation. It predicts the image positions of 21 keypoints on the
# object's 3D bounding box, and a geometric solver computes the pose from them. You will project those keypoints,
# implement a solver, and measure how much pixel noise it tolerates.
#
# *Paper: Secs. 3.1 and 3.3. Under a minute on a laptop; nothing is downloaded.*
#
# ![Pose error as a function of pixel noise](../figures/pnp-noise.png)

# %%
from functools import partial

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats
from scipy.spatial.transform import Rotation

from lcp_core.geometry import make_intrinsics, make_transform, project_points, solve_pnp, transform_points, unproject
from lcp_lab import classroom
from lcp_lab.evaluation import FAILED_POSE, compute_object_error
from lcp_lab.viz import draw_overlay, plot_image_grid, render_orbit_views

STORE = None  # or the path of a store from `lcp-prep`
TRIAL_COUNT = 60

set_matplotlib_formats("png", "jpeg")
rng = np.random.default_rng(0)
grasps = classroom.load_grasps(1, STORE, size_px=384)
(sample,) = grasps.samples
rigid_object, T_cam_obj, K = grasps.objects[sample.object.name], sample.object.T_cam_obj, sample.K
keypoints_obj_m, diameter_mm = rigid_object.keypoints_m, 1000 * rigid_object.diameter_m
print(f"A {rigid_object.name} with a diameter of {diameter_mm:.0f} mm, from a {grasps.origin} sample.")

# %% [markdown]
# ## The 21 keypoints
#
# They are the box's 8 corners, its 12 edge midpoints and its center. The pose `T_cam_obj` transforms them from the
# object frame to the camera frame.

# %%
keypoints_px = project_points(transform_points(T_cam_obj, keypoints_obj_m), K)

figure = Figure(figsize=(5.6, 4), layout="constrained")
axes = figure.subplots()
axes.imshow(draw_overlay(sample.image, K, keypoints_px=keypoints_px))
for name, rows, marker in (("corners", slice(8), "o"), ("edges", slice(8, 20), "s"), ("center", slice(20, 21), "*")):
    axes.scatter(*keypoints_px[rows].T, 110 if marker == "*" else 40, marker=marker, edgecolors="white", label=name)
axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
axes.set(xlabel="u (px)", ylabel="v (px)")
figure

# %% [markdown]
# Most keypoints are not on the object's surface: they lie beside it or behind it, so a corner detector could not find
# them. A network has to recognize the whole object and infer their positions.
#
# ## The pinhole camera
#
# With x right, y down and z forward, a pinhole camera projects the point $(x, y, z)$ to the pixel
#
# $$u = f_x \frac{x}{z} + c_x \qquad v = f_y \frac{y}{z} + c_y$$
#
# The *intrinsic matrix* `K` holds the focal lengths $f_x, f_y$ and the principal point $(c_x, c_y)$. With a focal
# length of 500 px and the principal point (320, 240), a point 0.1 m to the right at a depth of 0.5 m projects 100 px to
# the right of the principal point. So does a point twice as far to the right at twice the depth.

# %%
K_example = make_intrinsics(500, 500, 320, 240)
assert np.allclose(project_points(np.array([[0.1, 0, 0.5], [0.2, 0, 1.0]]), K_example), [420, 240])

# %% [markdown]
# A pixel therefore corresponds to a whole ray. The known distances between the 3D keypoints determine the depth.
#
# ## A linear solver for Perspective-n-Point (PnP)
#
# Write the unknown pose as $P = [R \mid t]$, with rows $p_1, p_2, p_3$. A keypoint $X = (x, y, z, 1)$ that is observed
# along the ray $(a, b, 1)$ gives two equations that are linear in $P$:
#
# $$p_1 X - a\, p_3 X = 0 \qquad p_2 X - b\, p_3 X = 0$$
#
# That makes 42 equations for 12 unknowns. The last right singular vector solves them up to scale, and the scale follows
# from $\det R = 1$. This method is the *direct linear transform* (DLT).


# %%
def solve_pnp_dlt(points_obj_m, points_px, K):
    X = np.column_stack([points_obj_m, np.ones(len(points_obj_m))])
    a, b, _ = unproject(points_px, K).T[..., None]
    P = np.linalg.svd(np.block([[X, 0 * X, -a * X], [0 * X, X, -b * X]]))[2][-1].reshape(3, 4)
    P = P / np.cbrt(np.linalg.det(P[:, :3]))
    U, _, Vt = np.linalg.svd(P[:, :3])
    return make_transform(U @ Vt, P[:, 3])  # U @ Vt is the nearest rotation matrix


assert np.allclose(solve_pnp_dlt(keypoints_obj_m, keypoints_px, K), T_cam_obj, atol=1e-4)
solve_pnp_paper = partial(solve_pnp, inlier_px=8, refine=False)
assert np.allclose(solve_pnp_paper(keypoints_obj_m, keypoints_px, K), T_cam_obj, atol=1e-4)

# %% [markdown]
# With exact keypoints, both solvers recover the ground-truth pose. `solve_pnp` calls OpenCV's EPnP, which uses the
# object's rigidity as a constraint, inside RANSAC, which fits random subsets and keeps the pose with the most inliers.
# `solve_pnp_paper` has the settings of the methods that the paper compares with: an inlier threshold of 8 px, and no
# refinement. The recipes for the paper's tables use these settings. The pretrained `lcp-tiny` and LCP+ use iteratively
# reweighted least squares instead (`solve_pnp_irls`), and then fit the pose to the 2D box.
#
# ## Sensitivity to noise
#
# With a few pixels of noise on every keypoint, which part of the pose do you expect to suffer most: the rotation, the
# lateral position (x and y) or the depth? We place the object 0.8 m from a camera like DexYCB's, at random rotations.

# %%
K_dexycb = make_intrinsics(615, 615, 320, 240)
poses = [make_transform(R, np.array([0, 0, 0.8])) for R in Rotation.random(TRIAL_COUNT, rng=rng).as_matrix()]


def measure_pose_errors(solver, perturb_points):
    """Return a row for each of `poses`: rotation error (°), lateral and depth errors (mm), and ADD(-S) success."""
    rows = []
    for T_target in poses:
        points_px = perturb_points(project_points(transform_points(T_target, keypoints_obj_m), K_dexycb))
        T = solver(keypoints_obj_m, points_px, K_dexycb)
        T = FAILED_POSE if T is None else T
        x, y, z = 1000 * (T - T_target)[:3, 3]
        angle_deg = np.degrees(Rotation.from_matrix(T[:3, :3].T @ T_target[:3, :3]).magnitude())
        rows.append((angle_deg, np.hypot(x, y), abs(z), compute_object_error(rigid_object, T, T_target)[1]))
    return np.array(rows)


def add_noise(points_px, std_px):
    return points_px + rng.normal(0, std_px, points_px.shape)


stds_px = [0, 1, 2, 4, 6, 8]
paper_errors, default_errors, dlt_errors = (
    np.array([measure_pose_errors(solver, partial(add_noise, std_px=std_px)) for std_px in stds_px])
    for solver in (solve_pnp_paper, solve_pnp, solve_pnp_dlt)
)

figure = Figure(figsize=(11.5, 2.9), layout="constrained")
rotation_axes, translation_axes, accuracy_axes = figure.subplots(1, 3, sharex=True)
rotation_axes.plot(stds_px, np.median(paper_errors[..., 0], 1), "o-")
translation_axes.plot(stds_px, np.median(paper_errors[..., 2:0:-1], 1), "o-", label=["depth", "lateral"])
accuracy_axes.plot(stds_px, 100 * paper_errors[..., 3].mean(1), "o-", label="paper's settings")
accuracy_axes.plot(stds_px, 100 * default_errors[..., 3].mean(1), "o-", color="C2", label="default settings")
accuracy_axes.plot(stds_px, 100 * dlt_errors[..., 3].mean(1), "o--", color="gray", label="DLT")
titles = "median rotation error (°)", "median translation error (mm)", "ADD(-S) %"
for axes, title in zip(figure.axes, titles, strict=True):
    axes.set(title=title, xlabel="keypoint noise σ (px)", ylim=(0, None))
translation_axes.legend()
accuracy_axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
figure  # kept as figures/pnp-noise.png

# %% [markdown]
# The depth error is several times the lateral error. A lateral translation shifts every keypoint, but a change in depth
# appears only as a small change in scale. The ADD(-S) metric accepts a pose if the mean error of the object's points is
# under 10% of its diameter, so it mostly tests depth.
#
# The DLT degrades first, because its 12 unconstrained parameters also fit the noise, by shearing the object. With the
# paper's settings, RANSAC rejects valid keypoints once the noise approaches its threshold. The defaults of `solve_pnp`,
# a larger threshold and a final minimization of the reprojection error, tolerate more noise. A reported ADD(-S)
# therefore depends partly on the solver.
#
# This noise is simulated and independent across keypoints, so it averages out over 21 of them. A network's errors are
# correlated, and the last section shows the consequence.
#
# ## Outliers
#
# Now the noise is 2 px, but some keypoints are displaced by up to 100 px along each axis, as an occluded corner may be.


# %%
def add_outliers(points_px, outlier_count):
    points_px = add_noise(points_px, 2)
    points_px[rng.choice(21, outlier_count, replace=False)] += rng.uniform(-100, 100, (outlier_count, 2))
    return points_px


def solve_epnp(points_obj_m, points_px, K):
    _, rotation, translation = cv2.solvePnP(points_obj_m.astype(float), points_px, K, None, flags=cv2.SOLVEPNP_EPNP)
    return make_transform(cv2.Rodrigues(rotation)[0], translation.ravel())


print("outliers of 21   EPnP alone   with RANSAC   (ADD(-S) %, simulated)")
for outlier_count in (0, 2, 6, 10):
    epnp_percent, ransac_percent = (
        100 * measure_pose_errors(solver, partial(add_outliers, outlier_count=outlier_count))[:, 3].mean()
        for solver in (solve_epnp, solve_pnp_paper)
    )
    print(f"{outlier_count:>14}{epnp_percent:>13.0f}{ransac_percent:>14.0f}")

# %% [markdown]
# Without outlier rejection, two outliers are enough to make most poses incorrect. RANSAC excludes them.
#
# ## A systematic error that RANSAC cannot detect
#
# An uncertain network regresses toward the mean: it moves every keypoint slightly toward the center. We simulate this
# by shrinking the keypoints by 10%.

# %%
shrunk_px = keypoints_px.mean(0) + 0.9 * (keypoints_px - keypoints_px.mean(0))
T_biased = solve_pnp_paper(keypoints_obj_m, shrunk_px, K)
reprojected_px = project_points(transform_points(T_biased, keypoints_obj_m), K)
error_mm, _ = compute_object_error(rigid_object, T_biased, T_cam_obj)
print(f"Mean reprojection error: {np.linalg.norm(reprojected_px - shrunk_px, axis=1).mean():.1f} px")
print(f"Depth: {T_biased[2, 3]:.3f} m (ground truth {T_cam_obj[2, 3]:.3f} m)")
print(f"Pose error: {error_mm:.0f} mm (ADD(-S) threshold {0.1 * diameter_mm:.0f} mm)")

biased_mesh = grasps.build_object_mesh(rigid_object.name, T_biased)._replace(rgb=(220, 70, 70))
overlay = draw_overlay(sample.image, K, [biased_mesh])
side_view = render_orbit_views([*grasps.build_target_meshes(sample), biased_mesh], [90], 384)
plot_image_grid([[overlay, side_view]], ["biased pose", "side view, with ground truth"], scale=1.7)

# %% [markdown]
# From the camera, the red object looks almost correct. The side view shows that it has moved out of the grasp, with a
# depth error of 11%. All 21 keypoints are consistent with this pose, so RANSAC finds no outliers. An overlay is weak
# evidence of a correct pose.
#
# ## Takeaways
#
# - Box keypoints reduce a 3D problem to 2D localization, for which image features are well suited.
# - Depth is inferred from apparent size, and is the least certain part of the pose.
# - RANSAC removes outliers, but not an error that all keypoints share.
#
# **Exercise.** The object moves from 0.8 m to 1.6 m, with the same noise in pixels. How do the lateral error and the
# depth error change? Edit `poses` to check.
#
# <details><summary>Solution</summary>
#
# A pixel covers twice the distance, so the lateral error doubles. The object also spans half as many pixels, so the
# relative error of its apparent size doubles. At twice the depth, that makes the depth error four times as large.
#
# </details>
#
# Next: [preparing data](05_preparing_data.ipynb).
