# %% [markdown]
# # How does an image become a training batch?
#
# Most bugs in pose estimation are not in the network. They are labels that no longer match their image after it is
# cropped, rotated or mirrored. You will generate a dataset, check its labels, and follow one sample into a batch.
#
# *Paper: Secs. 4.1 and 4.2, which give few of these details. Under a minute on a laptop; nothing is downloaded.*
#
# ![Samples with their part masks and labels](../figures/samples.jpg)

# %%
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats
from scipy.spatial.transform import Rotation
from torch.utils.data import default_collate

from data_prep import Part, open_store
from data_prep.loading import PhotometricAugmenter
from data_prep.synthetic import generate_store
from lcp_core.geometry import Crop, make_intrinsics, project_points, transform_points
from lcp_lab import classroom
from lcp_lab.analysis import get_single_hand
from lcp_lab.training import RECIPES
from lcp_lab.viz import draw_overlay, plot_image_grid

STORE = None  # or the path of a store from `lcp-prep`

set_matplotlib_formats("png", "jpeg")
torch.manual_seed(0)
temporary_directory = tempfile.TemporaryDirectory()
store = open_store(STORE or generate_store(Path(temporary_directory.name, "store"), count=150, seed=30))
grasps = classroom.load_grasps(100, store.path, require_pose_parameters=True)  # samples with one hand and an object
file_names = sorted(path.name for path in store.path.glob("[!.]*"))
print(f"{len(store):,} {store.manifest.origin['kind']} samples, in", *file_names[:4])

# %% [markdown]
# ## Stores
#
# A *store* is this project's on-disk dataset format. The cell above is equivalent to
# `lcp-prep synthetic --count 150 --seed 30 --out store`. Whatever its source, a store has one label convention: the
# camera frame, meters, and 21 joints ordered from the wrist and thumb to the little finger. The code that reads it is
# therefore independent of the source dataset.
#
# The first check of any dataset is to visualize its labels.

# %%
PART_RGB = np.array([(40, 40, 40), (120, 180, 255), (120, 180, 255), (110, 200, 130), (255, 190, 70), (160, 160, 160)])


def draw_labels(sample):
    keypoints_cam_m = transform_points(sample.object.T_cam_obj, store.objects[sample.object.name].keypoints_m)
    keypoints_px = project_points(keypoints_cam_m, sample.K)
    joints_px = project_points(get_single_hand(sample)[1].joints_cam_m, sample.K)
    return draw_overlay(sample.image, sample.K, joints_px=[joints_px], keypoints_px=keypoints_px)


columns = [(sample.image, PART_RGB[sample.parts], draw_labels(sample)) for sample in grasps.samples[:6]]
titles = [f"{get_single_hand(sample)[0]}, {sample.object.name}" for sample in grasps.samples[:6]]
plot_image_grid(list(zip(*columns, strict=True)), titles)  # kept as figures/samples.jpg

# %% [markdown]
# The middle row is the part segmentation mask: the hand is blue, the forearm green and the object orange. The last row
# shows the 3D labels, projected with `K`. A skeleton that is offset from the hand would indicate wrong intrinsics, and
# one with crossed bones a wrong joint order. An overlay cannot reveal millimeters that were read as meters, because a
# scene that is 1,000 times larger has the same projection.
#
# The second check is to plot the dataset's statistics.

# %%
occlusions_by_source = {
    name: [grasp_set.compute_occlusion(sample) for sample in grasp_set.samples]
    for name, grasp_set in (("this store", grasps), ("classroom task", classroom.load_grasps(60)))
}

figure = Figure(figsize=(10, 2.7), layout="constrained")
object_axes, depth_axes, occlusion_axes = figure.subplots(1, 3)
object_counts = Counter(sample.object.name for sample in grasps.samples)
object_axes.barh(*zip(*object_counts.most_common()[::-1], strict=True))
object_axes.set(xlabel="samples")
depth_axes.hist([get_single_hand(sample)[1].joints_cam_m[0, 2] for sample in grasps.samples], 12)
depth_axes.set(xlabel="wrist depth (m)", ylabel="samples")
for name, occlusions in occlusions_by_source.items():
    sample_weights = np.full(len(occlusions), 1 / len(occlusions))
    occlusion_axes.hist(100 * np.array(occlusions), range(0, 101, 10), weights=sample_weights, alpha=0.6, label=name)
occlusion_axes.set(xlabel="hand occluded by the object (%)", ylabel="fraction of samples")
occlusion_axes.legend()
figure

# %% [markdown]
# Depths of around one meter confirm the units. The last panel shows why the notebooks have their own synthetic task.
# From a random viewpoint, an object rarely occludes much of the hand. In the *classroom task* it occludes 30% to 85%,
# which is where context should help.
#
# ## A crop is a virtual camera
#
# The network's input is a small square around the hand and the object. A plain, *affine* crop makes the label
# ambiguous. The camera views a hand that is 20° off its optical axis from a direction that also differs by 20°. The
# same crop can therefore belong to rotations that differ by 20°, and it does not encode its position in the image.
#
# A *perspective crop* avoids this by rotating a virtual camera toward the hand, by $R$. Under a pure rotation, pixels
# move by a homography that is independent of depth, and the labels rotate with the camera:
#
# $$H = K' R K^{-1} \qquad J' = R J \qquad \theta'_0 = R\,\theta_0$$
#
# We now rotate one hand about the camera center, so that the same side of it always faces the camera. In which kind of
# crop do you expect the image and the label to stay consistent?

