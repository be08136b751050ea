# %% [markdown]
# # Tracking hands in video
#
# LCP predicts from a single image. In a video, a hand should also keep its identity, be re-detected after it is lost,
# and not jitter. Here you will track a clip with known ground truth, measure the jitter, and reduce it by smoothing.
#
# *Not in the paper. Under a minute on a laptop; nothing is downloaded.*

# %%
import tempfile
from pathlib import Path

import ipywidgets
import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib_inline.backend_inline import set_matplotlib_formats
from PIL import Image

from data_prep.synthetic import SyntheticClip
from lcp_core import metrics
from lcp_core.hand import JOINT_NAMES
from lcp_lab import Estimator
from lcp_lab.analysis import compute_motion_scores, stack_target_joints_m, stack_tracked_joints_m
from lcp_lab.inference import VideoReader, open_video_writer, predict_video
from lcp_lab.inference.tracker import FINGER_PRIOR, Tracker, compute_smoothing_weights

VIDEO = None  # or the path of your own video, for the first section
SEED = 300  # another seed gives other clips

set_matplotlib_formats("png")
estimator, temporary_directory = Estimator.load(), tempfile.TemporaryDirectory()
output_directory = Path(temporary_directory.name)  # use your own directory to keep the results

# %% [markdown]
# ## From a file to results
#
# We render two hands, with sensor noise and motion blur. One leaves the image and returns. `predict_video` is what
# `lcp predict clip.mp4` runs.

# %%
two_hand_clip = SyntheticClip(SEED, duration_s=2, sides=("left", "right"), away_s=(0.8, 1.1))
with open_video_writer(output_directory / "clip.mp4") as writer:
    for time_s, sample in two_hand_clip:
        writer.write(sample.image, time_s)

video_path, K = (VIDEO, None) if VIDEO else (output_directory / "clip.mp4", two_hand_clip.K)
predict_video(estimator, video_path, output_directory, "tracked", K=K)
overlay_path = output_directory / "tracked.overlay.mp4"
ipywidgets.Video.from_file(overlay_path, width=640)

# %%
arrays = np.load(output_directory / "tracked.npz")
shown_indices = np.linspace(0, len(arrays["time_s"]) - 1, 6).round()
images = [frame.image for index, frame in enumerate(VideoReader(overlay_path)) if index in shown_indices]
image_grid = Image.fromarray(np.vstack([np.hstack(images[:3]), np.hstack(images[3:])]))
image_grid.thumbnail((1320, 1320))
image_grid

# %% [markdown]
# Each label shows a hand's track ID and side. Where the small network loses a hand or misclassifies its side, the track
# has a gap, or restarts with a new ID. This clip is difficult: the wall is skin-colored, and the left hand crosses the
# right hand as it returns. One hand is then missed, and later both are labeled left. The NPZ file has one row per hand
# per frame, so a boolean mask selects a track:

# %%
for hand_id in np.unique(arrays["hand_id"]):
    mask = arrays["hand_id"] == hand_id
    frame_indices = arrays["hand_frame"][mask]
    segments = np.split(frame_indices, np.flatnonzero(np.diff(frame_indices) > 1) + 1)
    frame_ranges = ", ".join(f"{segment[0]}-{segment[-1]}" for segment in segments)
    side, joints_shape = arrays["hand_side"][mask][-1], arrays["hand_joints_cam_m"][mask].shape
    print(f"Hand {hand_id}, {side}: frames {frame_ranges}; joints {joints_shape}")

# %% [markdown]
# The default model detects the first hands, and the real-time model, `lcp-plus-tiny`, tracks them. For a tracked hand,
# the previous joints and their velocity give the crop, and the side is known. A frame therefore costs one forward pass.
# The detector runs on one pyramid level every few frames, to find new hands, and in every frame on the level of a lost
# hand.
#
# ## Measuring jitter
#
# MPJPE does not measure jitter: a pose with a constant offset of 10 mm scores the same as one that alternates between
# 10 mm to the left and 10 mm to the right. The **acceleration error** does. With $e_t$ a joint's error in frame $t$, it
# is the mean of
#
# $$\lVert e_{t-1} - 2 e_t + e_{t+1} \rVert$$
#
# which is 0 for the first pose and 40 mm per frame² for the second.
#
# We track one hand in three ways: without smoothing, online and offline. Calling a `Tracker` on each frame returns its
# result immediately, as a live camera needs. Its `track` method, which is used for files, has a lookahead of 0.25 s.

# %%
clip = SyntheticClip(SEED + 1, duration_s=2.5)
times_s, samples = zip(*clip, strict=True)
frames = [(sample.image, time_s) for sample, time_s in zip(samples, times_s, strict=True)]

online_tracker = Tracker(estimator, K=clip.K)
results = {
    "unsmoothed": list(Tracker(estimator, K=clip.K, smooth=False).track(frames)),
    "online": [online_tracker(image, time_s) for image, time_s in frames],
    "offline": list(Tracker(estimator, K=clip.K).track(frames)),
}
target_joints_m = stack_target_joints_m(samples, "right")
tracks_m = {name: stack_tracked_joints_m(frame_results, hand_id=0) for name, frame_results in results.items()}
constant_joints_m = np.broadcast_to(target_joints_m.mean(0), target_joints_m.shape)

print("On this synthetic clip     MPJPE, mm   acceleration error, mm/frame²")
for name, joints_m in (tracks_m | {"constant pose": constant_joints_m}).items():
    scores = compute_motion_scores(joints_m, target_joints_m)
    print(f"{name:24}{scores.mpjpe_mm:9.1f}{scores.acceleration_mm:14.1f}")

