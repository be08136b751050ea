# %% [markdown]
# # Is my idea better than LCP?
#
# You will write a custom decoder layer and a custom loss in this notebook, train with them, reload the weights, and
# compare the result with LCP over several seeds. No package needs to be edited.
#
# *Paper: Secs. 3.2, 3.3 and 3.5. About two minutes on two cores; nothing is downloaded.*

# %%
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats
from torch import nn

from data_prep import open_store
from data_prep.synthetic import generate_store
from lcp_core import LCP, open_hand
from lcp_core.extensions import AuxiliaryLoss
from lcp_core.hand import BONES
from lcp_core.model import DecoderLayer, Memory
from lcp_lab import evaluate, train
from lcp_lab.inference.weights import Weights
from lcp_lab.training import RECIPES

DEVICE = "cpu"  # or "cuda"
SEEDS, STEP_COUNT, BATCH_SIZE = (0, 1, 2), 25, 16
TRAIN_STORE = VAL_STORE = None  # or the paths of stores from `lcp-prep`
OUTPUT_DIRECTORY = None  # or a path, to keep the runs

set_matplotlib_formats("png")
temporary_directory = tempfile.TemporaryDirectory()
output_directory, recipe = Path(OUTPUT_DIRECTORY or temporary_directory.name), RECIPES["lcp-tiny"]
train_store = open_store(TRAIN_STORE or generate_store(output_directory / "train", 400, seed=20))
val_store = open_store(VAL_STORE or generate_store(output_directory / "val", 150, seed=21))
print(f"Fine-tuning the pretrained lcp-tiny on {len(train_store)} {train_store.manifest.origin['kind']} samples.")

# %% [markdown]
# ## A custom layer
#
# A decoder layer is any module that takes the queries $Q$, the hidden states $D$ and a `Memory` (the feature map $F$,
# its positional encoding and its attention mask). It returns the new hidden states, and its attention weights or
# `None`.
#
# Our idea is that a query can attend more precisely once it has read the image. So we apply the layer twice, and learn
# a gate $g$ that scales the second update:
#
# $$D' = f(Q, D, F) \qquad D'' = D' + g \odot \big(f(Q, D', F) - D'\big)$$
#
# The gate is initialized to zero. The new layer therefore starts out identical to the paper's, and can reuse its
# pretrained weights.


# %%
class TwoPassLayer(DecoderLayer):
    def __init__(self, config):
        super().__init__(
            config.dim, config.head_count, config.feed_forward_dim, config.dropout, config.position_in_values
        )
        self.gate = nn.Parameter(torch.zeros(config.dim))

    def forward(self, queries, hidden_states, memory, need_weights=False):
        first_states, weights = super().forward(queries, hidden_states, memory, need_weights)
        second_states, _ = super().forward(queries, first_states, memory)
        return first_states + self.gate * (second_states - first_states), weights


dim, layer = recipe.model.dim, TwoPassLayer(recipe.model)
inputs = torch.randn(1, 3, dim), torch.zeros(1, 3, dim), Memory(torch.randn(1, 5, dim), torch.randn(5, dim))
assert torch.equal(layer(*inputs)[0], DecoderLayer.forward(layer, *inputs)[0])

# %% [markdown]
# A model consists of a backbone and branches. We reuse those of LCP, and replace the hand branch's *region layers*,
# which attend to the hand's box.


# %%
def build_custom_model():
    base_model = LCP.from_preset("lcp-tiny", pretrained=False)
    hand_branch, object_branch = base_model.branches.values()
    hand_branch.region_layers = nn.ModuleList(TwoPassLayer(recipe.model) for _ in hand_branch.region_layers)
    return LCP(base_model.backbone, [hand_branch, object_branch])


# %% [markdown]
# ## A custom loss
#
# A loss takes the network's output and the targets, and returns named terms whose sum is minimized. We extend the
# recipe's loss, `AuxiliaryLoss`, which is `LCPLoss` with three auxiliary terms. A loss on joint positions is
# insensitive to the short bones at the fingertips, so we add a term for the direction $b$ of each bone:
#
# $$\mathcal{L}_{bones} = \lambda \cdot \text{mean}\big(1 - \cos(b, \hat b)\big)$$


