# %% [markdown]
# # Two hands: which one is which?
#
# For its last table, the paper replaces the object with a second hand, and then removes the input boxes. You will see
# how a network predicts its own boxes, where each hand's queries attend, and how it fails on two similar instances.
#
# *Paper: Sec. 4.4 and Table 10. Under a minute on a laptop; nothing is downloaded. All scores here are for a small
# model on renders, and are not comparable with the paper's.*

# %%
import copy
import tempfile
from dataclasses import replace

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib_inline.backend_inline import set_matplotlib_formats

from data_prep import Part
from data_prep.synthetic import generate_store
from lcp_core import metrics
from lcp_core.geometry import get_box_corners, project_points
from lcp_core.hand import SIDES
from lcp_core.model import BoxAroundJoints
from lcp_lab import Estimator, evaluate, explore
from lcp_lab.analysis import compute_mean_interval
from lcp_lab.viz import RGB_BY_SIDE, ImageTile, compute_part_coverage, compute_part_fractions, plot_image_grid

WEIGHTS = "lcp-box-free-tiny"  # or the weights file of your own box-free run on the two-hands task
SEED, SAMPLE_COUNT = 13, 100

set_matplotlib_formats("png", "jpeg")
torch.set_grad_enabled(False)
temporary_directory = tempfile.TemporaryDirectory()
store = generate_store(temporary_directory.name, SAMPLE_COUNT, SEED, size_px=256, workers=1, task="two-hands")
estimator = Estimator.load(WEIGHTS, "cpu")
model, crop_config = estimator.weights.model, estimator.weights.view
print(f"A box-free LCP on {crop_config.size_px} px crops of {len(store)} held-out synthetic samples.")

# %% [markdown]
# ## Predictions
#
# These are the first five samples, not a selection. The model gets one crop around both hands, and no box for either.


# %%
def predict_sample(sample, **options):
    return estimator(sample.image, **estimator.arguments_from(sample), **options)


def compute_errors_mm(sample, result):
    """Return the MPJPE of each hand of `result`: right, then left."""
    joints_m = [(hand.joints_cam_m, sample.hands[hand.side].joints_cam_m) for hand in result.hands]
    return [metrics.mpjpe_mm(torch.tensor(pred), torch.tensor(target).double()).item() for pred, target in joints_m]


def plot_predictions(indices):
    samples, overlays = [store[index] for index in indices], []
    for sample in samples:
        result = predict_sample(sample)
        right_mm, left_mm = compute_errors_mm(sample, result)
        overlays.append(ImageTile(result.overlay(), f"right {right_mm:.0f} mm, left {left_mm:.0f} mm"))
    return plot_image_grid([[sample.image for sample in samples], overlays], scale=1.1)


plot_predictions(range(5))

# %% [markdown]
# The predicted right hand is blue and the left hand is pink, with their MPJPEs below. The third and fifth samples are
# roughly correct, although the fingers are imprecise. In the first, both predictions are on the front hand. The second
# looks well aligned, but its error is about 11 cm. The next section shows why.
#
# ## A box from the joints
#
# The paper assigns the hand branch of Figure 2 to the left hand and the object branch to the right hand. It removes the
# mask of Eq. 2, so that both attend to the whole crop. That is the preset `lcp-two-hands`, which still needs a box for
# each hand. LCP◇, `lcp-box-free`, adds a second context layer and takes the bounding box of its 2D joints $\hat J$:
#
# $$\text{center} = \tfrac12 \big(\max_j \hat J_j + \min_j \hat J_j\big) \qquad
# \text{size} = 1.1 \big(\max_j \hat J_j - \min_j \hat J_j\big)$$
#
# The factor 1.1 is our choice, to cover the thickness of the fingers, and so is a minimum size of an eighth of the
# crop. For example, joints at (10, 30), (30, 30) and (20, 32) in a 64 px crop give a 22 × 8 box centered at (20, 31).

# %%
box_px = BoxAroundJoints()(torch.tensor([[[10.0, 30], [30, 30], [20, 32]]]), torch.tensor([[0.0, 0, 64, 64]]))
assert torch.allclose(box_px, torch.tensor([20.0 - 11, 31 - 4, 20 + 11, 31 + 4]))

# %% [markdown]
# The network's only input is the crop. Here are the joints from its second context layer, and their boxes. The
# ground-truth boxes are dashed.

# %%
crop_images, target_boxes_px = [], []
for sample in store:
    crop, boxes_px = crop_config.make_crop(crop_config.compute_two_hand_box_points(sample), sample.K, "right")
    crop_images.append(crop.warp(sample.image))
    target_boxes_px.append(boxes_px)
