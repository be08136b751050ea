# %% [markdown]
# # Reproducing the paper
#
# You need three datasets, a hand model, and a dozen small conventions. Here you will go from the downloads to the
# paper's tables, visualize each dataset's labels, and see how much a convention can change a score.
#
# **By default, this notebook runs on miniature datasets**: renders in the official file formats, with a substitute for
# MANO. Its scores show that the pipeline works, and say nothing about accuracy. We do not have the real datasets, so
# **no recipe has been trained on them, and we do not know whether it reaches the paper's scores.**
#
# *Paper: Sec. 4, Tables 6-10. Under a minute on a laptop; nothing is downloaded. The real datasets need a GPU.*

# %%
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import lcp_lab
from data_prep.datasets import format_preparation_report, plan_dexycb, plan_ho3d, plan_interhand, prepare_dataset
from lcp_core import metrics
from lcp_core.hand import load_mano
from lcp_lab import evaluate, train
from lcp_lab.evaluation import (
    DexYCBProtocol,
    HandGeometry,
    HO3DProtocol,
    InterHandProtocol,
    draw_labels,
    format_scores_text,
)
from lcp_lab.training import RECIPES

# For real data: a directory with mano/ and any of dexycb/, ho3d/ (with v2/ and models/) and interhand/, or symlinks.
DOWNLOADS = None
OUTPUT_DIRECTORY = "reproduction"  # for the real datasets' stores and runs, which resume after an interruption

temporary_directory = tempfile.TemporaryDirectory()
miniatures_root, output_root = Path(temporary_directory.name), Path(OUTPUT_DIRECTORY).expanduser().resolve()
shutil.unpack_archive(Path(lcp_lab.__file__).parents[1] / "tests/data/miniatures.tar.xz", miniatures_root)
downloads_root = Path(DOWNLOADS or miniatures_root).expanduser().resolve(strict=True)
is_real = {name: bool(DOWNLOADS) and (downloads_root / name).is_dir() for name in ("dexycb", "ho3d", "interhand")}
for name in is_real:
    print(f"{name}:", f"real, with outputs in {output_root}" if is_real[name] else "miniature, with a MANO substitute")


def select_dataset(name):
    """Return the directory of dataset `name`, and set LCP_MANO to the hand model of its labels."""
    root = downloads_root if is_real[name] else miniatures_root
    os.environ["LCP_MANO"] = str(root / "mano")
    return root / name


def get_output_directory(name):
    return output_root if is_real[name] else miniatures_root


# %% [markdown]
# ## From downloads to stores
#
# Each reader validates its download, converts the labels to one convention (OpenCV's camera frame, meters, and joints
# from the wrist and thumb to the little finger), and writes a store. The shell equivalent of the first entry below is
#
# ```sh
# lcp-prep dexycb DOWNLOADS/dexycb --mano DOWNLOADS/mano --split train --out stores/dexycb-train
# ```

# %%
plans = {
    "dexycb-train": plan_dexycb(select_dataset("dexycb"), "train"),
    "dexycb-test": plan_dexycb(select_dataset("dexycb"), "test"),
    "ho3d-train": plan_ho3d(select_dataset("ho3d") / "v2", "train", models=select_dataset("ho3d") / "models"),
    "ho3d-test": plan_ho3d(select_dataset("ho3d") / "v2", "evaluation", models=select_dataset("ho3d") / "models"),
    "interhand-train": plan_interhand(select_dataset("interhand"), "train"),
    "interhand-test": plan_interhand(select_dataset("interhand"), "test"),
}
stores = {
    name: prepare_dataset(plan, get_output_directory(name.split("-")[0]) / "stores" / name)
    for name, plan in plans.items()
}


def select_store(name):
    select_dataset(name.split("-")[0])
    return stores[name]


def print_report(text):
    """Print `text` with paths relative to the temporary directory."""
    print(text.replace(f"{miniatures_root}{os.sep}", ""))


def draw_store_labels(store, sample_count=4):
    indices = np.unique(np.linspace(0, len(store) - 1, sample_count).astype(int))
    return Image.fromarray(draw_labels(store, indices, 224))


print_report("\n".join(map(format_preparation_report, stores.values())))

# %% [markdown]
# ### DexYCB
#
# Always check a dataset reader by drawing its labels on the images. The mesh is posed from the stored parameters and
# the skeleton comes from the stored joints, so they align with each other and with the image only if both were read
# correctly. The thumb is red.

# %%
draw_store_labels(select_store("dexycb-test"))

