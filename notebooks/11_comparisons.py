# %% [markdown]
# # Comparisons: which model is better under heavy occlusion?
#
# Papers end with qualitative results, and the choice of samples decides which method looks best. You will plot a
# comparison like the paper's Figure 4 on samples selected by a rule, add another method to it, measure error against
# occlusion, and inspect the failure cases.
#
# *Paper: Figure 4. About a minute on two cores; nothing is downloaded.*
#
# ![The baseline, LCP and the ground truth on the most occluded samples](../figures/comparisons.jpg)

# %%
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats

from lcp_core import metrics
from lcp_lab import classroom
from lcp_lab.analysis import Comparison, compute_mean_interval, get_single_hand, select_most_occluded

RUNS = None  # or the output directory of your own `lcp ablate`, to use its models and its test store
SEED = 0  # the training seed of the runs to load
DEVICE = "cpu"  # or "cuda"
SAMPLE_COUNT = 400

set_matplotlib_formats("png", "jpeg")
estimators = {
    "no context": classroom.load_ablation_estimator("baseline", RUNS, SEED, DEVICE),
    "LCP": classroom.load_ablation_estimator("lcp", RUNS, SEED, DEVICE),
}
grasps = classroom.load_grasps(SAMPLE_COUNT, classroom.get_ablation_store(RUNS))
print(f"The paper's baseline and LCP, trained with the same recipe. Test set: {grasps}.")

# %% [markdown]
# ## Select samples by a rule
#
# A sample's *occlusion* is the fraction of the hand's silhouette that the object covers, rendered from the labels. We
# take each object's most occluded sample, then each object's second, and so on. The rule uses no prediction.

# %%
occlusions = np.array([grasps.compute_occlusion(sample) for sample in grasps.samples])
most_occluded = select_most_occluded(grasps, 6)
assert grasps.compute_occlusion(most_occluded.samples[0]) == occlusions.max()

comparison = Comparison(most_occluded, estimators)
comparison.plot_grid()  # kept as figures/comparisons.jpg

# %% [markdown]
# Each pair shows the camera view, and then a side view from the right, in which the camera is to the left. The caption
# gives the hand's MPJPE and the object's ADD. As in MPJPE, each hand is translated to the ground-truth wrist. Objects
# are drawn at their PnP poses.
#
# With at least three quarters of the hand occluded, both models still predict a plausible grasp, and neither is better
# in every row. The side views reveal errors that the overlays hide. In the first row, the baseline's carton has an
# error of almost 4 cm, and the fingers penetrate it.
#
# Drag to rotate the first row in 3D, and click the legend to hide meshes. This needs JupyterLab; the side views above
# are its static equivalent.

# %%
comparison.plot_3d(0)

# %% [markdown]
# ## Error against occlusion
#
# Six samples are not a result. If context compensates for occlusion, its gain should grow with occlusion. **Predict**
# the two curves before you run the cell. Both models see the same samples, so we can use paired differences.

# %%
errors_mm = {name: grasps.compute_mpjpe_mm(estimator) for name, estimator in estimators.items()}
gain_mm = errors_mm["no context"] - errors_mm["LCP"]
sides, labels = zip(*map(get_single_hand, grasps.samples), strict=True)
target_joints_m = torch.tensor(np.array([label.joints_cam_m for label in labels]))
mean_joints_m = {side: target_joints_m[np.equal(sides, side)].mean(0) for side in set(sides)}
mean_pose_errors_mm = metrics.mpjpe_mm(torch.stack([mean_joints_m[side] for side in sides]), target_joints_m).numpy()
quartiles = np.array_split(occlusions.argsort(), 4)
occlusion_percents = [100 * occlusions[indices].mean() for indices in quartiles]

