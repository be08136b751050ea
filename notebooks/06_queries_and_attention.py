# %% [markdown]
# # How does a query locate a fingertip?
#
# You will start with attention over four numbers, and end with all of LCP, implemented from Eqs. 1-4. Each step is
# checked against the library, and your final implementation runs pretrained weights on an image.
#
# *Paper: Secs. 3.2 and 3.3. A few seconds on a laptop; nothing is downloaded.*
#
# ![The network](../figures/architecture.png)

# %%
import math

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats
from torchvision.ops import roi_align

from lcp_core.geometry import denormalize_points, get_box_corners, project_points
from lcp_core.model import (
    HAND_QUERIES,
    OBJECT_QUERIES,
    DecoderLayer,
    Memory,
    MultiHeadAttention,
    box_to_grid,
    compute_box_mask,
    compute_grid_encoding,
)
from lcp_lab import classroom
from lcp_lab.analysis import get_single_hand
from lcp_lab.viz import ImageTile, draw_overlay, plot_image_grid

RUNS = None  # or the output directory of `lcp ablate`, to use its models and its test store

set_matplotlib_formats("png", "jpeg")
torch.manual_seed(0)
torch.set_grad_enabled(False)
grasps = classroom.load_grasps(40, classroom.get_ablation_store(RUNS), size_px=384)
estimator = classroom.load_ablation_estimator("lcp", RUNS, device="cpu")
model, crop_config = estimator.weights.model, estimator.weights.view
config = model.config
print(f"LCP of width {config.dim} with {config.head_count} heads, on {crop_config.size_px} px crops of {grasps}.")

# %% [markdown]
# ## The input
#
# The network takes a crop and two boxes. The backbone maps the crop to a feature map $F$, which is a grid of *cells*
# with one feature vector each.


# %%
def preprocess_sample(sample):
    side, _ = get_single_hand(sample)
    box_points_px = crop_config.compute_box_points(sample, side, grasps.objects)
    crop, boxes_px = crop_config.make_crop(box_points_px, sample.K, side, image_shape=sample.image.shape)
    image = torch.tensor(crop.warp(sample.image)).permute(2, 0, 1)[None] / 255
    return crop, image, {name: torch.tensor(box, dtype=torch.float32)[None] for name, box in boxes_px.items()}


_, image, boxes_px = preprocess_sample(grasps.samples[1])
F = model.backbone(model.normalize_image(image))["context"]
_, dim, height, width = F.shape

figure = Figure(figsize=(7.4, 3.3), layout="constrained")
image_axes, feature_axes = figure.subplots(1, 2)
image_axes.imshow(image[0].permute(1, 2, 0))
for name, color in (("hand", "C0"), ("object", "C1")):
    image_axes.fill(*get_box_corners(boxes_px[name][0].numpy()).T, fill=False, linewidth=2, label=name, color=color)
image_axes.set(title="crop and boxes")
image_axes.legend(fontsize="small", loc="lower left")
components = torch.pca_lowrank(F[0].flatten(1).T, 3)[0]
feature_axes.imshow((0.5 + components / components.std() / 4).clamp(0, 1).view(height, width, 3))
feature_axes.set(title=f"F: {height} × {width} cells, {dim} channels")
figure

# %% [markdown]
# On the right, each cell's color encodes the first three principal components of its features, so similar colors mean
# similar features. They vary smoothly, because a cell's *receptive field* is much larger than its own 8 × 8 pixels. The
# paper's map has 64 × 64 cells and 256 channels. Ours is smaller, so that the model trains in minutes.
#
# ## Attention is a soft lookup
#
# A query $q$ is compared with each cell's key $k_i$. A softmax converts the scores to weights that sum to one, and the
# output is the weighted mean of the cells' values $v_i$:
#
# $$w = \mathrm{softmax}\big(q\, k^\top / \sqrt{d}\big) \qquad \text{output} = \sum_i w_i v_i$$
#
# Take four cells, and a query that scores $\ln 5$ on the third and 0 on the others. The weights are then 1/8, 1/8, 5/8
# and 1/8. With values of 0, 8, 16 and 24, the output is $(8 + 80 + 24) / 8 = 14$.