images = torch.tensor(np.stack(crop_images)).permute(0, 3, 1, 2) / 255
output, last_context_layer = model(images), model.config.context_layers - 1

figure = plot_image_grid([crop_images[:5]], scale=1.1)
for index, axes in enumerate(figure.axes):
    for side in SIDES:
        color, joints_px = np.divide(RGB_BY_SIDE[side], 255), output[side].points_px[last_context_layer, index]
        axes.scatter(*joints_px.T, 9, [color], edgecolors="black", linewidths=0.4)
        for box, style in ((output[side].box_px[index].numpy(), "-"), (target_boxes_px[index][side], "--")):
            axes.add_patch(Polygon(get_box_corners(box), fill=False, edgecolor=color, linestyle=style))
predicted_size_px = np.mean([(output[side].box_px[:, 2:] - output[side].box_px[:, :2]).mean() for side in SIDES])
target_size_px = np.mean([box[2:] - box[:2] for boxes_px in target_boxes_px for box in boxes_px.values()])
print(f"Mean box size: {predicted_size_px:.0f} px predicted, {target_size_px:.0f} px ground truth.")
figure

# %% [markdown]
# In the second sample, each solid box matches the dashed box of the *other* color: the hands are swapped. The boxes are
# also 20% too small on average. An uncertain network regresses each joint to the mean of its possible positions, so the
# joints cluster and their box shrinks, as in the first sample.
#
# ## Weight sharing by mirroring
#
# A left palm has the same silhouette as the back of a right hand; only nails, creases and self-occlusion distinguish
# them. The paper trains a separate branch for each side. Our small model trains for only half an hour, so it shares
# them: its left branch *is* the right branch, run on the mirrored image, and the two streams exchange features.
# Mirroring an image must therefore swap the predictions.

# %%
if model.config.mirror_left:
    assert model.branches["left"].region_layers[0] is model.branches["right"].region_layers[0]
    mirrored_output = model(images[:5].flip(-1))
    assert torch.allclose(mirrored_output["left"].rotations, output["right"].rotations[:, :5], atol=1e-3)

# %% [markdown]
# ## Where each hand's queries attend
#
# Hover over a joint of either hand. The explorer needs a running kernel; below it is a static copy of its initial view.

# %%
explorer = explore.explore(store[1], estimator, query="right index tip")
explorer

# %%
explorer.still()

# %% [markdown]
# This is the second sample again. Both context layers can attend to the whole crop. The right index tip (top row)
# attends mostly to the lower hand, and the left hand's queries (bottom row) mostly to the upper hand, with some weight
# on the other. The region layers are then restricted to the predicted boxes, in white. The branches separate the hands
# cleanly, but their assignment is swapped, and nothing in the attention maps reveals that.
#
# No mask excludes the other hand. **Predict:** over all samples, does each branch attend to its own hand? As in
# [attention maps](09_attention_maps.ipynb), we compare the fraction of attention with the fraction of area, which is
# what uniform attention would give.

# %%
results, fractions = [predict_sample(sample, attention=True) for sample in store], []
for sample, result in zip(store, results, strict=True):
    for side, other_side in (SIDES, SIDES[::-1]):
        masks = [sample.parts * (sample.parts == Part.from_side(mask_side)) for mask_side in (side, other_side)]
        for layer in result.attention[side]:
            for mask in masks:
                coverage = compute_part_coverage(mask, layer.H_photo_map, layer.allowed.shape)
                attention_and_uniform = layer.weights.mean((0, 1)), layer.allowed
                fractions += [compute_part_fractions(weights, coverage)[0] for weights in attention_and_uniform]
# The axes are: sample, layer, own or other hand, attention or uniform.
percents = 100 * np.reshape(fractions, (len(store), 2, -1, 2, 2)).mean(1)

figure = Figure(figsize=(7.5, 2.9), layout="constrained")
axes, layer_indices = figure.subplots(), np.arange(percents.shape[1])
for hand_index, label in enumerate(("own hand", "other hand")):
    attention_percents, uniform_percents = percents[:, :, hand_index].T
    means, margins = np.array([compute_mean_interval(values) for values in attention_percents]).T
    axes.bar(x := layer_indices + 0.4 * hand_index - 0.2, means, 0.4, yerr=margins, label=label)
    axes.hlines(uniform_percents.mean(1), x - 0.2, x + 0.2, "black", "dotted", label=None if hand_index else "uniform")