figure = Figure(figsize=(9.4, 3.1), layout="constrained")
error_axes, gain_axes = figure.subplots(1, 2, sharex=True)
for axes, name, values, color in (
    (error_axes, "mean pose", mean_pose_errors_mm, "0.6"),
    (error_axes, "no context", errors_mm["no context"], "C0"),
    (error_axes, "LCP", errors_mm["LCP"], "C1"),
    (gain_axes, None, gain_mm, "C2"),
):
    means, margins = np.array([compute_mean_interval(values[indices]) for indices in quartiles]).T
    axes.errorbar(occlusion_percents, means, margins, fmt="o-", capsize=3, color=color, label=name)
    axes.set_xlabel("occlusion of the hand (%)")
error_axes.set(ylabel="MPJPE (mm)", ylim=(0, None))
error_axes.legend(loc="center left")
gain_axes.set(ylabel="LCP's gain (mm)")
gain_axes.axhline(0, color="0.7", linewidth=1)
print(f"LCP's gain: {compute_mean_interval(gain_mm):+.2f} mm. It is better on {np.mean(gain_mm > 0):.0%} of {grasps}.")
figure  # kept as figures/occlusion.png

# %% [markdown]
# Each point is one quartile of the synthetic samples, with a 95% confidence interval. The two models' curves overlap,
# and every interval of the gain includes zero. So we find no gain from the context layer, and none that grows with
# occlusion. [The ablations](10_ablations.ipynb) agree, over two seeds.
#
# More surprisingly, the error does not grow with occlusion either. The gray line shows why: a hand is heavily occluded
# only if it is directly behind the object, and the poses of such hands vary less. They are less visible but easier to
# predict from the prior, and the models' advantage over the mean pose does shrink. Occlusion is confounded with pose in
# any dataset, so always plot this baseline too.
#
# ## Add another method
#
# Any code can write its predictions to an `.npz` file of plain arrays ([format](../docs/ablations.md#other-methods)),
# with a hand mesh of any size. As an example, here is a method that ignores the image and always predicts the hand of
# the last sample.

# %%
last_sample = grasps.samples[-1]
hand_mesh, _ = grasps.build_target_meshes(last_sample)
row_count = len(most_occluded.samples)
with tempfile.TemporaryDirectory() as directory:
    predictions_path = Path(directory, "constant.npz")
    np.savez(
        predictions_path,
        source=[sample.source for sample in most_occluded.samples],
        joints_cam_m=[get_single_hand(last_sample)[1].joints_cam_m] * row_count,
        vertices_cam_m=[hand_mesh.vertices_cam_m] * row_count,
        faces=hand_mesh.faces,
    )
    first_two = replace(most_occluded, samples=most_occluded.samples[:2])
    extended_comparison = Comparison(first_two, {"constant": predictions_path, **estimators})
extended_comparison.plot_grid()

# %% [markdown]
# It gets a column like any other method. Its caption says "no object" because the file has no `T_cam_obj`. It also
# provides a scale: the difference between our two models is small compared with their gain over a constant prediction.
#
# ## Failure cases
#
# This rule does depend on the predictions: it selects LCP's three largest errors.

# %%
failures = replace(grasps, samples=[grasps.samples[index] for index in errors_mm["LCP"].argsort()[::-1][:3]])
print(f"The correlation between the two models' errors is {np.corrcoef(*errors_mm.values())[0, 1]:.2f}.")
Comparison(failures, estimators).plot_grid()

# %% [markdown]
# Heavy occlusion is not the usual cause: two of the three are less than 40% occluded. Each looks plausible from the
# camera, but the side view shows that the global orientation is wrong. Both models fail on two of them, and their
# errors are strongly correlated overall. That suggests a cause that they share, such as the data or the backbone,
# rather than the context layer.
#
# ## Takeaways
#
# - Select qualitative samples by a rule that does not depend on the predictions, and always include a side view.
# - Use paired differences over all samples. Here the context layer has no significant gain at any level of occlusion.
#
# **Exercise.** Plot the six samples with the largest `gain_mm`, and then the six with the smallest. What would a reader
# conclude from each figure?
#
# <details><summary>Answer</summary>
#
# First that LCP is far better, and then that it is far worse. Two models of equal accuracy still differ widely on
# individual samples, so cherry-picked examples can support either claim.
#
# </details>
#
# Next: [reproducing the paper](12_reproducing_the_paper.ipynb).
