# %% [markdown]
# # Ablations: which of LCP's components help?
#
# The paper adds its components one at a time, and reports a gain for each. We repeat that on a task small enough for a
# laptop, and add a second seed. You will see how to run an ablation, and how to distinguish a gain from noise.
#
# *Paper: Sec. 4.3, Tables 1-5. Under a minute on a laptop, since it reads saved results; nothing is downloaded.*
#
# ![Our changes and the paper's](../figures/ablations.png)

# %%
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
from IPython.display import Markdown
from matplotlib_inline.backend_inline import set_matplotlib_formats
from scipy import stats

from data_prep.synthetic import generate_store
from lcp_core import ModelConfig, ablations
from lcp_lab import ablate, classroom
from lcp_lab.analysis import PAPER_ABLATIONS, format_ablation_changes, format_ablation_scores, plot_ablations
from lcp_lab.viz import plot_image_grid

RUNS = None  # or the output directory of your own `lcp ablate`, on any store
DEVICE = "cpu"  # or "cuda"

set_matplotlib_formats("png", "jpeg")
results = classroom.load_ablation_results(RUNS)
print(results.description)

# %% [markdown]
# ## The classroom task
#
# The paper trains each row on DexYCB for 40 epochs. To train one in about 15 minutes on one core, we simplify the task
# and keep the part that the paper is about: a right hand that is heavily occluded by the object that it holds.

# %%
images = [sample.image for sample in classroom.load_grasps(14).samples]
plot_image_grid([images[:7], images[7:]], scale=0.9)

# %% [markdown]
# There are three upright objects with fixed colors. The grasp, skin, lighting and background are random. The network is
# the paper's at a thirtieth of the size, on 96 px crops. The training recipe is ours ([details](../docs/ablations.md)),
# so the rows are comparable with each other, but their scores are not comparable with the paper's.
#
# ## One change at a time
#
# Each row is a model configuration that differs from a reference row in one or two settings:

# %%
configs = {row: asdict(config) for row, config in ablations(ModelConfig()).items()}
table_lines = ["| Table | Row | Reference row | Changed settings |", "|---|---|---|---|"]
for row, ablation in list(PAPER_ABLATIONS.items())[1:]:
    reference, config = configs[ablation.reference_row], configs[row]
    changed_keys = [key for key in config if config[key] != reference[key]]
    if row == "with-context":  # the baseline has no context layer, so it does not read the other keys
        changed_keys = [key for key in changed_keys if key.endswith("_layers")]
    changes = "; ".join(f"`{key}`: {reference[key]} → {config[key]}" for key in changed_keys)
    table_lines.append(f"| {ablation.table} | `{row}` | `{ablation.reference_row}` | {changes} |")
Markdown("\n".join(table_lines))

# %% [markdown]
# The baseline has four region layers, and LCP has one context layer and three region layers, so their depth is equal.
#
# ## Running the ablations
#
# One command trains every row with every seed, evaluates the final weights, and resumes after an interruption:
#
# ```sh
# lcp ablate classroom --data stores/classroom/train --test stores/classroom/test --out runs/classroom --jobs 2 \
#     --rows baseline with-context with-mask lcp lcp-cfm no-joint-queries --seeds 0 1
# ```
#
# `make ablations` renders those stores and runs it. For the paper's model size, pass `dexycb-lcp` and DexYCB's stores.
# Here is the same from Python, with too few steps to learn anything. The second call skips the completed runs.

# %%
settings = {"rows": ["baseline", "lcp"], "seeds": [0], "step_count": 3, "batch_size": 8, "pretrained": False}
with tempfile.TemporaryDirectory() as directory:
    stores = [generate_store(Path(directory, str(seed)), 16, seed, task="classroom") for seed in (50, 51)]
    runs_directory = Path(directory, "runs")
    initial = ablate("classroom", *stores, runs_directory, device=DEVICE, **settings)
    resumed = ablate("classroom", *stores, runs_directory, device=DEVICE, **settings)
    assert resumed.get_metric_values("lcp", "mpjpe_mm") == initial.get_metric_values("lcp", "mpjpe_mm")
    print(*sorted(path.name for path in runs_directory.glob("[!.]*")))

