# %% [markdown]
# # Fine-tuning on your own object
#
# The pretrained models know 31 objects. To add another, you need only its mesh: the hands, the grasps and the labels
# are synthesized. You will go from a mesh file to a pose, in the three steps of `lcp-prep`, `lcp train` and
# `lcp predict`.
#
# *Not in the paper, which uses the benchmarks' objects. About a minute on a laptop; nothing is downloaded. That is
# enough to show the steps, but far too little training for an accurate pose.*

# %%
import tempfile
from pathlib import Path

import numpy as np
import trimesh
from matplotlib_inline.backend_inline import set_matplotlib_formats
from scipy.spatial.transform import Rotation

from data_prep import Part
from data_prep.synthetic import OwnObject, generate_store, prepare_object
from lcp_core import InputError
from lcp_core.geometry import compute_bounding_box, project_points, transform_points
from lcp_lab import Estimator, evaluate, train
from lcp_lab.viz import ImageTile, plot_image_grid

MESH, UNIT = None, "mm"  # or the path of your own mesh, and its unit
SAMPLE_COUNT, STEP_COUNT = 160, 20  # for real use, 40_000 and None
OUTPUT_DIRECTORY = None  # or a directory in which to keep the stores and the weights

set_matplotlib_formats("jpeg")
temporary_directory = tempfile.TemporaryDirectory()
output_directory = Path(OUTPUT_DIRECTORY or temporary_directory.name)

# %% [markdown]
# ## The mesh
#
# Our example is a toy of three blocks, saved as a CAD program might: in millimeters, and with its origin at a corner.

# %%
blocks = []
for bounds_mm, rgb in (
    ([(0, 0, 0), (50, 40, 120)], (220, 40, 40)),
    ([(50, 0, 0), (90, 40, 40)], (250, 210, 30)),
    ([(0, 40, 85), (50, 70, 120)], (30, 90, 220)),
):
    blocks.append(trimesh.creation.box(bounds=bounds_mm))
    blocks[-1].visual.vertex_colors = rgb
toy_path = Path(temporary_directory.name, "toy.glb")
trimesh.Scene(blocks).export(toy_path)

try:
    prepare_object(OwnObject(toy_path))
except InputError as error:
    print(str(error).replace(temporary_directory.name, "."))

# %% [markdown]
# A mesh file does not reliably specify its unit, and a wrong unit would scale the object's depth by 10 or 1,000. A size
# that no hand could hold is therefore an error, and the unit is never guessed.
#
# ## Render the training data
#
# In each grasp, the fingers close until they contact the mesh. Some samples show the object alone, and some do not show
# it, so that the network learns to report it as absent.

# %%
custom_object = OwnObject(MESH or toy_path, "mine", UNIT)
train_store = generate_store(output_directory / "train", SAMPLE_COUNT, seed=0, objects=[custom_object])
test_store = generate_store(output_directory / "test", 40, seed=1, objects=[custom_object], workers=1)
images = [sample.image for sample in train_store[:48:4]]
plot_image_grid([images[:6], images[6:]])

# %% [markdown]
# The pose labels refer to the mesh's own coordinate frame, in meters. The file's vertices, transformed by a label and
# projected, must therefore enclose the object's mask:

# %%
vertices_m = train_store.objects["mine"].vertices_m


def compute_object_box_px(sample):
    return compute_bounding_box(project_points(transform_points(sample.object.T_cam_obj, vertices_m), sample.K))


sample = next(sample for sample in test_store if sample.object and sample.object.held)
box_px, mask_px = compute_object_box_px(sample), np.argwhere(sample.parts == Part.OBJECT)[:, ::-1]
assert (mask_px >= box_px[:2] - 1).all() and (mask_px <= box_px[2:] + 1).all()
print("The mesh spans", vertices_m.min(0).round(3), "to", vertices_m.max(0).round(3), "m.")

# %% [markdown]
# ## Symmetry
#
# An untextured can looks the same after any rotation about its axis. If the loss required the labeled rotation, the
# optimal prediction would be the mean over all of them, with every keypoint on the axis. The loss is therefore the
# minimum over the symmetries that you declare. An untextured object gets the symmetries of its shape by default:

# %%
for source, symmetry in (("cylinder:66x110", None), ("cylinder:66x110", "z"), ("box:84x40x140", None)):
    symmetries = prepare_object(OwnObject(source, unit="mm", symmetry=symmetry)).rigid_object.symmetries
    print(f"{source}, symmetry {symmetry or 'not declared'}: {len(symmetries)} equivalent poses")

# %% [markdown]
# The cylinder's rotations are sampled every 10°, and their number doubles if it may also be upside down.
#
# ## Fine-tune
#
# A copy of the network is fine-tuned on the object. The frozen original still predicts the hands, so their accuracy
# cannot degrade.

# %%
logs = []
run_directory = output_directory / "run"
weights = train(
    "your-object", train_store, run_directory, step_count=STEP_COUNT, checkpoint_every=10, on_log=logs.append
)
for record in logs[-1] if logs else ():
    print("step {step}: keypoint loss {keypoints_2d:.0f}, coordinate loss {object_coordinates:.0f}".format(**record))

scores, original_scores = (evaluate(test_store, model, progress=False) for model in (weights, "lcp-plus-tiny"))
print(
    f"On {scores['objects_scored']} test renders: ADD(-S) {scores['add_s_percent']:.0f}%, "
    f"and {scores['mean_pose']['add_s_percent']:.0f}% with the mean rotation."
)
print(f"Hands: MPJPE {scores['mpjpe_mm']:.2f} mm, and {original_scores['mpjpe_mm']:.2f} mm with lcp-plus-tiny.")

# %% [markdown]
# ## Predict
#
# Here are four test grasps, with the object's box given. `lcp predict --weights run/weights.safetensors --object mine`
# does the same, and without `--object-box` it detects the object.

# %%
estimator, overlays = Estimator(weights), []
grasps = [sample for sample in test_store[::4] if sample.object and sample.object.held][:4]
for sample in grasps:
    result = estimator(sample.image, object="mine", object_box=compute_object_box_px(sample), K=sample.K)
    caption = "no pose"
    if result.object:
        R_error = result.object.T_cam_obj[:3, :3].T @ sample.object.T_cam_obj[:3, :3]
        caption = f"rotation error {np.degrees(Rotation.from_matrix(R_error).magnitude()):.0f}°"
    overlays.append(ImageTile(result.overlay(), caption))
plot_image_grid([[sample.image for sample in grasps], overlays], scale=1.3)

# %% [markdown]
# After so few steps, the translation comes from the box, and the rotation is no better than chance. The recipe's
# default training is 250 times as long. [Your object](../docs/your-object.md) has its accuracy, flags and limitations.
#
# ## Takeaways
#
# - The only annotation that you need is a mesh and its unit.
# - Declare the symmetries that are indistinguishable in an image, and no others.
#
# **Exercise.** Render the toy with `any_colour=True`. When is that useful?
#
# <details><summary>Answer</summary>
#
# When the real object's colors differ from the file's, or vary between instances. The network must then rely on shape
# alone, which takes longer to learn.
#
# </details>
#
# Next: [where the time goes](18_where_the_time_goes.ipynb).