# %%
tip_index = JOINT_NAMES.index("index tip")
figure, (lateral_axes, depth_axes) = plt.subplots(1, 2, figsize=(10, 3.2), layout="constrained")
styles = {"ground truth": "k--", "unsmoothed": "0.7", "online": "C1", "offline": "C0"}
for name, joints_m in ({"ground truth": target_joints_m} | tracks_m).items():
    lateral_axes.plot(times_s, 1000 * (joints_m[:, tip_index, 0] - joints_m[:, 0, 0]), styles[name], label=name)
    depth_axes.plot(times_s, 1000 * joints_m[:, 0, 2], styles[name])
lateral_axes.set(xlabel="time, s", ylabel="mm", title="x of the index tip, relative to the wrist")
depth_axes.set(xlabel="time, s", ylabel="mm", title="Depth of the wrist")
lateral_axes.legend()
plt.show()

# %% [markdown]
# Read the two metrics together. A constant pose has no jitter either, and only its MPJPE shows that it is wrong.
#
# In the image plane, the unsmoothed track roughly follows the finger. Depth is noisier, since it is derived from the
# hand's apparent size. Smoothing removes high-frequency noise, but not a persistent error: where the network is wrong
# for half a second, all three tracks are wrong together.
#
# ## How the smoothing works
#
# Each smoothed value is a weighted mean of the neighboring raw values, $\hat x(0) = \sum_i w_i \, x(t_i)$. Assume that
# the true motion is smooth, with covariance $k(t - t')$, and that each frame adds noise of variance $\sigma^2$. The
# optimal weights are then those of Gaussian process regression:
#
# $$w = \left(k(t_i - t_j) + \sigma^2 I\right)^{-1} k(t_i)$$
#
# They use the actual timestamps, so a variable frame rate is handled. $\sigma^2$ is estimated from the same window of
# frames. **Predict:** which gets the wider weights, a finger at rest or one that taps three times per second?

# %%
window_s = np.arange(-18, 8) / 30
noise = np.random.default_rng(0).normal(0, 0.05, (len(window_s), 10))
motions = {"at rest": noise, "tapping": noise + np.sin(2 * np.pi * 3 * window_s)[:, None]}

figure, all_axes = plt.subplots(1, 2, figsize=(10, 3), sharey=True, layout="constrained")
for axes, title, lookahead_s in zip(all_axes, ("Offline", "Online"), (0.25, 0), strict=True):
    is_available = window_s <= lookahead_s
    for name, values in motions.items():
        weights = compute_smoothing_weights(window_s[is_available], values[is_available], FINGER_PRIOR)
        assert np.isclose(weights.sum(), 1)
        axes.plot(window_s[is_available], weights, ".-", label=name)
    axes.set(title=title, xlabel="time from the current frame, s")
all_axes[0].set_ylabel("weight")
all_axes[0].legend()
plt.show()

# %% [markdown]
# At rest, the weight is spread over many frames. In fast motion it concentrates on the current frame, so the tap is not
# attenuated. Online, no later frames balance the earlier ones, so the track is noisier and lags slightly.
#
# The tracker averages rotation matrices, and projects the mean to the nearest rotation. Averaging the joints would
# shorten a moving finger. Here bone lengths are preserved, and pose, shape and translation still reproduce the joints:

# %%
(hand,) = results["offline"][30].hands
mesh = estimator.predictor.hand_models[hand.side].pose(hand.pose_rad, hand.shape)
assert np.allclose(mesh.joints_m.numpy() + hand.translation_m, hand.joints_cam_m, atol=1e-6)

# %% [markdown]
# ## A failure case
#
# These are the worst frame of the offline track, and two frames near it:

# %%
errors_mm = metrics.mpjpe_mm(torch.tensor(tracks_m["offline"]), torch.tensor(target_joints_m)).numpy()
worst_index = int(np.nanargmax(errors_mm))
nearby_indices = sorted(sorted(range(worst_index % 4, len(frames), 4), key=lambda index: abs(index - worst_index))[:3])
print("MPJPE:", ", ".join(f"{errors_mm[index]:.0f} mm in frame {index}" for index in nearby_indices))
Image.fromarray(np.hstack([results["offline"][index].overlay() for index in nearby_indices])).reduce(2)

# %% [markdown]
# Neighboring frames are nearly identical, so the network's errors on them are correlated, and averaging cannot remove
# them. Most of such an error is in depth, which an overlay does not show.
#
# ## A live camera
#
# ```python
# import time, cv2
#
# camera, tracker = cv2.VideoCapture(0), Tracker(estimator)
# while (frame := camera.read()[1]) is not None:
#     result = tracker(frame[..., ::-1], time.monotonic())  # OpenCV's frames are BGR
#     print([(hand.id, hand.side, hand.translation_m.round(2)) for hand in result.hands])
# ```
#
# ## Takeaways
#
# - Tracking replaces detection: the previous frame gives the crop and the side.
# - Acceleration error measures jitter, and is meaningful only together with MPJPE.
# - Smoothing removes errors that vary from frame to frame. It works better with a lookahead.
#
# **Exercise.** Render the clip with `frame_rate=10`. Does smoothing gain more, or less?
#
# <details><summary>Answer</summary>
#
# Less. The fingers move three times as far between frames, so a neighboring frame is less informative, and the weights
# concentrate on the current frame.
#
# </details>
#
# [docs/video.md](../docs/video.md) specifies the output formats.
#
# Next: [your own object](17_your_object.ipynb).