# %%
def compute_attention(q, k, v, attention_mask=None):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    if attention_mask is not None:
        scores = scores.masked_fill(~attention_mask, -torch.inf)
    weights = scores.softmax(-1)
    return weights @ v, weights


q, k, v = torch.tensor([[math.log(5)]]), torch.tensor([[0.0], [0], [1], [0]]), torch.tensor([[0.0], [8], [16], [24]])
output, weights = compute_attention(q, k, v)
assert torch.allclose(8 * weights, torch.tensor([1.0, 1, 5, 1])) and torch.allclose(output, torch.tensor(14.0))

# %% [markdown]
# *Multi-head attention* first applies learned linear projections to the queries, keys and values. It then splits the
# channels among several *heads*, each with its own attention weights.


# %%
def apply_attention(module, query, key, value, attention_mask=None):
    projections = module.query(query), module.key(key), module.value(value)
    q, k, v = (x.unflatten(-1, (module.head_count, -1)).transpose(-2, -3) for x in projections)  # head, token, channel
    output, _ = compute_attention(q, k, v, attention_mask)
    return module.output_projection(output.transpose(-2, -3).flatten(-2))


module, queries, features = MultiHeadAttention(dim=8, head_count=2), torch.randn(1, 3, 8), torch.randn(1, 5, 8)
output = apply_attention(module, queries, features, features)
assert torch.allclose(output, module(queries, features, features)[0], atol=1e-6)

# %% [markdown]
# ## Positional encoding
#
# Attention is invariant to the order of the cells: shuffling them does not change the output. So a *positional
# encoding* $E_{pos}$, made of sines and cosines of the row and the column, is added to each cell's key.

# %%
shuffled_features = features[:, torch.randperm(5)]
assert torch.allclose(apply_attention(module, queries, shuffled_features, shuffled_features), output, atol=1e-6)

