# %% [markdown]
# # Quickstart: hand and object pose from one image
#
# From one RGB image, LCP estimates a 3D hand mesh and the pose of a known object. You will run it, compare the
# prediction with the ground truth, view it in 3D, and plot the attention maps of the paper's Figure 1.
#
# *Paper: Secs. 1 and 3.1-3.3. Under a minute on a laptop; nothing is downloaded.*

# %%
from pathlib import Path

import numpy as np
import torch
from matplotlib_inline.backend_inline import set_matplotlib_formats
from PIL import Image

from lcp_core import metrics
from lcp_core.geometry import project_points
from lcp_lab import Estimator, demo
from lcp_lab.viz import plot_scene, render_orbit_views

SEED = 0  # another seed gives other grasps
WEIGHTS = "lcp-tiny"  # a pretrained model with the paper's architecture, or a file written by `lcp train`

set_matplotlib_formats("jpeg")
estimator = Estimator.load(WEIGHTS)
samples = demo.demo_samples(24, SEED)
print(f"{Path(WEIGHTS).stem} on {len(samples)} new synthetic samples. Known objects:", *estimator.objects)

# %% [markdown]
# ## Predict
#
# The paper's network takes the image, a bounding box for the hand, a bounding box for the object and the object's name.
# As in the paper, the boxes come from the ground truth. In a notebook, a result is displayed as an overlay.

# %%
sample = samples[0]
arguments = estimator.arguments_from(sample)  # hand_box, side, object, object_box, K
result = estimator(sample.image, **arguments)
result

# %% [markdown]
# The blue mesh is the hand, with one color for each finger's bones. The orange mesh is the object, inside the 3D
# bounding box whose keypoints the network predicted. Both meshes are rendered from their 3D poses.
#
# All 3D outputs are in meters, in the camera frame (x right, y down, z forward), so we can compare them with the ground
# truth. The *mean per-joint position error* (MPJPE) is the mean distance between predicted and ground-truth joints,
# after aligning the wrists.


# %%
def compute_mpjpe_mm(result, sample):
    (hand,) = result.hands
    target_joints_m = sample.hands[hand.side].joints_cam_m
    return metrics.mpjpe_mm(torch.tensor(hand.joints_cam_m), torch.tensor(target_joints_m)).item()


(hand,) = result.hands
assert np.allclose(project_points(hand.joints_cam_m, result.K), hand.joints_px)
target_wrist_m = sample.hands[hand.side].joints_cam_m[0]
print(f"Depth of the {hand.side} wrist: {hand.translation_m[2]:.2f} m (ground truth {target_wrist_m[2]:.2f} m)")
print(f"MPJPE on this synthetic sample: {compute_mpjpe_mm(result, sample):.0f} mm")

# %% [markdown]
# ## View the result in 3D
#
# An overlay does not show depth errors. Drag the 3D scene to rotate it. The static image below it shows the scene from
# the camera, and then rotated by 90°, 180° and 270°.

# %%
plot_scene(result.meshes)

# %%
Image.fromarray(render_orbit_views(result.meshes))

# %% [markdown]
# Do the fingers touch the object? No constraint enforces contact. The two depths are estimated independently: the
# object's from its known size and its box, and the hand's from a size that the network predicts. If that size is 5% too
# large, the depth is 5% too large as well, which is 4 cm at a distance of 0.8 m.
#
# ## What does the context layer attend to?
#
# The paper's main idea is one decoder layer, $f_c$, that attends to the whole feature map $F$ before the later layers
# attend only to their boxes. The hand and the object share this *context layer*:
#
# $$D_c^h = f_c(Q^h, D_0^h, F, E_{pos}) \qquad D_c^o = f_c(Q^o, D_0^o, F \odot M^o, E_{pos}) \tag{1, 2}$$
#
# $Q^h$ are the 38 hand queries and $Q^o$ the 21 object queries. The mask $M^o$ restricts the object queries to the
# object's box. We can verify both the sharing and the mask:

# %%
branches = estimator.weights.model.branches
assert branches["hand"].context_layers[0] is branches["object"].context_layers[0]

results = [estimator(sample.image, **estimator.arguments_from(sample), attention=True) for sample in samples]
hand_attention, object_attention = (results[0].attention[branch][0] for branch in ("hand", "object"))
assert object_attention.weights[..., ~object_attention.allowed].sum() == 0
print("heads, queries, rows, columns:", hand_attention.weights.shape, object_attention.weights.shape)

# %%
demo.plot_context_attention(results[:3])

# %% [markdown]
# These are the four columns of Figure 1 for the first three samples, averaged over heads and queries. Color shows the
# attention weight as a multiple of uniform attention. The queries cannot attend to the gray areas, which are outside
# the crop or, for the object queries, outside the object's box.
#
# The paper reports that the hand queries attend to the hand, the object and the forearm. Check how well that holds for
# this small model. Note that attention shows which features a layer reads, not what the prediction depends on.
#
# ## A failure case
#
# The sample with the largest error of the 24:

# %%
errors_mm = [compute_mpjpe_mm(result, sample) for result, sample in zip(results, samples, strict=True)]
worst_index = int(np.argmax(errors_mm))
(label,) = samples[worst_index].hands.values()
print(f"MPJPE on synthetic samples: median {np.median(errors_mm):.0f} mm, maximum {errors_mm[worst_index]:.0f} mm")
print(f"Visible joints in the worst sample: {label.visible.sum()} of 21")
demo.plot_context_attention([results[worst_index]])

# %% [markdown]
# A wrong global rotation gives a large error even when the hand is visible, and it is more likely when the object or
# the forearm occludes most of the hand. The [model card](../docs/model-card.md) gives the errors on a whole test set,
# next to those of a mean-pose baseline that ignores the image.
#
# ## Your own image
#
# The default weights are [LCP+](14_beyond_the_paper.ipynb), which needs neither boxes nor handedness. Without the
# camera intrinsics `K`, it assumes a typical focal length, so depth is only approximate. It estimates an object's pose
# only if you name the object. [A later notebook](15_your_photos.ipynb) has an upload button.

# %%
IMAGE = sample.image  # or a path, such as "photo.jpg"
Estimator.load()(IMAGE)

# %% [markdown]
# ## Takeaways
#
# - The network predicts joint rotations and 2D points. Metric positions are computed afterward, from geometry and `K`.
# - The hand and the object share one context layer. The mask is the only difference in what they can attend to.
#
# **Exercise.** Double the focal length in `arguments["K"]` and predict again. What happens to the overlay, and to
# the wrist's depth?
#
# <details><summary>Solution</summary>
#
# The overlay hardly changes and the depth about doubles: with twice the focal length, a hand of the same size covers
# the same pixels from twice the distance.
#
# </details>
#
# Next: [training](01_training.ipynb).
