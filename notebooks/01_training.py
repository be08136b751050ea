# %% [markdown]
# # How is the network trained?
#
# You will write a training loop in ten lines, see what the library's loop adds, and run that one with live curves.
# Finally, you will estimate how long the full recipe would take on your machine.
#
# *Paper: Secs. 3.5 and 4.2. About two minutes on two cores. ImageNet weights (15 MB) are downloaded once.*

# %%
import tempfile
from pathlib import Path

import torch
from matplotlib_inline.backend_inline import set_matplotlib_formats
from PIL import Image
from torch.utils.data import default_collate

from data_prep import open_store
from data_prep.loading import PhotometricAugmenter
from data_prep.synthetic import generate_store
from lcp_core import LCP, LCPLoss, open_hand
from lcp_lab import evaluate, train
from lcp_lab.evaluation import format_scores_text
from lcp_lab.training import RECIPES, LiveView, RunDirectory, compute_seconds_per_step

GPU_COUNT = 0  # 0 trains on the CPU; or 1, 2, 4, 8
STEP_COUNT, BATCH_SIZE = 200, 16
TRAIN_STORE = VAL_STORE = None  # or the paths of stores from `lcp-prep`
OUTPUT_DIRECTORY = None  # or a path, to keep the run and resume it after an interruption

set_matplotlib_formats("jpeg")
torch.manual_seed(0)
temporary_directory = tempfile.TemporaryDirectory()
output_directory, recipe = Path(OUTPUT_DIRECTORY or temporary_directory.name), RECIPES["lcp-tiny"]
train_store = open_store(TRAIN_STORE or generate_store(output_directory / "train", 1000, seed=10))
val_store = open_store(VAL_STORE or generate_store(output_directory / "val", 100, seed=11))
print(f"{len(train_store)} {train_store.manifest.origin['kind']} samples for training, {len(val_store)} for validation")

# %% [markdown]
# ## The network's input
#
# A *store* is a dataset on disk, and a *recipe* is a named training configuration. The two rows below are the same
# eight samples in two epochs. The dataset randomly rotates, shifts and zooms each crop, and it mirrors left hands,
# because the network predicts only right hands. The augmenter then changes color, blur and noise, for a whole batch at
# once. A sample's augmentation parameters are seeded by (seed, epoch, index), so every batch is reproducible.

# %%
dataset = recipe.build_crop_dataset([train_store])
augmenter = PhotometricAugmenter(recipe.augment, recipe.view.size_px)


def load_batch(indices, epoch=0):
    return augmenter.augment_batch(default_collate([dataset[epoch, index] for index in indices]))


rows = [torch.cat([*load_batch(range(8), epoch).images], 2) for epoch in range(2)]
Image.fromarray((255 * torch.cat(rows, 1)).byte().permute(1, 2, 0).numpy())

# %% [markdown]
# ## A minimal training loop
#
# The loss is a weighted sum of six terms, applied to the prediction of every decoder layer:
#
# $$\mathcal{L} = \lambda_\theta \|\theta - \hat\theta\|_2 + \lambda_\beta \|\beta - \hat\beta\|_2
# + \lambda_V \|V - \hat V\|_2 + \lambda_J \|J - \hat J\|_2 + \lambda_{J^h} \|J^h - \hat J^h\|_1
# + \lambda_{J^o} \|J^o - \hat J^o\|_1 \tag{5-7}$$
#
# `LCPLoss` returns the terms by name, in that order: `pose`, `shape`, `vertices`, `joints`, `joints_2d` and
# `keypoints_2d`. The first sanity check for any training loop is that it can overfit a single batch.

# %%
torch.manual_seed(0)
model, loss_function = LCP.from_preset("lcp-tiny").train(), LCPLoss(open_hand())
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
batch = load_batch(range(8))

losses = []
for step in range(41):
    terms = loss_function(model(batch.images, batch.boxes_px), batch.targets)
    loss = sum(terms.values())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    if step % 10 == 0:
        print(f"step {step:2}:", *(f"{name} {term.item():6.1f}" for name, term in terms.items()), sep="  ")
assert losses[-1] < losses[0] / 2

# %% [markdown]
# ## The library's training loop
#
# `train` runs the same steps, and adds what a long run needs:
#
# | Feature | Purpose |
# |---|---|
# | bfloat16, channels-last and a fused optimizer | Speed, on hardware that supports them |
# | One process per GPU, with averaged gradients | Splits the batch without changing the update |
# | Checkpoints, also when you interrupt the kernel | Running the cell again resumes training |
# | The recipe's schedule, optimizer and auxiliary losses | A small model converges faster ([why](../docs/design.md)) |
#
# The curves update during training. Below them are the latest checkpoint's predictions for five validation samples.

# %%
run_directory = output_directory / "run"
weights = train(
    recipe,
    train_store,
    run_directory,
    val=val_store,
    step_count=STEP_COUNT,
    batch_size=BATCH_SIZE,
    checkpoint_every=max(1, STEP_COUNT // 4),
    device="cuda" if GPU_COUNT else "cpu",
    processes=max(1, GPU_COUNT),
    on_log=LiveView(run_directory, val_store[:5]),
)

# %% [markdown]
# **Left:** the weighted loss terms, each summed over the decoder layers. **Middle:** MPJPE decreases first, because
# most of it comes from the hand's global rotation. PA-MPJPE is measured after a Procrustes alignment, which removes
# that rotation, so it decreases only once the model learns the finger poses. **Right:** if `data_s` is not well below
# `step_s`, data loading is a bottleneck.
#
# To judge these errors we need a baseline. The *mean pose* is the same prediction for every image.

# %%
print(format_scores_text(evaluate(val_store, weights)).split("\n\n")[0])

# %% [markdown]
# After a few thousand images, the model has learned the hand's approximate orientation. Its finger poses are no better
# than the mean pose's. Its object accuracy is still below that of the baseline, which only translates each object's
# mean rotation to fill the ground-truth box. Learned queries converge slowly.
#
# ## How long would the full recipe take?

# %%
images_per_s = BATCH_SIZE / compute_seconds_per_step(RunDirectory(run_directory).read_log())
recipe_image_count = recipe.compute_step_count(len(train_store)) * recipe.batch_size
duration_h = recipe_image_count / images_per_s / 3600
print(f"This run trained on {STEP_COUNT * BATCH_SIZE:,} images, at {images_per_s:.0f} images/s.")
print(f"At that throughput, the recipe's {recipe_image_count:,} images would take {duration_h:.1f} hours.")

# %% [markdown]
# This estimate excludes rendering the data, validation and checkpointing. A larger batch has a somewhat higher
# throughput on a CPU and a much higher one on a GPU, so measure again with `BATCH_SIZE = 64` before you plan a run.
#
# ## Takeaways
#
# - The training loop is ten lines. The rest provides speed and the ability to resume.
# - Judge a run by its PA-MPJPE relative to the mean-pose baseline, not by its loss.
#
# **Exercise.** Set `OUTPUT_DIRECTORY`, interrupt the kernel halfway through `train`, and run the cell again. Then
# change `BATCH_SIZE` and run it once more. What happens?
#
# <details><summary>Solution</summary>
#
# The first run saves a checkpoint and stops. The second prints `resumed at step N`, and on a CPU ends with exactly the
# weights of an uninterrupted run. The third raises an error that names the changed setting, because it would be a
# different experiment.
#
# </details>
#
# Next: [your own idea](02_your_own_idea.ipynb).