# %% [markdown]
# ## Results
#
# The paper reports one score per row, on DexYCB. Ours are on 1,000 synthetic samples: the mean over seeds, and the
# range.

# %%
Markdown(format_ablation_scores(results))

# %% [markdown]
# Every row is far better than the mean-pose baseline on all three metrics, so each has learned the task. The
# differences between rows are much smaller: all six are within about 1 mm of MPJPE. The other ten rows were not run.
#
# ## Is a difference significant?
#
# Two runs that differ only in their seed reach different scores. A change is evidence only if it moves the score by
# more than that. Two seeds are too few to estimate one row's variance, so we assume that all rows have the same
# variance, and pool them. With $s$ the pooled standard deviation, the 95% confidence interval for the difference
# between two rows of two seeds each is
#
# $$\bar x_a - \bar x_b \;\pm\; t \cdot s \sqrt{\tfrac12 + \tfrac12}$$
#
# where Student's $t$ has one degree of freedom for each pooled row.

# %%
mpjpe_by_row = {row: values for row in PAPER_ABLATIONS if len(values := results.get_metric_values(row, "mpjpe_mm"))}
if mpjpe_by_row and all(len(values) == 2 for values in mpjpe_by_row.values()):
    pooled_std_mm = np.sqrt(np.mean([np.var(values, ddof=1) for values in mpjpe_by_row.values()]))
    margin_mm = stats.t.ppf(0.975, len(mpjpe_by_row)) * pooled_std_mm
    assert np.isclose(results.compute_change(max(mpjpe_by_row), min(mpjpe_by_row), "mpjpe_mm").margin, margin_mm)
    print(f"MPJPE over seeds has s = {pooled_std_mm:.2f} mm, so a difference above {margin_mm:.2f} mm is significant.")

# %% [markdown]
# **Predict:** the paper's four steps gain 0.65, 0.06, 0.16 and 0.69 mm. Which of those would be significant here?

# %%
plot_ablations(results)  # kept as figures/ablations.png

# %%
Markdown(format_ablation_changes(results))

# %% [markdown]
# Each dot is one run, and each cross is the paper's change from its own baseline. In the table, *cannot tell* means
# that our confidence interval includes zero.
#
# - **Two of the paper's findings are reproduced.** The two-stream backbone gains 0.5 mm, although it also has more
#   parameters and more computation. Removing the 2D joint queries costs about as much, and is the only change with a
#   significant effect on PA-MPJPE.
# - **The central finding is not.** The context layer is indistinguishable from the baseline, and the paper's gain of
#   0.65 mm is outside our interval. [The lesson on attention](09_attention_maps.ipynb) gives a likely reason: on such a
#   small crop, the receptive field of the baseline's features already covers enough of the forearm.
# - **The mask and the weight sharing are inconclusive.** Our runs favor the mask and disfavor sharing, but both
#   differences are within the variation over seeds. The paper's own gains for them are smaller than our margin.
# - **No change has a significant effect on the object's score.**
#
# None of this refutes the paper, whose data, model size and training all differ. Also, among 21 intervals, one may
# exclude zero by chance.
#
# ## Takeaways
#
# - Measure the variation over seeds before you interpret any difference.
# - On our small task, the second stream and the 2D queries help, and the context layer shows no gain.
# - A small model can show that an idea works. A negative result on it is weaker evidence.
#
# **Exercise.** With $s$ = 0.15 mm, how many seeds per row are needed to detect the mask's gain of 0.06 mm?
#
# <details><summary>Answer</summary>
#
# With many seeds $t \approx 2$, and the margin is $2 s \sqrt{2 / n}$. That falls to 0.06 mm at $n = 50$, and even then
# the interval would exclude zero only half of the time: the test has 50% power.
#
# </details>
#
# Next: [comparisons and failure cases](11_comparisons.ipynb).
