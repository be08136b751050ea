# %% [markdown]
# # What does the query of an occluded fingertip attend to?
#
# The paper's Figure 1 shows the context layer attending to the hand, the object and the forearm, and argues that this
# context compensates for occlusion. You will explore those attention maps, and then test the claim in two ways: does
# the attention exceed simple baselines, and does the prediction depend on the attended regions?
#
# *Paper: Figure 1 and Sec. 3.2. One or two minutes on two cores; nothing is downloaded.*
#
# ![The attention explorer](../figures/explorer.webp)

# %%
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats

from data_prep import Part
from lcp_core.model import HAND_QUERIES
from lcp_lab import classroom, explore
from lcp_lab.analysis import (
    build_occlusion_conditions,
    compute_mean_interval,
    measure_attention_fractions,
    occlude_distant_forearm,
)
from lcp_lab.viz import PART_NAMES, compute_part_fractions, plot_image_grid

RUNS = None  # or the output directory of `lcp ablate`, to use its models and its test store
SEED = 0  # the training seed of the runs to load
DEVICE = "cpu"  # or "cuda"
SAMPLE_COUNT = 300

set_matplotlib_formats("png", "jpeg")
estimators = {
    "no context": classroom.load_ablation_estimator("baseline", RUNS, SEED, DEVICE),
    "LCP": classroom.load_ablation_estimator("lcp", RUNS, SEED, DEVICE),
}
store_path = classroom.get_ablation_store(RUNS)
grasps = classroom.load_grasps(SAMPLE_COUNT, store_path)
print(f"LCP and the paper's baseline, trained with the same settings, tested on {grasps}.")
if not (has_forearm := any((sample.parts == Part.FOREARM).any() for sample in grasps.samples)):
    print("These part masks have no forearm class. The forearm counts as background, and is not tested.")

# %% [markdown]
# ## The attention explorer
#
# Hover over a joint or a box keypoint to see the attention of its query, and click to pin it. The list contains the
# queries that have no image position, such as the rotations. The maps of both models follow the cursor. Then enable the
# occluder, and drag it over the forearm and over the fingers.
#
# The explorer needs a running kernel. Below it is a static image of its initial view.

# %%
sample = classroom.load_grasps(2, store_path, size_px=384).samples[-1]
explorer = explore.explore(sample, estimators)
explorer

# %%
explorer.still()

# %% [markdown]
# Color shows each cell's attention weight as a multiple of uniform attention, and the white outline is the region that
# the layer can attend to. The model without a context layer (top row) attends only within the hand's box. LCP's context
# layer (bottom row, first map) attends to the whole crop. For this fingertip, its weights are highest at the opposite
# end of the hand: the wrist and the forearm. That agrees with the paper, on one sample. The bars give each part's
# fraction of the attention, with its fraction of the area in parentheses.
#
# The explorer can also be saved as a standalone HTML page, which needs neither Python nor a network connection. Pass
# your own path to keep the file.

# %%
with tempfile.TemporaryDirectory() as directory:
    explorer.save(page_path := Path(directory, "explorer.html"))
    print(f"{page_path.stat().st_size / 1e6:.1f} MB")

# %% [markdown]
# ## Does the attention exceed a baseline?
#
# Attention maps are easy to overinterpret. A large object receives much of the weight even under *uniform attention*.
# So we compare each part's fraction of the attention with its fraction of the area. Let $w_i$ be the weight of cell $i$
# of $n$, and $c_i$ the fraction of that cell which the part covers:
#
# $$\text{attention fraction} = \sum_i w_i c_i \qquad \text{uniform baseline} = \frac{1}{n} \sum_i c_i$$
#
# As a worked example, take two cells. The forearm covers half of the first and none of the second. With weights of 0.8
# and 0.2, its attention fraction is 0.4, and its uniform baseline is 0.25.

