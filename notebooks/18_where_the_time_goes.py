# %% [markdown]
# # Where does the time go?
#
# The paper's supplement compares its speed with HFL-Net's. You will count the FLOPs of each part of its network, remove
# some without changing the output, and measure the end-to-end latency that remains once the network is fast.
#
# *Paper: the supplement's Table 2. About a minute on a laptop; nothing is downloaded. The timings depend on the machine
# that runs this notebook, so compare their ratios.*

# %%
import time
from dataclasses import replace

import numpy as np
import torch
from IPython.display import Markdown
from matplotlib.figure import Figure
from matplotlib_inline.backend_inline import set_matplotlib_formats
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from lcp_core import LCP
from lcp_lab import Estimator, demo
from lcp_lab.inference.runtime import FlatOutputNetwork, accelerated, trace_and_optimize
from lcp_lab.inference.weights import Weights

set_matplotlib_formats("png")
torch.set_grad_enabled(False)
paper_model = LCP.from_preset("lcp-cfm", pretrained=False).eval().requires_grad_(False)
tiny_weights, (sample,) = Weights.load("lcp-plus-tiny"), demo.demo_samples(1)
print(f"An untrained LCP†, and lcp-plus-tiny, on {torch.get_num_threads()} CPU thread(s).")

# %% [markdown]
# ## Count FLOPs first
#
# A 3 × 3 convolution from $c$ channels to $c$, on an $n \times n$ map, takes $9 c^2 n^2$ multiplications and as many
# additions. The output convolution of one FPN has $c = 256$ and $n = 64$. **Predict:** does it cost more or less than
# all eight passes through a decoder layer?

# %%
images, boxes_px = torch.rand(1, 3, 256, 256), dict.fromkeys(("hand", "object"), torch.tensor([[40.0, 40, 200, 200]]))


def count_gflop(module, *inputs):
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        module(*inputs)
    return counter.get_total_flops() / 1e9


conv_gflop = count_gflop(paper_model.backbone.fpns[0].output_conv, torch.rand(1, 256, 64, 64))
assert np.isclose(conv_gflop, 2 * 9 * 256**2 * 64**2 / 1e9)
total_gflop, backbone_gflop = count_gflop(paper_model, images, boxes_px), count_gflop(paper_model.backbone, images)
gflop_by_part = {
    "two FPN output convolutions": 2 * conv_gflop,
    "rest of the backbone": backbone_gflop - 2 * conv_gflop,
    "decoder layers and heads": total_gflop - backbone_gflop,
}

figure = Figure(figsize=(6.5, 1.9), layout="constrained")
axes = figure.subplots()
axes.bar_label(axes.barh(list(gflop_by_part), list(gflop_by_part.values())), fmt=" %.1f")
axes.set_xlabel(f"GFLOP for one 256 px crop of LCP†, {total_gflop:.1f} in total")
axes.set_xlim(0, 1.12 * max(gflop_by_part.values()))
axes.invert_yaxis()
figure

# %% [markdown]
# One convolution costs about as much as the whole decoder, which is the paper's contribution. A faster decoder cannot
# make this network much faster: the backbone must run more efficiently, or be smaller.
#
# ## Optimize the graph
#
# As the paper defines it, the context layer projects the same keys and values twice, for the hand and for the object.
# Every layer's head also runs, although inference uses only the last. `trace_and_optimize` traces one forward pass, and
# applies common subexpression elimination, dead code elimination and constant folding. It also fuses each batch norm
# into its convolution.

# %%
network = FlatOutputNetwork(paper_model)
inputs = (255 * images.permute(0, 2, 3, 1)).byte(), *boxes_px.values()
graph, output_names = trace_and_optimize(network, *inputs)
outputs = dict(zip(output_names, graph(*inputs), strict=True))
assert torch.allclose(outputs["hand.points_px"], network(*inputs)["hand.points_px"], atol=0.01)
operations = [str(node.target) for node in graph.graph.nodes if node.op == "call_function"]
assert not any("batch_norm" in operation for operation in operations)
print(f"The graph predicts the same joints with {len(operations)} operations, none of which is a batch norm.")

# %% [markdown]
# That saves only a few percent of the FLOPs. The main benefit is a static graph that a backend can compile: OpenVINO on
# a CPU, or one CUDA graph on a GPU, where launching a small kernel takes longer than running it.
#
# ## End-to-end latency
#
# We time a whole `Estimator` call. To separate the network from the rest, we wrap the predictor's backend in a timer.