E_pos = compute_grid_encoding(height, width, dim, F.device)
cell_index = (height // 3) * width + 2 * width // 3
panels = {f"channel {channel}": E_pos[:, channel] for channel in (0, dim // 4, dim // 2)}
panels["similarity to one cell"] = E_pos @ E_pos[cell_index]
figure = Figure(figsize=(8.4, 2.3), layout="constrained")
for axes, (title, values) in zip(figure.subplots(1, 4), panels.items(), strict=True):
    axes.imshow(values.view(height, width))
    axes.set(title=title, xticks=[], yticks=[])
axes.plot(cell_index % width, cell_index // width, "r+")
figure

# %% [markdown]
# The first three panels are single channels, from low (purple) to high (yellow). The last is the dot product of every
# cell's encoding with that of the cell marked in red. It peaks at that cell, so a query that contains a position's
# encoding attends to the area around that position.
#
# ## One decoder layer: $f(Q, D, F, E_{pos})$
#
# Each output of the network has a learned *query* embedding, a row of $Q$, which is the same for every image. The
# matching row of $D$ is its *hidden state*, which starts at zero and accumulates information about the image. A layer
# updates $D$ three times:
#
# 1. **Self-attention:** the queries attend to each other, so that a fingertip can use information from its knuckle.
# 2. **Cross-attention:** they attend to the feature map.
# 3. **Feed-forward network:** a small MLP transforms each hidden state.
#
# Each update is added to $D$ by a residual connection, followed by layer normalization. The paper omits these details,
# so we follow DETR. Our small models differ in one respect (`position_in_values`): $Q$ and $E_{pos}$ are also added to
# the attention's values, not only to its queries and keys.


# %%
def apply_layer(layer, Q, D, F, E_pos, attention_mask=None):
    Q_value, E_value = (Q, E_pos) if layer.position_in_values else (0, 0)
    D = layer.norms[0](D + apply_attention(layer.self_attention, D + Q, D + Q, D + Q_value))
    D = layer.norms[1](D + apply_attention(layer.cross_attention, D + Q, F + E_pos, F + E_value, attention_mask))
    return layer.norms[2](D + layer.feed_forward(D))


layer = DecoderLayer(dim=8, head_count=2, feed_forward_dim=16, dropout=0.0)
Q, D, encoding = torch.randn(1, 3, 8), torch.randn(1, 3, 8), torch.randn(5, 8)
expected, _ = layer(Q, D, Memory(features, encoding))
assert torch.allclose(apply_layer(layer, Q, D, features, encoding), expected, atol=1e-5)
print(f"{len(HAND_QUERIES)} hand queries:", *HAND_QUERIES[:2], "...", *HAND_QUERIES[16:19], "...", sep=" | ")
print(f"{len(OBJECT_QUERIES)} object queries:", *OBJECT_QUERIES[7:9], "...", OBJECT_QUERIES[-1], sep=" | ")

# %% [markdown]
# ## LCP from its four equations
#
# First, both sets of queries pass through the same *context layer* $f_c$. The hand queries attend to the whole map,
# because the forearm and the object both carry information about occluded fingers. The mask $M^o$ restricts the object
# queries to the object's box.
#
# $$D_c^h = f_c(Q^h, D_0^h, F, E_{pos}) \tag{1}$$
#
# $$D_c^o = f_c(Q^o, D_0^o, F \odot M^o, E_{pos}) \tag{2}$$
#
# Then each set passes through its own *region layers*. These attend only to the features in its box, which ROIAlign
# resamples to a fixed grid.
#
# $$D_{cl}^h = f_h(Q^h, D_c^h, F^h, E_{pos}^h) \tag{3}$$
#
# $$D_{cl}^o = f_o(Q^o, D_c^o, F^o, E_{pos}^o) \tag{4}$$

# %%
hand_branch, object_branch = model.branches["hand"], model.branches["object"]
(f_c,), f_h, f_o = hand_branch.context_layers, hand_branch.region_layers, object_branch.region_layers
Q_h, Q_o = hand_branch.queries.embedding, object_branch.queries.embedding
assert object_branch.context_layers[0] is f_c


def flatten_cells(feature_map):
    return feature_map[0].flatten(1).T  # cell, channel


def run_lcp(image, boxes_px, use_context=True):
    F = model.backbone(model.normalize_image(image))["context"]
    box_h, box_o = (box_to_grid(boxes_px[name], config.stride) for name in ("hand", "object"))
    M_o, size = compute_box_mask(box_o, height, width), config.region_size

    F_c = flatten_cells(F if use_context else torch.zeros_like(F))
    D_h = apply_layer(f_c, Q_h, torch.zeros_like(Q_h), F_c, E_pos)  # Eq. 1
    D_o = apply_layer(f_c, Q_o, torch.zeros_like(Q_o), F_c, E_pos, M_o)  # Eq. 2

    F_h, F_o = (flatten_cells(roi_align(F, [box], size, sampling_ratio=2, aligned=True)) for box in (box_h, box_o))
    E_region = compute_grid_encoding(size, size, dim, F.device)
    for layer in f_h:
        D_h = apply_layer(layer, Q_h, D_h, F_h, E_region)  # Eq. 3
    for layer in f_o:
        D_o = apply_layer(layer, Q_o, D_o, F_o, E_region)  # Eq. 4

    hand_output, object_output = hand_branch.heads[-1](D_h[None]), object_branch.heads[-1](D_o[None])  # the FFNs
    joints_px = denormalize_points(hand_output["points"], boxes_px["hand"])
    keypoints_px = denormalize_points(object_output["points"], boxes_px["object"])
    return hand_output["rotations"], joints_px, keypoints_px


rotations, joints_px, keypoints_px = run_lcp(image, boxes_px)
output = model(image, boxes_px)
assert torch.allclose(rotations, output["hand"].rotations[-1], atol=1e-4)
assert torch.allclose(joints_px, output["hand"].points_px[-1], atol=1e-2)
assert torch.allclose(keypoints_px, output["object"].points_px[-1], atol=1e-2)

# %% [markdown]
# That is the whole network, and its output matches that of `lcp_core`. Every layer has its own prediction heads (the
# paper's FFNs), which are all supervised in training, so we can see how the prediction changes from layer to layer.


# %%
def draw_prediction(sample, joints_crop_px, keypoints_crop_px):
    """Return an overlay of the predicted 2D points on `sample`, and the mean joint error in its pixels."""
    crop = preprocess_sample(sample)[0]
    joints_px, keypoints_px = (crop.to_photo(x[0].double().numpy()) for x in (joints_crop_px, keypoints_crop_px))
    target_px = project_points(get_single_hand(sample)[1].joints_cam_m, sample.K)
    error_px = np.linalg.norm(joints_px - target_px, axis=1).mean()
    overlay = draw_overlay(sample.image, sample.K, joints_px=[joints_px], keypoints_px=keypoints_px)
    return ImageTile(overlay, f"joint error {error_px:.0f} px"), error_px


def draw_layer_predictions(sample):
    output = model(*preprocess_sample(sample)[1:])
    points_by_layer = zip(output["hand"].points_px, output["object"].points_px, strict=True)
    return [draw_prediction(sample, *points_px) for points_px in points_by_layer]


predictions = [draw_layer_predictions(sample) for sample in grasps.samples]
tiles = [[tile for tile, _ in row] for row in predictions]
errors_px = np.array([[error_px for _, error_px in row] for row in predictions])  # sample, layer
print(f"Mean 2D joint error by layer, over {grasps}:", *(f"{x:.1f}" for x in errors_px.mean(0)), "px")
plot_image_grid([tiles[1]], ["context layer", *(f"region layer {n + 1}" for n in range(len(f_h)))], scale=1.4)

# %% [markdown]
# The images show one sample, at 384 px, and the line above them gives the mean over all samples. The context layer
# alone already predicts the object's 3D box and the approximate hand pose. The first region layer gives most of the
# remaining improvement, and the last two give little.
#
# ## Is a mask the same as a product?
#
# Eq. 2 multiplies $F$ by the mask, and the paper's text says that this restricts attention to the box. In our four-cell
# example, what weight do you expect for the first two cells if their features are set to zero?

# %%
is_inside = torch.tensor([False, False, True, True])
print("product:", compute_attention(q, k * is_inside[:, None], v * is_inside[:, None])[1][0].numpy().round(3))
print("mask:   ", compute_attention(q, k, v, is_inside)[1][0].numpy().round(3))

# %% [markdown]
# Each still gets 1/8. A zero key has a score of zero, and $e^0 = 1$. The product removes the content of those cells,
# but they still receive weight, which reduces that of the others. We follow the text and mask the scores.
# `masking="product"` in `ModelConfig` implements the equation literally.
#
# ## A failure case
#
# This is the sample with the largest 2D joint error. We also run it with an all-zero feature map as the context layer's
# input.

# %%
ablated_predictions = [
    draw_prediction(sample, *run_lcp(*preprocess_sample(sample)[1:], use_context=False)[1:])
    for sample in grasps.samples
]
ablated_error_px = np.mean([error_px for _, error_px in ablated_predictions])
print(f"Mean 2D joint error: {errors_px[:, -1].mean():.1f} px, and {ablated_error_px:.1f} px with a zeroed context")

worst_index = errors_px[:, -1].argmax()
sample = grasps.samples[worst_index]
target_px = project_points(get_single_hand(sample)[1].joints_cam_m, sample.K)
target_overlay = draw_overlay(sample.image, sample.K, joints_px=[target_px])
row = [target_overlay, tiles[worst_index][-1], ablated_predictions[worst_index][0]]
plot_image_grid([row], ["ground truth", "LCP", "zeroed context"], scale=1.4)

# %% [markdown]
# Few fingers are visible, and the network predicts a typical grasp for the occluded ones. Zeroing the context has
# little effect, on this sample or on average: in this small model, the region layers recover almost the same
# information. [The notebook on attention maps](09_attention_maps.ipynb) investigates this further.
#
# ## Takeaways
#
# - A query is a learned embedding for one output, and cross-attention is how it reads the image.
# - LCP's decoder is seven layers of one type. They differ in which cells they attend to, and in which branches use
#   them.
#
# **Exercise.** $D_0 = 0$, and $Q$ is the same for every image. At which line of `apply_layer` does the context layer
# first depend on the image?
#
# <details><summary>Solution</summary>
#
# At the cross-attention. The self-attention before it depends only on $Q$, so the context layer uses exactly the same
# queries for every image. The paper lists this as its limitation.
#
# </details>
#
# Next: [customized feature maps](07_customised_feature_maps.ipynb).
