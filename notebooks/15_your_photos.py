# %% [markdown]
# # Predicting on your own photos
#
# Upload a photo, and correct the prediction by dragging boxes. Then learn which outputs are reliable: the overlay can
# be perfect while the depth is wrong by half. You will correct that with the camera intrinsics, and save a 3D scene.
#
# *Not in the paper, which is given its boxes and its intrinsics. A few minutes on a laptop. Your photo is sent only to
# this notebook's kernel.*

# %%
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import matplotlib.pyplot as plt
import numpy as np
from matplotlib_inline.backend_inline import set_matplotlib_formats
from PIL import ExifTags, Image

from lcp_core.geometry import make_intrinsics, project_points
from lcp_lab import Estimator, demo, your_photos
from lcp_lab.analysis import get_single_hand
from lcp_lab.inference.postprocess import compute_hand_length_m
from lcp_lab.viz import plot_image_grid, render_orbit_views

SEED = 15  # for the renders that substitute for your photos

set_matplotlib_formats("jpeg")
estimator, samples = Estimator.load(), demo.demo_samples(24, SEED)
sample, temporary_directory = samples[0], tempfile.TemporaryDirectory()
directory = Path(temporary_directory.name)
print("The default model predicts any hand, and these objects:", *estimator.objects)

# %% [markdown]
# ## Upload and correct
#
# A small detector proposes hand boxes. LCP+ verifies each one, classifies its side, and refines the box until it
# converges. An object's pose is predicted only if you name it, and only for the shape that is stored in the weights.
#
# Press **Upload a photo**: JPEG, HEIC, PNG and other formats work. If a box is wrong, drag it or its corners. Drag on
# the background to add a box for a missed hand, and click a hand's label if its side is wrong.

# %%
editor = your_photos.PhotoEditor(estimator, sample.image, object=sample.object.name)
editor

# %%
editor.still()  # a static copy, for viewers that run no scripts

# %% [markdown]
# The percentages are the predicted probabilities that a hand, or that object, is present. `editor.result` is always the
# displayed result. Without the widget, `estimator(image)` returns the same for a path, a PIL image or an array.

# %%
for hand in editor.result.hands:
    print(f"A {hand.side} hand (side score {hand.side_score:.0%}), with its wrist at {hand.translation_m.round(2)} m")
print("The intrinsics were guessed:", editor.result.K_guessed)

# %% [markdown]
# ## Depth and focal length
#
# With a focal length of $f$ pixels, a hand of length $L$ at depth $Z$ is $\ell = f L / Z$ pixels long. The image
# determines only $\ell$, so
#
# $$Z = \frac{f \, L}{\ell}$$
#
# is only as accurate as $f$ and $L$. A 0.18 m hand that spans 180 pixels is at 0.5 m if $f$ is 500 px, and at 1 m if
# $f$ is 1000 px. **Predict:** what does doubling $f$ do to the overlay?

# %%
(focal_px, _, cx), (_, _, cy), _ = sample.K
results = [estimator(sample.image, K=(factor * focal_px, factor * focal_px, cx, cy)) for factor in (1, 2)]
near_m, far_m = (result.hands[0].translation_m[2] for result in results)
assert 1.8 < far_m / near_m < 2.2
plot_image_grid([[result.overlay() for result in results]], [f"true f: {near_m:.2f} m", f"twice f: {far_m:.2f} m"])

# %% [markdown]
# Both are aligned with the image, so an overlay cannot reveal a wrong focal length. Check `K_guessed` instead.
#
# Most cameras store $f$ in an EXIF tag, as the equivalent focal length for 35 mm film, whose diagonal is 43.3 mm. Here
# we write that tag as a phone would, and predict from the file.

# %%
padding_px = len(sample.image) // 6  # to 4:3, since the tag refers to the diagonal of the whole sensor
sensor_image = np.pad(sample.image, ((0, 0), (padding_px, padding_px), (0, 0)), "edge")
diagonal_px, exif = np.hypot(*sensor_image.shape[:2]), Image.Exif()
equivalent_focal_mm = round(focal_px / diagonal_px * 43.3)
exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = equivalent_focal_mm
Image.fromarray(sensor_image).save(directory / "phone.jpg", quality=95, exif=exif)

