# %% [markdown]
# # Should the hand and the object share their features?
#
# In LCP, the context layer, the hand's region layers and the object's region layers all read one feature map. LCP†
# gives each its own: *customized feature maps* (CFM). You will see which modules are duplicated and what that costs,
# trace which loss trains which module, and measure how two identical streams diverge in training.
#
# *Paper: Sec. 3.4, Figure 3 and Table 4. About a minute on two cores; nothing is downloaded.*
#
# ![The two-stream backbone and its three fusion variants](../figures/customised-feature-maps.png)

# %%
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from IPython.display import Markdown
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats
from torch.utils.data import default_collate
from torch.utils.flop_counter import FlopCounterMode

from data_prep import open_store
from data_prep.synthetic import generate_store
from lcp_core import LCP, ablations
from lcp_core.extensions import AuxiliaryLoss
from lcp_lab import classroom, train
from lcp_lab.analysis import PAPER_ABLATIONS
from lcp_lab.training import RECIPES

RUNS = None  # or the output directory of `lcp ablate`, to use its models and its training store
DEVICE = "cpu"  # or "cuda"
STEP_COUNT = 80

set_matplotlib_formats("png", "jpeg")
torch.manual_seed(0)
temporary_directory = tempfile.TemporaryDirectory()
output_directory = Path(temporary_directory.name)
store_path = classroom.get_ablation_store(RUNS, "data")
store = open_store(store_path or generate_store(output_directory / "data", 250, seed=40, task="classroom"))
estimator = classroom.load_ablation_estimator("lcp", RUNS, device="cpu")
base_model = estimator.weights.model
recipe = replace(RECIPES["classroom"], model=base_model.config, view=estimator.weights.view)
dataset = recipe.build_crop_dataset([store])
batch = default_collate([dataset[0, index] for index in range(3)])
images = batch.images.permute(0, 3, 1, 2) / 255
print(f"A trained LCP of width {base_model.config.dim}, and {len(store):,} {store.manifest.origin['kind']} samples.")

# %% [markdown]
# ## The idea
#
# The object is a distractor for the hand's layers, and the hand is one for the object's layers. Two separate backbones
# could each specialize, but the shared context layer would then have to read two unrelated feature spaces. So only the
# middle stages and the feature pyramid network (FPN) are duplicated. The first and last stages stay shared, which keeps
# the two maps similar enough to be fused:
#
# $$F^c = \mathrm{Conv}_{1 \times 1}\big([F^h_{raw}, F^o_{raw}]\big)$$
#
# The context layer attends to $F^c$, and the region layers attend to $F^h_{raw}$ and $F^o_{raw}$. The paper also tests
# two variants: the sum of the two maps (`cfm-sum`), and no fusion (`cfm-separate`).
#
# ## Computational cost
#
# We count at the paper's model size, on PyTorch's `meta` device, whose tensors have shapes but no data:

# %%
rows = ["| Preset | Parameters (M) | Backbone (GFLOP) | Published MPJPE on DexYCB (mm) |", "|---|---|---|---|"]
for name in ("lcp", "cfm-separate", "cfm-sum", "lcp-cfm"):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = LCP.from_preset(name, pretrained=False).eval()
        model.backbone(torch.empty(1, 3, 256, 256))
    parameter_count, gflop = sum(x.numel() for x in model.parameters()), counter.get_total_flops() / 1e9
    rows.append(f"| `{name}` | {parameter_count / 1e6:.2f} | {gflop:.1f} | {PAPER_ABLATIONS[name].mpjpe_mm:.2f} |")
Markdown("\n".join(rows))

# %% [markdown]
# The second stream adds 10M parameters and nearly doubles the backbone's FLOPs, because the shared last stage also
# runs twice. In the paper's results, most of the gain comes from the second stream, and 0.16 mm from the fusion. The
# paper has no single-stream baseline of equal cost.
#
# ## A sum is a special case of a 1 × 1 convolution
#
# The convolution multiplies each cell's concatenated features by one matrix. If that matrix is $[I \mid I]$, the result
# is $F^h_{raw} + F^o_{raw}$: with two channels, $(1, 2)$ and $(10, 20)$ give $(11, 22)$. So `cfm-sum` is `lcp-cfm` with
# one particular set of weights.
#
# With the matrix $\frac{1}{2} [I \mid I]$ and two copies of a trained stream, LCP† should reproduce our trained LCP
# exactly. We build this model, since it tests the whole diagram.

# %%
sum_matrix = torch.eye(2).repeat(1, 2)
assert (sum_matrix @ torch.tensor([1.0, 2, 10, 20])).tolist() == [11, 22]


