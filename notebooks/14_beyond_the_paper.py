# %% [markdown]
# # Beyond the paper: image-conditioned queries
#
# The paper's conclusion names its own limitation: its queries are the same for every image. It also needs ground-truth
# boxes at test time. LCP+ removes both limitations, using the same components. You will see how it detects hands, the
# three stages of a prediction, how its queries are initialized, and how the designs compare at equal training time.
#
# *Paper: its conclusion; everything else here is ours. A minute or two on a laptop; nothing is downloaded. Every score
# on this page is measured on renders. [The model card](../docs/model-card.md) has the scores on real photos.*

# %%
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from IPython.display import Markdown
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats
from PIL import Image

from data_prep import Part
from data_prep.synthetic import generate_store, render_wild_sample
from lcp_core import metrics
from lcp_core.extensions import CONFIDENCE_RADIUS
from lcp_core.geometry import project_points
from lcp_core.model import HAND_QUERIES
from lcp_lab import Estimator, demo, evaluate, explore
from lcp_lab.analysis import compute_mean_interval, get_single_hand
from lcp_lab.evaluation import score_samples
from lcp_lab.inference import PosePredictor
from lcp_lab.inference.postprocess import PostprocessConfig
from lcp_lab.viz import ImageTile, plot_image_grid

WEIGHTS = "lcp-plus-tiny"  # or "lcp-plus-dino", or the weights file of your own LCP+ run
SEED, SAMPLE_COUNT = 14, 40

set_matplotlib_formats("png", "jpeg")
torch.set_grad_enabled(False)
estimator, paper_estimator = Estimator.load(WEIGHTS, "cpu"), Estimator.load("lcp-tiny", "cpu")
samples = demo.demo_samples(SAMPLE_COUNT, SEED)
print(f"{WEIGHTS} and lcp-tiny on {SAMPLE_COUNT} held-out synthetic grasps.")

# %% [markdown]
# ## Prediction without boxes
#
# We concatenate four renders into one image. That image is the estimator's only input: no box, side or intrinsics.

# %%
image = np.hstack([sample.image for sample in samples[:4]])
result = estimator(image)
left_to_right = sorted(result.hands, key=lambda hand: hand.joints_px[0, 0])
print("predicted:   ", *(f"{hand.side} ({hand.score:.2f})" for hand in left_to_right))
print("ground truth:", *(side for sample in samples[:4] for side in sample.hands))
Image.fromarray(result.overlay()).resize((1024, 256))

# %% [markdown]
# Compare the two lines for missed hands and handedness errors. A small detector proposes square boxes at four scales.
# LCP+ predicts only right hands, so it runs on each crop and on its mirror image, and the one that looks more like a
# right hand determines the side. The predicted joints then give a refined box for the final pass. An object's pose is
# predicted only if you name the object, and it is `None` if the object is absent:

# %%
object_names = estimator.objects
for title, offset in (("the object in the image", 0), ("another object", 5)):
    detection_count = 0
    for sample in samples[:12]:
        name = object_names[object_names.index(sample.object.name) - offset]
        detection_count += estimator(sample.image, object=name, K=sample.K).object is not None
    print(f"Requested {title}: detected in {detection_count} of 12 renders")

# %% [markdown]
# ## The three stages of a prediction
#
# Localization produces a list of `CropRegion`s: an image, its intrinsics, the boxes and the side. A `PosePredictor`
# converts them to poses in three stages. Evaluation, video tracking and `Estimator` all use it.
#
# | Stage | Returns | What it does |
# |---|---|---|
# | `preprocess` | `CropBatch` | Crops each region, and mirrors left hands |
# | `forward` | `RawPrediction` | Runs the network. Its outputs are relative to the crop |
# | `postprocess` | A `PoseResult` per region | Undoes the crop, skins the hand, and solves its translation and PnP |
#
# Here the regions come from three samples' ground-truth boxes.

# %%
queries = [estimator.make_query(sample, *sample.hands) for sample in samples[:3]]
regions = [region for query in queries for region in estimator.make_regions(query)]

predictor = estimator.predictor
batch = predictor.preprocess(regions)
raw_prediction = predictor.forward(batch)
poses = predictor.postprocess(raw_prediction)