layer_names = [layer.name for layer in explorer.predictions[""].branches["right"].layers]
axes.set(xticks=layer_indices, xticklabels=layer_names, ylabel="% of a branch's attention")
axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
figure

# %% [markdown]
# Mostly it does. Each hand covers 15% of the crop, and a context layer puts nearly two thirds of its attention on its
# own hand and a fifth on the other. In the region layers, the box explains most of the difference. The error bars are
# 95% confidence intervals over the samples. Unlike the classroom models, this one was trained with [auxiliary dense
# losses](../docs/design.md#lcp-tiny) on each hand's joint heatmaps, so the separation was partly supervised.
#
# ## Accuracy, with and without ground-truth boxes
#
# The box comes from one module, `box_predictor`. Without it, the region layers use the input boxes. In Table 10, a
# network trained with ground-truth boxes gains 0.3 mm out of 8.4 mm. Ours was trained only on its own boxes, so this
# test is cruder. **Predict:** is the gain here larger or smaller?

# %%
model_with_input_boxes = copy.deepcopy(model)
for branch in model_with_input_boxes.branches.values():
    assert branch.box_predictor is not None
    branch.box_predictor = None
scores = evaluate(store, estimator.weights, progress=False)
scores_by_name = {
    "mean pose": scores["mean_pose"],
    "box-free": scores,
    "ground-truth boxes": evaluate(store, replace(estimator.weights, model=model_with_input_boxes), progress=False),
}
for name, row in scores_by_name.items():
    print(f"{name:<20}MPJPE {row['mpjpe_mm']:5.1f} mm, PA-MPJPE {row['pa_mpjpe_mm']:4.1f} mm")

# %% [markdown]
# The model's MPJPE is less than half of the mean pose's. Its PA-MPJPE is only slightly better, so it has mainly learned
# each hand's global orientation. Ground-truth boxes gain 4.5 mm, over twice the paper's relative gain, although the
# model was not fine-tuned on them. They cannot help the context layers, which never receive a box.
#
# ## Failure cases
#
# Call a hand *misassigned* if its predicted 2D joints are closer to the other hand's ground truth than to its own.


# %%
def is_misassigned(sample, hand):
    distances_px = {
        side: np.linalg.norm(hand.joints_px - project_points(label.joints_cam_m, sample.K), axis=1).mean()
        for side, label in sample.hands.items()
    }
    return min(distances_px, key=distances_px.get) != hand.side


predictions = list(zip(store, results, strict=True))
errors_mm = np.array([compute_errors_mm(sample, result) for sample, result in predictions])
misassigned = np.array([[is_misassigned(sample, hand) for hand in result.hands] for sample, result in predictions])
errors_by_group = {"correctly assigned": errors_mm[~misassigned], "misassigned": errors_mm[misassigned]}

figure = Figure(figsize=(6.5, 2.7), layout="constrained")
axes = figure.subplots()
labels = [f"{name}: {len(errors)} hands, mean {errors.mean():.0f} mm" for name, errors in errors_by_group.items()]
axes.hist(list(errors_by_group.values()), np.arange(0, errors_mm.max() + 10, 10), stacked=True, label=labels)
axes.set(xlabel="MPJPE (mm)", ylabel="hands")
axes.legend()
figure

# %% [markdown]
# About one hand in seven is misassigned. Those have three times the error of the rest, and form most of the tail. Here
# are the three worst samples.

# %%
plot_predictions(errors_mm.mean(1).argsort()[:-4:-1].tolist())

# %% [markdown]
# In the first and third, each mesh is aligned with a hand, yet the error exceeds 13 cm. That is typical of a swap: the
# hands point toward each other, so each prediction is rotated by almost 180° from its target. No later layer revises
# the context layers' assignment.
#
# ## Takeaways
#
# - The two-hand network has two hand branches. LCP◇ adds a context layer and a module that predicts the box.
# - Without boxes, the main difficulty is to distinguish the hands. A swap costs more than any finger error.
# - Each hand is scored relative to its own root, so none of these metrics measures the hands' relative position.
#
# **Exercise.** Compare the offset between the two predicted wrists, `hand.translation_m`, with the ground truth. Along
# which axis is the error largest, and why?
#
# <details><summary>Answer</summary>
#
# In depth. Each hand's translation is solved separately, so that its projected 3D joints match its 2D joints. If a hand
# at 70 cm is predicted 10% too small in the image, its depth is about 8 cm too large.
#
# </details>
#
# [Two hands](../docs/two-hands.md) has the commands, and describes how these weights were trained.
#
# Next: [beyond the paper](14_beyond_the_paper.ipynb).