def build_two_stream_model(base_model, variant):
    """Build the ablation `variant`, with both streams initialized from the single stream of `base_model`."""
    model = LCP.from_config(ablations(base_model.config)[variant], pretrained=False).eval()
    backbone, stages = model.backbone, base_model.backbone.stages
    pairs = [(model.branches, base_model.branches), (backbone.first_stage, stages[0]), (backbone.last_stage, stages[3])]
    for middle_stages, fpn in zip(backbone.middle_stages, backbone.fpns, strict=True):
        pairs += [(middle_stages[0], stages[1]), (middle_stages[1], stages[2]), (fpn, base_model.backbone.fpn)]
    for destination, source in pairs:
        destination.load_state_dict(source.state_dict())
    if backbone.fusion_conv:
        backbone.fusion_conv.weight.data[..., 0, 0] = torch.eye(base_model.config.dim).repeat(1, 2) / 2
        backbone.fusion_conv.bias.data.zero_()
    return model


cfm_model = build_two_stream_model(base_model, "lcp-cfm")
with torch.no_grad():
    output, expected = cfm_model(images, batch.boxes_px), base_model(images, batch.boxes_px)
assert all(torch.allclose(output[name].points_px, expected[name].points_px, atol=1e-2) for name in ("hand", "object"))
print({name: tuple(features.shape) for name, features in output.maps.items()})

# %% [markdown]
# ## Which loss trains which stream?
#
# Does the object loss produce a gradient in the hand stream? Decide for each of the three variants before you run the
# cell.

# %%
loss_function = AuxiliaryLoss(estimator.predictor.hand_models["right"], recipe.loss)
print("Gradient norm of the object loss, at the output convolution of each FPN")
for variant in ("cfm-separate", "cfm-sum", "lcp-cfm"):
    model = build_two_stream_model(base_model, variant)
    loss_function(model(images, batch.boxes_px), batch.targets)["keypoints_2d"].backward()
    gradients = [fpn.output_conv.weight.grad for fpn in model.backbone.fpns]
    hand_norm, object_norm = (0 if gradient is None else gradient.norm() for gradient in gradients)
    print(f"{variant:<14} hand stream {hand_norm:6.1f}   object stream {object_norm:6.1f}")

# %% [markdown]
# Without fusion, the gradient is zero. The hand's map is then never trained to retain information for the object, nor
# the reverse. The paper gives this loss of context as the reason why that variant is the worst of the three. With
# fusion, each loss reaches both streams through $F^c$.
#
# ## How the streams diverge
#
# The streams start as identical copies. We fine-tune for a few steps, and then plot where their features differ.

# %%
settings = {"step_count": STEP_COUNT, "batch_size": 16, "learning_rate": 1e-3, "device": DEVICE}
train(recipe, store, output_directory / "run", model=cfm_model, **settings)
with torch.no_grad():
    maps = cfm_model.cpu()(images, batch.boxes_px).maps
differences = (maps["hand"] - maps["object"]).norm(dim=1) / maps["context"].norm(dim=1).mean()
print(f"Mean relative difference between the streams: {differences.mean():.2f}")

features = torch.stack([maps[name] for name in ("hand", "object", "context")], 1).movedim(2, -1)
pca_basis = torch.pca_lowrank(features.flatten(0, -2), 3)[2]  # shared by all maps
components = (features - features.mean((0, 1, 2, 3))) @ pca_basis
pca_images = (0.5 + components / components.std() / 4).clamp(0, 1)
figure = Figure(figsize=(9.4, 5.3), layout="constrained")
grid = figure.subplots(3, 5, subplot_kw={"xticks": [], "yticks": []})
for index, row_axes in enumerate(grid):
    for axes, image in zip(row_axes[:4], [batch.images[index], *pca_images[index]], strict=True):
        axes.imshow(image)
    heatmap = row_axes[4].imshow(differences[index], vmin=0, vmax=differences.max())
for axes, title in zip(grid[0], ["crop", "$F^h_{raw}$", "$F^o_{raw}$", "$F^c$", "hand minus object"], strict=True):
    axes.set_title(title)
figure.colorbar(heatmap, ax=grid, label="norm, relative to the mean norm of $F^c$", shrink=0.7)
figure

# %% [markdown]
# The three maps are colored by the same three principal components, and they still look similar: they mostly encode
# position. The last column is the difference between the streams. After these few steps, it is about a sixth of the
# mean feature norm, and it covers the whole crop with no clear separation of hand and object. So the two losses do make
# the streams diverge. Whether that reduces the error is tested by the full runs in [the ablations](10_ablations.ipynb).
#
# ## Takeaways
#
# - CFM duplicates the middle of the backbone, and fuses the two maps for the context layer.
# - Fusion lets each loss train both streams. A sum is a special case of the 1 × 1 convolution.
# - CFM nearly doubles the backbone's FLOPs, which a fair comparison must account for.
#
# **Exercise.** `build_two_stream_model(base_model, "cfm-sum")` does not reproduce the trained model's predictions. Why
# not? Does `"cfm-separate"`?
#
# <details><summary>Solution</summary>
#
# The sum of two equal maps is twice the map that the context layer was trained on. `cfm-separate` gives each branch an
# unchanged copy, so it does reproduce them.
#
# </details>
#
# Next: [losses and metrics](08_losses_and_metrics.ipynb).