print("preprocess:  crops", batch.images.shape)
print("forward:     2D joints", tuple(raw_prediction.output["hand"].points_px.shape), "= (layer, crop, joint, xy)")
print("postprocess: wrist depths", *(f"{pose.hands[0].translation_m[2]:.2f} m" for pose in poses))

# %% [markdown]
# Each optional post-processing step has a switch in `PostprocessConfig`. For example, one step of inverse kinematics
# (IK) adjusts the 3D hand toward the network's 2D joints. The raw prediction does not depend on it, so we can
# post-process the same one with and without IK, and measure the distance between the projected and the 2D joints.

# %%
network_joints_px = np.array([hand.joints_px for hand in predictor.decode_hands(raw_prediction, "hand")])
for use_ik in (False, True):
    config = PostprocessConfig(inverse_kinematics=use_ik)
    poses = PosePredictor(estimator.weights, config).postprocess(raw_prediction)
    residuals_px = np.array([pose.hands[0].joints_px for pose in poses]) - network_joints_px
    print(f"inverse_kinematics={use_ik}: reprojection error {np.linalg.norm(residuals_px, axis=-1).mean():.1f} px")

# %% [markdown]
# ## Query initialization
#
# In Eqs. 1-4, the decoder starts from $D_0 = 0$ and a learned $Q$. A fingertip's query must learn to locate its
# fingertip through attention alone. LCP+ first predicts dense maps from the backbone's features, each with its own
# loss. They are in the raw prediction too:

# %%
maps = raw_prediction.output.maps


def convert_to_image(values, colormap=None):
    """Convert `values` to uint8 RGB: three channels in [0, 1], or one map through `colormap`."""
    rgb = values.permute(1, 2, 0).numpy() if colormap is None else colormaps[colormap](values.numpy())[..., :3]
    return (255 * rgb.clip(0, 1)).astype(np.uint8)


def merge_heatmaps(logits):
    """Scale each heatmap of `logits` to a peak of 1, and return their maximum at each cell."""
    return (logits - logits.amax((1, 2), keepdim=True)).exp().amax(0)


rows = [
    [
        batch.images[index],
        convert_to_image(merge_heatmaps(maps["hand heatmaps"][index]), "viridis"),
        convert_to_image(merge_heatmaps(maps["object heatmaps"][index]), "viridis"),
        convert_to_image(segmentation, "Dark2"),
        convert_to_image((maps["object coordinates"][index] + 1) / 2 * (segmentation == Part.OBJECT)),
    ]
    for index, segmentation in enumerate(maps["parts"].argmax(1))
]
plot_image_grid(rows, ["crop", "joint heatmaps", "keypoint heatmaps", "segmentation", "object coordinates"])

# %% [markdown]
# Let $h_j$ be the softmax of point $j$'s heatmap over the cells $i$, which have positions $x_i$ and features $F_i$:
#
# $$p_j = \sum_i h_{ji}\, x_i \qquad D_{0,j} = \mathrm{LN}\Big(W \sum_i h_{ji} F_i\Big)
# \qquad Q_j = e_j + E_{pos}(p_j)$$
#
# $p_j$ is the soft-argmax. A query therefore starts from the image features at its point, and has the same positional
# encoding as the keys there. Each layer then predicts the point's offset from $p_j$. The box for Eq. 2 and ROIAlign
# encloses those points and the spread of their heatmaps, so no input box is needed. The decoder layers are the paper's,
# and the hand and the object still share the context layer.

# %%
hand_branch, object_branch = (estimator.weights.model.branches[name] for name in ("hand", "object"))
heatmap = maps["hand heatmaps"][0, 8].flatten().softmax(0)  # the index tip
expected_state = hand_branch.queries.state_projection(maps["hand"][0].flatten(1) @ heatmap)
initial_states, _, _ = hand_branch.queries(maps)
assert torch.allclose(initial_states[0, HAND_QUERIES.index("index tip")], expected_state, atol=1e-4)
assert hand_branch.context_layers[0] is object_branch.context_layers[0]

# %% [markdown]
# ## Attention in the two designs
#
# Hover over the joints, and compare the context layers. The two pretrained models also differ in size and in training
# time, so this shows how they attend, and not which design is better.

# %%
explorer = explore.explore(samples[0], {"the paper's design": paper_estimator, "LCP+": estimator})
explorer