# %%
coverage = np.array([[[0, 0]], [[0.5, 0]], [[0, 0]], [[0.5, 1]]])  # hand, forearm, object, background
forearm_index = PART_NAMES.index("forearm")
assert np.isclose(compute_part_fractions(np.array([[0.8, 0.2]]), coverage)[forearm_index], 0.4)
assert np.isclose(compute_part_fractions(np.ones((1, 2)), coverage)[forearm_index], 0.25)

# %% [markdown]
# Uniform attention is a weak baseline. The crop is centered on the grasp, so a layer with a fixed center bias would
# exceed it. A stronger baseline is the *mean attention map*: the layer's attention averaged over all other samples, and
# applied to this one. To exceed it, the attention must depend on the image.
#
# We now measure the context layer over all samples. Its attention had no direct supervision in training. Which parts do
# you expect to exceed which baseline?

# %%
fractions_by_branch = measure_attention_fractions(estimators["LCP"], grasps)

figure = Figure(figsize=(9.4, 3), layout="constrained")
for axes, (branch, fractions) in zip(figure.subplots(1, 2, sharey=True), fractions_by_branch.items(), strict=False):
    baselines = {"uniform": fractions.uniform, "mean map": fractions.mean_map}
    bars = baselines | {"attention": fractions.attention}
    for offset, color, (name, values) in zip((-0.28, 0, 0.28), ("0.8", "0.55", "C1"), bars.items(), strict=True):
        means, margins = 100 * np.array([compute_mean_interval(column) for column in values.T]).T
        axes.bar(np.arange(4) + offset, means, 0.28, yerr=margins, color=color, label=name)
    axes.set(title=f"{branch} queries", xticks=range(4), xticklabels=PART_NAMES, ylabel="attention weight (%)")
    for name, baseline in baselines.items():
        intervals = [compute_mean_interval(100 * column) for column in (fractions.attention - baseline).T]
        summary = ", ".join(f"{PART_NAMES[index]} {intervals[index]:+.1f}" for index in range(3))
        print(f"{branch} queries, percentage points above {name}: {summary}")
figure.axes[0].legend(loc="upper left", ncols=3, fontsize="small")
figure  # kept as figures/attention-shares.png

# %% [markdown]
# The samples are synthetic, and the error bars are 95% confidence intervals over them. The hand queries exceed both
# baselines on the hand and on the **forearm**, which gets three times its weight under the mean map: they locate the
# forearm in each image. The **object** gets twice its uniform baseline, but no more than under the mean map. It lies at
# the center, where they attend anyway, so there is no evidence that they select it. The paper also reports that the
# object queries attend to the hand that touches the object. Ours give the hand less weight than either baseline.
#
# ## Does the prediction depend on these regions?
#
# Attention shows which features a layer reads, not which ones matter. An *occlusion sensitivity* test measures that, by
# removing a region from the input. We inpaint the forearm or the object from the surrounding background. Inpainted
# images differ from the training data, which by itself might increase the error. So each condition has a control, which
# inpaints the same number of background pixels next to the hand or the object.

# %%
conditions = build_occlusion_conditions(grasps)
rows = [[grasp_set.samples[index].image for grasp_set in (grasps, *conditions.values())] for index in (0, 1)]
titles = ["original", *(name if "control" in name else f"{name} removed" for name in conditions)]
plot_image_grid(rows, titles, scale=1.15)

# %% [markdown]
# The hand's pixels are unchanged, and the model still gets the ground-truth boxes. The inpainting is smooth, so it
# leaves no silhouette of the removed part, although the hand's visible boundary still shows where the object was.
#
# Which removal do you expect to increase the error more? Will it affect the model without a context layer at all?

# %%
errors_mm = {name: grasps.compute_mpjpe_mm(estimator) for name, estimator in estimators.items()}

