# %% [markdown]
# # Training on photos without 3D labels
#
# Renders have complete labels but do not look real. Photos look real but have 2D joints at best. `lcp-plus-dino` trains
# on both. Here you will see what its frozen DINOv2 encoder provides, which loss terms each kind of label supervises,
# and how to train on a stream of renders without writing a store.
#
# *Not in the paper. About a minute on a laptop; nothing is downloaded. Renders substitute for photos on this page, and
# [the model card](../docs/model-card.md) has the scores on real ones.*

# %%
import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
from IPython.display import Markdown
from matplotlib_inline.backend_inline import set_matplotlib_formats
from scipy.spatial.transform import Rotation

from data_prep import HandLabel, Sample, write_samples
from data_prep.synthetic import RenderStream
from lcp_core.extensions import DinoEncoder
from lcp_core.geometry import compute_bounding_box, project_points
from lcp_lab import Estimator, demo, train
from lcp_lab.viz import OBJECT_RGB, Mesh, plot_image_grid, render_orbit_views

SEED = 19

set_matplotlib_formats("jpeg")
estimator, samples = Estimator.load(device="cpu"), demo.demo_samples(12, SEED)
temporary_directory = tempfile.TemporaryDirectory()
directory = Path(temporary_directory.name)

# %% [markdown]
# ## Self-supervised features
#
# DINOv2 is a vision transformer that was pretrained on 142 million photos by self-supervision. It gives one feature
# vector for each 16 × 16 patch. Below, the first three principal components of those vectors are drawn as red, green
# and blue. Nothing in this cell was trained on hand labels.

# %%
images = np.stack([sample.image for sample in samples[:6]])
model = estimator.weights.model
with torch.no_grad():
    features = DinoEncoder()((torch.tensor(images).permute(0, 3, 1, 2) / 255 - model.mean) / model.std)
patches = features.chunk(3, dim=1)[-1].permute(0, 2, 3, 1)  # the last of three concatenated block outputs
patches = patches - patches.mean((0, 1, 2))
components = patches @ torch.linalg.svd(patches.flatten(0, 2), full_matrices=False).Vh[:3].T
colors = (128 + 64 * components / components.std((0, 1, 2))).clip(0, 255).byte().numpy()
plot_image_grid([list(images), list(colors.repeat(16, 1).repeat(16, 2))])

# %% [markdown]
# Hands have the same color across skin tones, poses and backgrounds. A small head can therefore learn to detect them
# from a few thousand examples, and what it learns on renders transfers to photos. The pose network needs finer
# distinctions, so it also adapts the encoder's last blocks, by a low-rank update of each matrix (LoRA):
#
# $$W' = W + s\,BA, \qquad A \in \mathbb{R}^{32 \times d_{in}}, \quad B \in \mathbb{R}^{d_{out} \times 32}$$
#
# $W$ stays frozen, so the detector and the pose network share one copy of it.
#
# ## Whole scenes
#
# A detector that is trained only on close-ups never learns that an arm ends in a hand, or that a foot is not a hand.
# The `scenes` stream renders whole images. The second row is the default model's prediction without a box. It can miss
# a small or partly occluded hand, and it still has false positives, such as the foot in the last scene.

# %%
stream = RenderStream("scenes", SEED, size_px=384)
scenes = [sample for index in range(0, 80, 4) if (sample := stream[index]).source.startswith("scenes")][:6]
plot_image_grid([[scene.image for scene in scenes], [estimator(scene.image, K=scene.K).overlay() for scene in scenes]])

# %% [markdown]
# ## Partial labels
#
# A `HandLabel` holds whichever labels you have. We reduce our renders' labels to four kinds, and write a store of each.


# %%
def reduce_labels(sample, kind):
    """Return `sample` with only the labels of `kind`."""
    ((side, hand),) = sample.hands.items()
    joints_px = project_points(hand.joints_cam_m, sample.K)
    match kind:
        case "pose and shape":
            return Sample(sample.image, sample.source, sample.K, {side: hand}, None)
        case "3D joints":
            return Sample(sample.image, sample.source, sample.K, {side: HandLabel(hand.joints_cam_m)}, None)
        case "2D joints":  # NaN would mark an unlabeled joint
            return Sample.from_image(sample.image, sample.source, {side: HandLabel(joints_px=joints_px)})
        case "box":  # the side is unknown too
            return Sample.from_image(sample.image, sample.source, {}, hand_boxes_px=[compute_bounding_box(joints_px)])