# %%
explorer.still()

# %% [markdown]
# ## A controlled comparison
#
# `python -m benchmarks.beyond` gives both designs the same backbone, store, augmentation, optimizer and training time.
# Each tries two learning rates, and keeps the better one on a validation store. The scores are from a separate test
# store, with ground-truth boxes for the paper's design. LCP+ gets the same crop, and uses the object's box only in
# post-processing, for its translation. This run uses the small classroom networks on the general task, on one CPU core,
# with **one seed per row**.

# %%
report = json.loads(Path("../benchmarks/beyond.json").read_bytes())
titles = {"paper": "The paper's design", "paper with dense hints": "The same with dense losses", "plus": "LCP+"}
runs = sorted((run for run in report["runs"] if "test" in run), key=lambda run: list(titles).index(run["model"]))


def format_metric_cells(scores):
    return " | ".join(f"{scores[key]:.1f}" for key in ("mpjpe_mm", "pa_mpjpe_mm", "add_s_percent"))


test_title = f"{report['test']['count']} synthetic grasps"
table_lines = [
    f"| {test_title} | Seconds | Steps | Learning rate | MPJPE mm | PA-MPJPE mm | ADD(-S) % |",
    "|---" * 7 + "|",
    f"| Mean pose | | | | {format_metric_cells(runs[0]['test']['mean_pose'])} |",
]
for run in runs:
    training_cells = f"{run['seconds']:.0f} | {run['steps']:,} | {run['rate']:g}"
    table_lines.append(f"| {titles[run['model']]} | {training_cells} | {format_metric_cells(run['test'])} |")
Markdown("\n".join(table_lines))

# %% [markdown]
# LCP+ is not better here. With half the training time it is worse, and with equal time it is about equal. The dense
# losses alone, with the paper's queries, are slightly better than either. So this run shows that LCP+ needs no boxes
# for the same accuracy, but not that it learns faster.
#
# The evidence is weak, since seven minutes cover only the start of training. Every row has roughly learned the hand's
# global orientation, but its finger and object poses are barely better than the mean pose's, if at all. Also, both
# designs selected the lower of the two learning rates.
#
# ## Test-time augmentation
#
# The network's errors differ between rotations of a crop. Test-time augmentation (TTA) runs the final pass on four
# rotations by multiples of 90°, and averages a hand's four predictions. An object's cannot be averaged, since one of
# them may confuse its front with its back. Instead, each rotation gives two pose hypotheses, from the keypoints and
# from the object coordinates above, and the eight are merged by consensus. That pose is then rotated toward the aspect
# ratio of the given box.
#
# `Estimator` takes a `PostprocessConfig` too. We switch TTA off and on, with ground-truth boxes:

# %%
hand_errors_mm = {}
with tempfile.TemporaryDirectory() as directory:
    store = generate_store(directory, 3 * SAMPLE_COUNT, SEED, workers=1)
    for use_tta in (False, True):
        variant = Estimator(estimator.weights, postprocess_config=PostprocessConfig(tta=use_tta))
        errors = score_samples(variant, store, store.objects)
        hand_errors_mm[use_tta] = np.array([entry.hand.mpjpe_mm for entry in errors])
        success_rate = np.mean([entry.object.is_correct for entry in errors if entry.object])
        print(f"tta={use_tta}: MPJPE {hand_errors_mm[use_tta].mean():.1f} mm, ADD(-S) {success_rate:.0%}")
    mean_pose = evaluate(store, paper_estimator.weights, progress=False)["mean_pose"]  # the baseline uses no network
print(f"Mean pose: MPJPE {mean_pose['mpjpe_mm']:.1f} mm, ADD(-S) {mean_pose['add_s_percent']:.0f}%")
gain_mm = compute_mean_interval(hand_errors_mm[False] - hand_errors_mm[True])
print(f"MPJPE gain from TTA on {len(errors)} hands: {gain_mm:+.1f} mm (95% confidence interval)")

# %% [markdown]
# TTA helps the objects here. The hands show no gain, but with 120 samples the interval is wide: on 300 other
# samples, TTA gains 1.0 mm. [The model card](../docs/model-card.md#post-processing) scores every switch.
#
# ## Is the confidence calibrated?
#
# Each joint has a confidence: the predicted probability that its 2D error is below 5% of the hand's size. It weights
# that joint in the solves for translation and IK. If it is calibrated, then about 70% of the joints with a confidence
# of 0.7 are within that threshold. A reliability diagram tests this.