# %% [markdown]
# The object need not be in the hand: frames before the grasp are included, and so are hands that are partly outside
# the image.
#
# Half of DexYCB's hands are left hands, and they have a pitfall. MANO's left-hand file has the *right* hand's shape
# directions. Most code mirrors them on loading, but DexYCB was fitted without that fix. **Predict:** which of the two
# models reproduces the dataset's joints?

# %%
test_store, mano = select_store("dexycb-test"), load_mano()
label = next(sample.hands["left"] for sample in test_store if "left" in sample.hands)
target_joints_m = torch.tensor(label.joints_cam_m)
label_errors_mm = {}
for name, fix_left in (("as published", False), ("fixed", True)):
    mesh = mano.build_model("left", fix_left=fix_left).pose(label.pose_rad, label.shape)
    label_errors_mm[name] = metrics.mpjpe_mm(mesh.joints_m, target_joints_m).item()
assert label_errors_mm["as published"] < label_errors_mm["fixed"]
print("MPJPE to one left hand's label:", ", ".join(f"{name} {error:.2f} mm" for name, error in label_errors_mm.items()))

# %% [markdown]
# The published model does, except for the middle fingertip, which DexYCB takes from the adjacent vertex. The network
# predicts right hands and mirrors them, which is equivalent to the fixed model, so even perfect parameters have the
# larger error. That is why scores are always computed against the dataset's joints, and never against joints that are
# recomputed from its parameters.
#
# ### HO3D
#
# Its files use OpenGL's axes and MANO's joint order, in which the little finger precedes the ring finger. The
# evaluation split withholds the pose parameters: the meshes here are the separately published ground truth.

# %%
draw_store_labels(select_store("ho3d-test"))

# %% [markdown]
# ### InterHand2.6M
#
# The methods in Table 10 keep only interacting hands that both have a MANO fit, and regress the joints from the fitted
# meshes. The report above lists the frames that this excludes.

# %%
draw_store_labels(select_store("interhand-test"))

# %% [markdown]
# ## Three definitions of MPJPE
#
# $$\text{MPJPE} = \frac{1}{21} \sum_j \big\| s\,(\hat J_j - \hat J_r) - (J_j - J_r) \big\|$$
#
# The root $r$ is the wrist in Table 6, and the base of the middle finger in Table 10. The scale $s$ is 1, except in
# Table 8, as we interpret it, and in Table 10's -S columns. There it matches the length from the wrist to that base.
#
# Consider a prediction that is exact, but 10% too large. Each joint's error is then a tenth of its distance from the
# root, and the scale-aligned error is zero.

# %%
target, enlarged = HandGeometry(target_joints_m), HandGeometry(1.1 * target_joints_m)
errors_mm = {
    "Table 6, wrist root": DexYCBProtocol().compute_hand_scores(enlarged, target)["root_relative_mm"],
    "Table 8, wrist root, scale-aligned": HO3DProtocol().compute_hand_scores(enlarged, target)["joints_scaled_mm"],
    "Table 10, middle finger root": InterHandProtocol().compute_hand_scores(enlarged, target)["middle_mpjpe_mm"],
}
wrist_root_mm, middle_root_mm = (
    1000 * 0.1 * (target_joints_m - target_joints_m[root]).norm(dim=1).mean().item() for root in (0, 9)
)
assert np.allclose(list(errors_mm.values()), [wrist_root_mm, 0, middle_root_mm])
for name, error in errors_mm.items():
    print(f"{name:<36}{error:5.1f} mm")

# %% [markdown]
# One prediction has three different scores, so numbers from different tables are not comparable.
#
# ### A wrong prediction with zero error
#
# The official DexYCB and HO3D scorers allow reflections in their Procrustes alignment. Give them a mirrored hand:

# %%
mirrored_joints_m = target_joints_m * torch.tensor([-1, 1, 1])
official_scores = HO3DProtocol().compute_hand_scores(HandGeometry(mirrored_joints_m), target)
print(f"official Procrustes error: {official_scores['joints_procrustes_mm']:.1f} mm")
print(f"without reflections:       {metrics.pa_mpjpe_mm(mirrored_joints_m, target_joints_m):.1f} mm")

# %% [markdown]
# That column therefore cannot detect a sign error in a submission. `lcp eval` reports both variants.
#
# ## Train and evaluate
#
# There is a recipe for each of LCP's rows in Tables 1-10. For LCP† on DexYCB:
#
# ```sh
# lcp train dexycb-lcp-cfm --data stores/dexycb-train --out runs/dexycb
# lcp eval --data stores/dexycb-test --weights runs/dexycb/weights.safetensors --out scores --submission scores
# ```
#
# On the miniature datasets, we shrink the network and train for three steps.