exif_result = estimator(directory / "phone.jpg")
assert not exif_result.K_guessed
assert np.isclose(exif_result.K[0, 0], equivalent_focal_mm / 43.3 * diagonal_px, rtol=1e-3)
print(f"{equivalent_focal_mm} mm gives f = {exif_result.K[0, 0]:.0f} px; the true value is {focal_px:.0f} px")

# %% [markdown]
# Messaging apps strip the tag, and cropping invalidates it, so use the camera's original file.
#
# That leaves $L$, which the network can only estimate from the hand's appearance. Lay your hand flat, measure from the
# wrist crease to the tip of the middle finger, and pass that as `hand_length_m`. For renders, we know it exactly:


# %%
def compute_depth_error_percent(sample, **arguments):
    _, label = get_single_hand(sample)
    hand = estimator(sample.image, estimator.arguments_from(sample)["hand_box"], **arguments).hands[0]
    return 100 * abs(hand.joints_cam_m[:, 2].mean() / label.joints_cam_m[:, 2].mean() - 1)


errors_by_input = {"neither": [], "intrinsics": [], "intrinsics and\nhand length": []}
for test_sample in samples:
    K, hand_length_m = test_sample.K, compute_hand_length_m(get_single_hand(test_sample)[1].joints_cam_m)
    argument_sets = {}, {"K": K}, {"K": K, "hand_length_m": hand_length_m}
    for errors, arguments in zip(errors_by_input.values(), argument_sets, strict=True):
        errors.append(compute_depth_error_percent(test_sample, **arguments))

figure, axes = plt.subplots(figsize=(6.5, 2.4), layout="constrained")
for row_index, errors in enumerate(errors_by_input.values()):
    axes.plot(errors, np.full(len(errors), row_index), "o", alpha=0.4)
    axes.annotate(f"median {np.median(errors):.1f}%", (np.median(errors), row_index - 0.2))
axes.set(yticks=range(3), yticklabels=list(errors_by_input), ylim=(2.4, -0.6), ylabel="given")
axes.set(xlabel=f"relative error of the hand's depth, % ({len(samples)} synthetic grasps)")
plt.show()

# %% [markdown]
# The focal length matters most. The first row depends on how far these renders' focal lengths are from the default,
# which is the image's longer side. The hand length adds less here: these hands are close to the average size, and the
# pose error dominates, since a wrong tilt changes the foreshortening and so $\ell$. It matters for a child's hand, or a
# very large one.
#
# ## Lens distortion
#
# Webcams and action cameras have barrel distortion: straight lines curve, and objects near the border shrink. We put
# the render near the border of such a camera's image, and write a calibration file in OpenCV's format.

# %%
K_wide, distortion = make_intrinsics(480, 480, 479.5, 269.5), np.array([-0.28, 0.07, 0, 0, 0])
pinhole_image = cv2.copyMakeBorder(sample.image, 78, 78, 600, 100, cv2.BORDER_REFLECT)
pinhole_image[:, :600] = pinhole_image[:, 984:] = 150
pinhole_image[::45, :600] = pinhole_image[:, :600:45] = 60  # grid lines
grid_px = np.dstack(np.meshgrid(np.arange(960.0), np.arange(540.0))).reshape(-1, 1, 2)
source_px = cv2.undistortPoints(grid_px, K_wide, distortion, P=K_wide, criteria=(cv2.TERM_CRITERIA_COUNT, 30, 0))
distorted_image = cv2.remap(pinhole_image, source_px.reshape(540, 960, 2).astype(np.float32), None, cv2.INTER_LINEAR)

calibration_file = cv2.FileStorage(str(directory / "camera.yml"), cv2.FILE_STORAGE_WRITE)
calibration_file.write("image_width", 960)
calibration_file.write("image_height", 540)
calibration_file.write("camera_matrix", K_wide)
calibration_file.write("distortion_coefficients", distortion[None])
calibration_file.release()