# %%
sample = max(grasps.samples, key=lambda x: (get_single_hand(x)[0] == "left", (x.parts == Part.LEFT_HAND).sum()))
side, label = get_single_hand(sample)
on_axis_joints_m = label.joints_cam_m - label.joints_cam_m.mean(0) + [0, 0, 0.6]
K = make_intrinsics(615, 615, 320, 240)


def crop_rotated_hand(angle_deg, perspective):
    """Return the joints in a 128 px crop of the hand at `angle_deg` off axis, and its rotation in the crop frame."""
    rotation = Rotation.from_euler("y", angle_deg, degrees=True)
    joints_px = project_points(rotation.apply(on_axis_joints_m), K)
    crop = Crop.from_points(joints_px, K, 128, perspective=perspective)
    return crop.from_photo(joints_px), Rotation.from_matrix(crop.R_crop_cam) * rotation


for name, perspective in (("affine", False), ("perspective", True)):
    on_axis_px, on_axis_rotation = crop_rotated_hand(0, perspective)
    off_axis_px, off_axis_rotation = crop_rotated_hand(20, perspective)
    change_px = np.linalg.norm(off_axis_px - on_axis_px, axis=1).mean()
    change_deg = np.degrees((off_axis_rotation * on_axis_rotation.inv()).magnitude())
    print(f"{name:>11} crop: the joints move by {change_px:.1f} px, and the label rotates by {change_deg:.1f}°")

# %% [markdown]
# In the affine crop, a distortion of about two pixels is the only evidence of a 20° change in the label. In the
# perspective crop, neither changes. The recipes for the paper's tables use affine crops, like the methods that the
# paper compares with. The recipes of the pretrained models use perspective crops.
#
# ## Left hands are mirrored
#
# The network predicts only right hands. A left hand is mirrored by the same matrix $R$, which then has a determinant of
# -1. For any rotation of the crop, the transformed labels must still project onto the hand:

# %%
recipe = RECIPES["lcp-tiny"]
crop_config = replace(recipe.view, size_px=192)
box_points_px = crop_config.compute_box_points(sample, side, store.objects)
joints_px = project_points(label.joints_cam_m, sample.K)
images = [draw_overlay(sample.image, sample.K, joints_px=[joints_px])]
for roll_deg in (0, 90):
    crop, _ = crop_config.make_crop(box_points_px, sample.K, side, roll_rad=np.radians(roll_deg))
    K_crop = crop.H_crop_photo @ sample.K @ crop.R_crop_cam.T
    joints_crop_px = project_points(label.joints_cam_m @ crop.R_crop_cam.T, K_crop)  # transformed in 3D
    assert np.allclose(joints_crop_px, crop.from_photo(joints_px))  # transformed in 2D
    assert K_crop[0, 0] > 0 and np.allclose(K_crop[[0, 1, 2, 2], [1, 0, 0, 1]], 0, atol=1e-6)  # valid intrinsics
    images.append(draw_overlay(crop.warp(sample.image), K_crop, joints_px=[joints_crop_px]))

resized_joints_px = joints_px * crop_config.size_px / sample.image.shape[1::-1]
images.append(draw_overlay(crop.warp(sample.image), K_crop, joints_px=[resized_joints_px]))
plot_image_grid([images], [f"{side} hand", "crop", "rotated by 90°", "bug: labels only resized"], scale=1.3)

# %% [markdown]
# The skeleton stays aligned with the hand after mirroring and rotation. The last image shows a missing label transform.
# The bug is obvious in an overlay, but training would run without any error.
#
# ## Reproducible augmentation
#
# In this recipe, as in the paper's, a sample's augmentation parameters are seeded by `(seed, epoch, index)`, and the
# pattern of pixel noise by the training step. They do not depend on the number of loader workers, or on whether the run
# was interrupted. The LCP+ recipes instead augment whole batches from an in-memory buffer, seeded by
# `(seed, step, rank)`, where `rank` is the index of the training process.

# %%
dataset = recipe.build_crop_dataset([store])
assert dataset[3, 0].images.equal(dataset[3, 0].images) and not dataset[3, 0].images.equal(dataset[4, 0].images)

augmenter = PhotometricAugmenter(recipe.augment, recipe.view.size_px)
batch = augmenter.augment_batch(default_collate([dataset[epoch, 0] for epoch in range(6)]))
crops = np.ascontiguousarray(255 * batch.images.permute(0, 2, 3, 1).numpy(), np.uint8)
overlays = [
    draw_overlay(image, np.eye(3), joints_px=[target_px])
    for image, target_px in zip(crops, batch.targets.joints_px.numpy(), strict=True)
]
plot_image_grid([overlays], [f"epoch {epoch}" for epoch in range(6)])

# %% [markdown]
# This is one sample in six epochs, with its 2D joint targets. Rotation, zoom, color, blur and noise vary, and the
# skeleton stays aligned with the hand. The dark corners lie outside the source image.
#
# ## Takeaways
#
# - Convert every dataset to one convention on import. Then visualize its labels and plot its statistics.
# - A crop is a virtual camera. One matrix warps its pixels and another rotates its labels, and each can be checked
#   against the other.
#
# **Exercise.** Mirroring a left hand that holds a mug also mirrors the mug's box keypoints. Why does no pose of the mug
# produce the mirrored keypoints, and how can that be fixed?
#
# <details><summary>Solution</summary>
#
# The mirrored box has a left-handed coordinate frame, which no rotation can produce. Swapping each keypoint with its
# reflection in the box's central plane (`MIRRORED_KEYPOINTS` in `lcp_core/objects.py`) is a second reflection, and two
# reflections compose to a rotation.
#
# </details>
#
# Next: [queries and attention](06_queries_and_attention.ipynb).