kinds = "pose and shape", "3D joints", "2D joints", "box"
stores = {kind: write_samples(directory / kind, (reduce_labels(sample, kind) for sample in samples)) for kind in kinds}

# %% [markdown]
# **Predict:** which loss terms does each kind of label supervise? We train for one step on each store, and mark the
# terms that are nonzero in the log.

# %%
settings = {"init": "lcp-plus-tiny", "batch_size": 8, "echo_factor": 2, "device": "cpu"}
terms = "pose", "vertices", "joints", "joints_2d", "joint_heatmap", "handedness"
table_lines = ["| Label | " + " | ".join(f"`{term}`" for term in terms) + " |", "|---" * (len(terms) + 1) + "|"]
for kind, store in stores.items():
    logs = []
    with redirect_stdout(io.StringIO()):
        train("lcp-plus-tiny", store, directory / f"run on {kind}", step_count=1, on_log=logs.append, **settings)
    record = logs[-1][-1]
    table_lines.append(f"| {kind} | " + " | ".join("✓" if record[term] else "" for term in terms) + " |")
Markdown("\n".join(table_lines))

# %% [markdown]
# A term whose label is missing is masked. 2D joints still supervise the 3D pose: `joints_2d` then includes a
# weak-perspective reprojection error. The predicted 3D joints are projected orthographically, and then scaled and
# translated to the labels' centroid and radius. That leaves a finger's direction in depth ambiguous, so photos must be
# mixed with renders. A box without a side supervises `handedness` only as "hand, not background", but fully supervises
# the detector.
#
# Put the other hands in a photo into `ignore_boxes_px`. They are then neither positives nor negatives.
#
# ## Streaming, with a time budget
#
# With `stream`, each step renders its own samples. Sample $i$ depends only on the seed and $i$, so an interrupted run
# resumes with the same data. `store_fraction` mixes in your stores, and `duration_minutes` replaces the step count.

# %%
logs = []
stream_settings = {"stream": "mixed", "store_fraction": 0.25, "duration_minutes": 0.1}
train("lcp-plus-tiny", stores["2D joints"], directory / "streamed", on_log=logs.append, **stream_settings, **settings)
print("{step} steps in {elapsed_s:.0f} s".format(**logs[-1][-1]))

# %% [markdown]
# ## Real objects
#
# For `lcp-plus-dino`, the stream also rendered the 21 YCB scans. Its weights file contains no scan. It stores a simple
# solid for each object, fitted to the scan's extent in every direction, which is sufficient to solve depth from a box.

# %%
object_names = "006_mustard_bottle", "011_banana", "024_bowl", "035_power_drill", "037_scissors"
solids = [estimator.weights.objects[name] for name in object_names]
R, translation_m = Rotation.from_euler("x", 115, degrees=True).as_matrix(), np.array([0, 0, 1])
meshes = [Mesh(solid.name, solid.vertices_m @ R.T + translation_m, solid.faces, OBJECT_RGB) for solid in solids]
plot_image_grid([[render_orbit_views([mesh], [0]) for mesh in meshes]], object_names)

# %% [markdown]
# `--object-mesh FILE` replaces the solid with your copy of the scan, in overlays and mesh files.
#
# ## Takeaways
#
# - Frozen self-supervised features narrow the domain gap between renders and photos.
# - Each label supervises the loss terms that it determines, and the others are masked.
# - A stream is a dataset that is never written to disk: its only state is the sample index.
#
# **Exercise.** You interrupt a run with `duration_minutes=60`, and resume it. Does it end with the same weights as an
# uninterrupted run?
#
# <details><summary>Answer</summary>
#
# Not in general. It gets the same samples in the same order, but its length and its learning rate schedule depend on
# wall-clock time, and so on the machine's speed. Set `step_count` or `image_count` for a run that is reproducible bit
# for bit on a CPU.
#
# </details>