calibrated_result = estimator(distorted_image, calibration=directory / "camera.yml")
for name, result in (
    ("pinhole", estimator(pinhole_image, K=K_wide)),
    ("distorted, K only", estimator(distorted_image, K=K_wide)),
    ("distorted, calibrated", calibrated_result),
):
    print(f"{name:>21}: wrist depth {result.hands[0].translation_m[2]:.3f} m")
Image.fromarray(calibrated_result.overlay()).resize((720, 405))

# %% [markdown]
# With K only, the hand appears smaller and its depth is overestimated. With the calibration file, the network receives
# an undistorted image, and the depth is close to the pinhole camera's again. The joints now have two sets of pixel
# coordinates: `joints_px` is still their projection by `K`, and `joints_photo_px` includes the distortion.

# %%
hand, zeros = calibrated_result.hands[0], np.zeros(3)
distorted_joints_px, _ = cv2.projectPoints(hand.joints_cam_m, zeros, zeros, K_wide, distortion)
assert np.allclose(hand.joints_px, project_points(hand.joints_cam_m, K_wide))
assert np.allclose(hand.joints_photo_px, distorted_joints_px[:, 0])

# %% [markdown]
# ## A failure case
#
# This render has the lowest joint confidence when its box is given. On the right is the prediction without a box.

# %%
hands = [estimator(x.image, estimator.arguments_from(x)["hand_box"]).hands[0] for x in samples]
confidences = [hand.joint_confidence.mean() for hand in hands]
worst_sample = samples[np.argmin(confidences)]
side, label = get_single_hand(worst_sample)
print(f"{label.visible.sum()} of 21 joints are visible. The mean confidence is {min(confidences):.2f}.")
plot_image_grid([[worst_sample.image, estimator(worst_sample.image).overlay()]], [f"a {side} hand", "without a box"])

# %% [markdown]
# Occluded joints are predicted from the prior, and `joint_confidence` identifies them. A box recovers a hand that the
# detector missed, but it adds no information about the occluded joints.
#
# ## Batch prediction and mesh files
#
# One command processes a whole directory. If it cannot read a file, it reports that, continues, and exits with
# status 1.

# %%
Image.new("RGB", (320, 240), "gray").save(directory / "wall.png")
(directory / "truncated.jpg").write_bytes((directory / "phone.jpg").read_bytes()[:5000])
command = ["predict", ".", "--object", sample.object.name, "--meshes", "glb", "--out", "out"]
process = subprocess.run([sys.executable, "-m", "lcp_lab", *command], cwd=directory, capture_output=True, text=True)
print("$ lcp", *command, f"\n{process.stderr}{process.stdout}exit status {process.returncode}")
assert (directory / "out/phone.scene.glb").exists()

# %% [markdown]
# `out/phone.scene.glb` opens upright in a glTF viewer or Blender. It is in meters, and includes the camera. To save the
# scene of the photo in the editor above, pass your own path to `save_scene`. The file contains these meshes:

# %%
result = editor.result if editor.result.meshes else exif_result
result.save_scene(directory / "scene.glb")
Image.fromarray(render_orbit_views(result.meshes))

# %% [markdown]
# ## Takeaways
#
# - Pixel coordinates need only the image. Metric depth needs the focal length, and then the hand's length.
# - `K_guessed`, `score` and `joint_confidence` indicate which outputs are unreliable.
#   [Prediction](../docs/predict.md#outputs) lists all the keys.
#
# **Exercise.** You crop a photo to the central half of its width and height, and your image editor keeps the EXIF tags.
# What happens to the predicted depth?
#
# <details><summary>Answer</summary>
#
# The true $f$ in pixels is unchanged, but the diagonal is halved, and so is the $f$ that is computed from the tag. The
# hand is predicted at half its depth. A crop to another aspect ratio is detected, and sets `K_guessed`. This one is
# indistinguishable from a downscaled copy, so pass `K`.
#
# </details>
#
# Next: [video](16_video.ipynb).