# %%
def measure_latency_ms(weights, **arguments):
    """Return the median duration of an `Estimator` call with `arguments`, and that of its forward passes."""
    estimator, forward_durations_s, durations_s = Estimator(weights), [], []
    backend = estimator.predictor.backend

    def run_timed_backend(*inputs):
        start_s = time.perf_counter()
        output = backend(*inputs)
        forward_durations_s.append(time.perf_counter() - start_s)
        return output

    estimator.predictor.backend = run_timed_backend
    for _ in range(8):
        forward_durations_s.clear()
        start_s = time.perf_counter()
        estimator(sample.image, **arguments)
        durations_s.append((time.perf_counter() - start_s, sum(forward_durations_s)))
    return 1000 * np.median(durations_s[2:], 0)  # the first two calls are the warm-up


openvino_weights = accelerated(tiny_weights, patience_s=0)  # compile at the first call
all_arguments = Estimator(tiny_weights).arguments_from(sample)
hand_arguments = {key: all_arguments[key] for key in ("hand_box", "side", "K")}
latencies_ms = {
    "PyTorch: one hand, box and side given": measure_latency_ms(tiny_weights, **hand_arguments),
    "OpenVINO: the same": measure_latency_ms(openvino_weights, **hand_arguments),
    "OpenVINO: hand and object": measure_latency_ms(openvino_weights, **all_arguments),
}
pytorch_joints_m, openvino_joints_m = (
    Estimator(weights)(sample.image, **hand_arguments).hands[0].joints_cam_m
    for weights in (tiny_weights, openvino_weights)
)
assert np.abs(pytorch_joints_m - openvino_joints_m).max() < 5e-5

total_ms, network_ms = np.array(list(latencies_ms.values())).T
figure = Figure(figsize=(7.5, 2.1), layout="constrained")
axes = figure.subplots()
axes.barh(list(latencies_ms), network_ms, label="network")
axes.barh(list(latencies_ms), total_ms - network_ms, left=network_ms, label="pre- and post-processing")
axes.set(xlabel="ms per image, with lcp-plus-tiny")
axes.invert_yaxis()
figure.legend(loc="outside upper right", ncols=2, frameon=False)
figure

# %% [markdown]
# The two backends agree to within 0.05 mm. The faster the network, the larger the fraction of time in pre- and
# post-processing, which is why latency should be reported end to end.
#
# ## Comparison with the paper
#
# The paper's frame rates are on an RTX 3090 and ours are on this CPU, so they are not comparable.


# %%
def format_parameter_count(model):
    return f"{sum(parameter.numel() for parameter in model.parameters()) / 1e6:.2f}M"


paper_weights = replace(tiny_weights, model=paper_model, view=replace(tiny_weights.view, size_px=256))
paper_rate, tiny_rate = 1000 / measure_latency_ms(paper_weights, **all_arguments)[0], 1000 / total_ms[2]
paper_size, tiny_size = format_parameter_count(paper_model), format_parameter_count(tiny_weights.model)
Markdown(f"""| Network | Source | Parameters | Frames/s | Hardware |
|---|---|---|---|---|
| HFL-Net | The paper | 46.08M | 38 | RTX 3090 |
| LCP† | The paper | 45.36M | 43 | RTX 3090 |
| `lcp-cfm`, our LCP† | Measured here | {paper_size} | {paper_rate:.1f} | CPU, PyTorch |
| `lcp-plus-tiny`, hand and object | Measured here | {tiny_size} | {tiny_rate:.0f} | CPU, OpenVINO |
""")

# %% [markdown]
# With box refinement and test-time augmentation, `lcp-plus-tiny` runs at least nine crops per image where the others
# run one, and it is still much less accurate than the paper's model. [Performance](../docs/performance.md) has the
# speedups at equal accuracy, measured on an idle machine, and [Export](../docs/export.md) covers int8 quantization.
#
# ## Takeaways
#
# - Count FLOPs before you profile. Most of LCP†'s are in its backbone.
# - An optimization that would obscure the model's code belongs in a graph transformation, with a test that the output
#   is unchanged.
#
# **Exercise.** HO3D uses 512 px crops. By what factor does that increase the FLOPs?
#
# <details><summary>Answer</summary>
#
# Nearly four. The backbone and the context layer process four times as many cells. Only the region layers are
# unchanged, since ROIAlign gives them 32 × 32 cells for any crop size.
#
# </details>
#
# Next: [streams and partial labels](19_streams_and_partial_labels.ipynb).