# %%
def compute_bone_loss(joints_m, target_joints_m):
    start, end = torch.tensor(BONES, device=target_joints_m.device).T
    bones, target_bones = (x[..., end, :] - x[..., start, :] for x in (joints_m, target_joints_m))
    return (1 - F.cosine_similarity(bones, target_bones, dim=-1)).mean()


class BoneDirectionLoss(AuxiliaryLoss):
    def forward(self, output, targets):
        hand = output["hand"]
        joints_m = self.hand_model(hand.rotations[-1], hand.shape[-1]).joints_m
        target_joints_m = self.hand_model(targets.rotations, targets.shape).joints_m
        return super().forward(output, targets) | {"bones": 300 * compute_bone_loss(joints_m, target_joints_m)}


joints_m = torch.randn(21, 3)
assert compute_bone_loss(2 * joints_m, joints_m).abs() < 1e-6  # invariant to scale
assert (compute_bone_loss(-joints_m, joints_m) - 2).abs() < 1e-6  # maximal when every bone is reversed

# %% [markdown]
# ## Train both models with the same settings
#
# Both start from the pretrained weights, and use the same data, step count and seeds. LCP must be fine-tuned too, or
# the gain from the extra steps would be attributed to the idea. `train` lists the tensors that it could not load from
# the initial weights.

# %%
settings = {"step_count": STEP_COUNT, "batch_size": BATCH_SIZE, "learning_rate": 1e-4, "device": DEVICE}
for seed in SEEDS:
    train(recipe, train_store, output_directory / f"lcp-{seed}", init="lcp-tiny", seed=seed, **settings)
    custom_modules = {"model": build_custom_model(), "loss": BoneDirectionLoss(open_hand(), recipe.loss)}
    run_directory = output_directory / f"custom-{seed}"
    train(recipe, train_store, run_directory, init="lcp-tiny", seed=seed, **settings, **custom_modules)

# %% [markdown]
# ## Load and compare
#
# A weights file contains tensors but no code, so we build the custom model again and pass it to `Weights.load`.


# %%
def evaluate_run(name, seed):
    model = build_custom_model() if name == "custom" else None
    return evaluate(val_store, Weights.load(output_directory / f"{name}-{seed}/weights.safetensors", model, DEVICE))


scores = {name: [evaluate_run(name, seed) for seed in SEEDS] for name in ("lcp", "custom")}

figure = Figure(figsize=(7, 2.8), layout="constrained")
for axes, metric in zip(figure.subplots(1, 2), ("mpjpe_mm", "pa_mpjpe_mm"), strict=True):
    errors_mm = np.array([[run[metric] for run in runs] for runs in scores.values()])
    axes.plot(list(scores), errors_mm, "o-", label=[f"seed {seed}" for seed in SEEDS])
    axes.set(title=f"{metric} (mean pose: {scores['lcp'][0]['mean_pose'][metric]:.1f})", xlim=(-0.4, 1.4))
    change_mm, std_mm = (errors_mm[1] - errors_mm[0]).mean(), errors_mm.std(1, ddof=1).max()
    conclusion = "better" if change_mm < -2 * std_mm else "worse" if change_mm > 2 * std_mm else "inconclusive"
    print(f"{metric}: custom minus LCP {change_mm:+.2f}, standard deviation over seeds {std_mm:.2f}: {conclusion}")
axes.legend()
figure

# %% [markdown]
# Each line connects two runs that trained on the same batches. Note the scale of the axes, and compare the slopes of
# the lines with the gaps between them: a change is evidence for an idea only if it clearly exceeds the variation
# between seeds. These are very short runs on synthetic data. They demonstrate the procedure, and say little about the
# idea.
#
# ## Takeaways
#
# - Layers, branches and losses are ordinary PyTorch modules, and `train` and `evaluate` accept custom ones.
# - Compare over several seeds, with equal training budgets. Select on validation data, and use the test data only at
#   the end.
#
# **Exercise.** Suppose that the custom model is better in a long run. What do you still not know?
#
# <details><summary>Solution</summary>
#
# Whether the gain comes from the layer or from the loss: train with each one separately. And whether the layer is
# better at equal cost, since it doubles the computation: compare it with an LCP that has six region layers.
#
# </details>
#
# The next notebooks explain the method one component at a time, starting with
# [the hand model](03_the_hand_model.ipynb).