figure = Figure(figsize=(8.6, 3), layout="constrained")
axes = figure.subplots()
for offset, (name, estimator) in zip((-0.2, 0.2), estimators.items(), strict=True):
    increases_mm = {
        condition: grasp_set.compute_mpjpe_mm(estimator) - errors_mm[name]
        for condition, grasp_set in conditions.items()
    }
    means, margins = np.array([compute_mean_interval(values) for values in increases_mm.values()]).T
    legend_label = f"{name} (from {errors_mm[name].mean():.1f} mm)"
    axes.bar(np.arange(len(conditions)) + offset, means, 0.4, yerr=margins, label=legend_label)
    effects = [
        f"{part} {compute_mean_interval(increases_mm[part] - increases_mm[f'{part} control']):+.1f} mm"
        for part in list(conditions)[::2]
    ]
    print(f"{name}, increase relative to the control:", ", ".join(effects))
axes.set_xticks(range(len(conditions)), list(conditions))
axes.set(xlabel="inpainted region", ylabel="increase in MPJPE (mm)")
axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
figure  # kept as figures/hiding.png

# %% [markdown]
# Both regions matter, about equally. Removing either increases the error by a quarter to a third, and the controls do
# not increase it. But the model *without* a context layer degrades just as much, although it attends only within the
# hand's box. How can it depend on the forearm? To find out, we remove only the part of the forearm that is beyond a
# given distance from that box, measured in feature map cells.

# %%
print("Increase in MPJPE (mm), with the forearm removed beyond")
for margin_cells in (0, 1, 2) if has_forearm else ():
    occluded_grasps = occlude_distant_forearm(grasps, estimators["LCP"], margin_cells)
    effects = [
        f"{name} {compute_mean_interval(occluded_grasps.compute_mpjpe_mm(estimator) - errors_mm[name]):.1f}"
        for name, estimator in estimators.items()
    ]
    print(f"{margin_cells} cells:", ", ".join(effects))

# %% [markdown]
# Most of the effect comes from the part of the forearm within one cell of the box. Without a context layer, the
# *attention* is restricted to the box, but the *receptive field* is not: each cell's features depend on pixels beyond
# that cell, which is enough to infer the forearm's direction. The distant forearm, which only LCP can attend to,
# matters little to either model. A cell spans 1/12 of our crop and 1/64 of the paper's. That may be why the context
# layer helps more in the paper, but we have not tested it.
#
# These results are from one run of each model. With the ablations' second seed (run `make ablations`, then set `RUNS`
# and `SEED = 1`), the forearm exceeds the mean map by 7.4 ± 0.8 percentage points and the object by 0.5 ± 1.3. Removing
# either increases the error of both models by 5 to 6 mm.
#
# ## A failure case
#
# This is the sample with LCP's largest error, and the attention of its wrist rotation query.

# %%
worst_sample = grasps.samples[errors_mm["LCP"].argmax()]
print(f"MPJPE {errors_mm['LCP'].max():.0f} mm (median over all samples {np.median(errors_mm['LCP']):.0f} mm)")
explore.explore(worst_sample, {"LCP": estimators["LCP"]}, query=HAND_QUERIES[0]).still()

# %% [markdown]
# The hand holds the drill by its battery, which is an unusual grasp, and the predicted fingers extend along the handle.
# In the context layer, the query gives the hand ten times its uniform baseline, and the prediction is still wrong.
# Plausible attention does not imply a correct pose. The bottom row shows the object queries, with the cells that Eq. 2
# masks hatched.
#
# ## Takeaways
#
# - Without direct supervision, the context layer learns to attend to the forearm. Its attention to the object does not
#   exceed the mean attention map.
# - The prediction depends on both regions. So does that of the model without a context layer, whose receptive field
#   extends beyond the box.
# - To test a claim about attention, compare it with uniform attention and the mean map, remove the region from the
#   input, and run a control.
#
# **Exercise.** Run `measure_attention_fractions(estimators["LCP"], grasps, layer=3)`. Why is the hand's uniform
# baseline so much higher there?
#
# <details><summary>Solution</summary>
#
# Layer 3 is a region layer, whose cells all lie within the hand's box. An attention fraction is meaningful only
# relative to the baselines of the same layer.
#
# </details>
#
# Next: [ablations](10_ablations.ipynb).