# %%
results = [estimator(sample.image, K=sample.K) for sample in samples]
detections = [(sample, result) for sample, result in zip(samples, results, strict=True) if result.hands]
confidences, is_accurate = [], []
for sample, result in detections:
    hand, (_, label) = result.hands[0], get_single_hand(sample)
    target_px = project_points(label.joints_cam_m, sample.K)
    threshold_px = CONFIDENCE_RADIUS * 1.1 * np.ptp(target_px, axis=0).max()
    confidences.extend(hand.joint_confidence)
    is_accurate.extend(np.linalg.norm(hand.joints_px - target_px, axis=1) < threshold_px)
quintiles = np.array_split(np.argsort(confidences), 5)
bin_confidences, bin_accuracies = (
    [np.take(values, indices).mean() for indices in quintiles] for values in (confidences, is_accurate)
)

figure = Figure(figsize=(3.6, 3.3), layout="constrained")
axes = figure.subplots()
axes.plot([0, 1], [0, 1], color="0.8")
axes.plot(bin_confidences, bin_accuracies, "o-")
axes.set(xlabel="confidence", ylabel="fraction within the threshold", title=f"{len(confidences):,} joints, by quintile")
figure

# %% [markdown]
# Points on the gray line are calibrated, and points below it are overconfident. Overall, a higher confidence does mean
# a more accurate joint. This holds on renders; the confidence has not been calibrated on photos.
#
# ## Sim-to-real transfer
#
# `lcp-plus-tiny` was trained on no photo of a hand. It transfers through domain randomization: the `wild` task adds
# gloves, sleeves, faces, second hands, unknown objects, and scenes without a hand. Augmentation then replaces the
# backgrounds, and relights, blurs, compresses and crops the images. The default model
# [also trains on photos](19_streams_and_partial_labels.ipynb).

# %%
wild_images = [render_wild_sample(SEED, 4 * index).image for index in range(14)]
plot_image_grid([wild_images[:7], wild_images[7:]])

# %% [markdown]
# ## Failure cases
#
# These are the four largest hand errors, without a given box or side.

# %%
errors_mm = []
for sample, result in detections:
    joints_m, target_joints_m = result.hands[0].joints_cam_m, get_single_hand(sample)[1].joints_cam_m
    errors_mm.append(metrics.mpjpe_mm(torch.tensor(joints_m), torch.tensor(target_joints_m)).item())
print(f"{len(detections)} of {SAMPLE_COUNT} hands were detected. Median MPJPE: {np.median(errors_mm):.1f} mm.")

inputs, overlays = [], []
for index in np.argsort(errors_mm)[:-5:-1]:
    sample, result = detections[index]
    side_note = "" if result.hands[0].side in sample.hands else ", wrong side"
    inputs.append(sample.image)
    overlays.append(ImageTile(result.overlay(), f"{errors_mm[index]:.0f} mm{side_note}"))
plot_image_grid([inputs, overlays], scale=1.3)

# %% [markdown]
# A handedness error gives a mesh that is aligned in the image but wrong in 3D, since a left palm has the same
# silhouette as the back of a right hand. A second hand may be detected instead of the labeled one. Where the side is
# correct and the overlay is aligned, the error is in depth, which the overlay does not show.
#
# ## Takeaways
#
# - Dense maps supervise every cell from the first step, and give every query an initial position. Whether that also
#   shortens training is not shown here.
# - If the points are predicted first, the boxes follow from them.
# - A prediction is preprocess, forward and postprocess. Switch a post-processing step off to measure its effect.
# - A fair comparison needs the same backbone, data and training time, and a tuned learning rate for each design.
#
# **Exercise.** Mirror an image with `image[:, ::-1]`, and predict again. What changes?
#
# <details><summary>Answer</summary>
#
# Each hand's side swaps, and its joints are mirrored. The network receives nearly the same two crops as before, in the
# opposite order. For the same reason, your right hand is reported as a left hand in a selfie camera's mirrored image.
#
# </details>
#
# Next: [your own photos](15_your_photos.ipynb).