# %%
def make_recipe(name):
    """Return the recipe `name`, scaled down if its dataset is a miniature."""
    recipe = RECIPES[name]
    if is_real[name.split("-")[0]]:
        return recipe
    model = replace(recipe.model, encoder="mobilenetv4_conv_small_035", dim=16, feed_forward_dim=16, region_size=4)
    view = replace(recipe.view, size_px=64)
    return replace(recipe, model=model, view=view, pretrained=False, batch_size=4, step_count=3)


dexycb_run_directory = get_output_directory("dexycb") / "runs/dexycb"
weights = train(make_recipe("dexycb-lcp-cfm"), select_store("dexycb-train"), dexycb_run_directory)
print_report(format_scores_text(evaluate(select_store("dexycb-test"), weights)))

# %% [markdown]
# The first table has the paper's columns. It includes the paper's rows only if the split, the frame count and the
# protocol match the paper's; the last line lists the mismatches. After three steps the network is, as expected, no
# better than the mean pose. Its 2D points are so clustered that the solved translations are meters away. (The mean
# pose's PA-MPJPE is zero only because this miniature split has one pose per side.)
#
# An object pose is correct if its ADD(-S) is below a tenth of the object's "diameter". The methods that the paper
# compares with use the diagonal of its bounding box. The *strict* column uses the maximum distance between its points.
#
# Table 8's best row is initialized from the DexYCB weights. Here we also write the submission file for HO3D's scorer.

# %%
recipe_name, init_path = "ho3d-lcp-cfm-after-dexycb", dexycb_run_directory / "weights.safetensors"
if is_real["ho3d"] != is_real["dexycb"]:  # the two networks differ in size, so train the row without DexYCB
    recipe_name, init_path = "ho3d-lcp-cfm", None
ho3d_directory = get_output_directory("ho3d")
weights = train(
    make_recipe(recipe_name), select_store("ho3d-train"), ho3d_directory / "runs" / recipe_name, init=init_path
)
scores = evaluate(select_store("ho3d-test"), weights, submission=ho3d_directory / "scores")
paper_table, *_, object_table, notes = format_scores_text(scores).split("\n\n")
print_report(f"\n{paper_table}\n\n{object_table}\n\n{notes}")

# %% [markdown]
# The pitcher is not in the training split, so its frames count for the hand but not for the average over objects.
#
# Table 10 uses a network for [two hands](13_two_hands.ipynb). This is its LCP◇, which predicts each hand's box.

# %%
interhand_run_directory = get_output_directory("interhand") / "runs/interhand"
weights = train(make_recipe("interhand-lcp-box-free"), select_store("interhand-train"), interhand_run_directory)
paper_table, *_, notes = format_scores_text(evaluate(select_store("interhand-test"), weights)).split("\n\n")
print_report(f"\n{paper_table}\n\n{notes}")

# %% [markdown]
# The paper gives no training settings for that table, so its two recipes use DexYCB's schedule.
#
# ## What the paper specifies, and what we chose
#
# | | From the paper | Our choice, following the code of the methods that it compares with |
# |---|---|---|
# | Data | DexYCB s0; HO3D's 66,034 and 11,524 frames | DexYCB frames with a hand label; IntagHand's subset |
# | Input | 256 px and 512 px | HFL-Net's or IntagHand's crop and augmentation, from ground-truth boxes |
# | Schedule | AdamW at 2e-4, batch size 64, 40 and 60 epochs | The learning rate decay; the last step's weights |
# | Hand metrics | Their names | The root and scale of each MPJPE; the fingertip vertices |
# | Object metrics | A tenth of the diameter; four symmetric objects | The box's diagonal; PnP without refinement |
#
# [Protocols](../docs/protocols.md) specifies each in full. The readers and metrics agree with the official code on the
# miniatures, and the labels of five real frames project correctly. **Not run: the real MANO files, a complete download,
# any training on real data, and the official scorers on a complete submission.**
#
# ## Takeaways
#
# - Visualize the labels first. The three datasets differ in axes, units and joint order, and a mismatch is silent.
# - A score is meaningful only together with its root, its alignment and its set of frames.
#
# **Exercise.** Instead of enlarging the exact prediction, rotate it by 10° about its wrist. Which of the metrics above
# are invariant to that?
#
# <details><summary>Answer</summary>
#
# Only the Procrustes-aligned ones. All three MPJPEs include the rotation error, and the scale-aligned one now equals
# Table 6's, because the hand's size is correct.
#
# </details>
#
# Next: [two hands](13_two_hands.ipynb).
