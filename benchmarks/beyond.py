"""The paper's architecture against LCP+, with the same backbone, store and training time, and tuned learning rates."""

import statistics
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
import tyro

from data_prep.io import files
from data_prep.store.store import Store, open_store
from lcp_core.hand.lookup import hand_models
from lcp_core.presets import PRESETS
from lcp_lab import evaluate
from lcp_lab.inference.weights.io import Weights
from lcp_lab.training.batch_source import build_batch_source
from lcp_lab.training.config import Recipe
from lcp_lab.training.distributed import DistributedContext, open_distributed_context
from lcp_lab.training.init_weights import initialize_model
from lcp_lab.training.loop import VALIDATION_KEYS
from lcp_lab.training.recipes import LCP_TINY_RECIPE, PLUS_TINY_RECIPE
from lcp_lab.training.step import CUDA_GRAPH_WARMUP_STEP_COUNT, CudaGraphTrainStep, TrainStep

type ModelSize = Literal["lcp-plus-tiny", "classroom"]


def build_recipes(size: ModelSize) -> dict[str, Recipe]:
    """Return the compared recipes. They differ in the queries, in the losses of LCP+'s heads and in the dense losses.

    The keys are the values of `model` in the JSON report.
    """
    view = replace(LCP_TINY_RECIPE.view, size_px=96 if size == "classroom" else 128)
    plus = replace(
        PLUS_TINY_RECIPE,
        model=replace(PRESETS[size], adaptive_queries=True),
        view=view,
        augment=replace(
            LCP_TINY_RECIPE.augment,
            hand_box_jitter=0,
            object_box_jitter=0,
            hand_only_probability=0,
            zoom_distribution=PLUS_TINY_RECIPE.augment.zoom_distribution,
            blur_exponent=PLUS_TINY_RECIPE.augment.blur_exponent,
        ),
        schedule="wsd-linear",
    )
    paper_loss = replace(plus.loss, keypoint_heatmap=0, segmentation=0, handedness=0, object_class=0, confidence=0)
    paper_with_dense_losses = replace(
        plus, model=replace(plus.model, adaptive_queries=False), loss=replace(paper_loss, object_coordinates=600)
    )
    paper = replace(paper_with_dense_losses, loss=replace(paper_loss, joint_heatmap=0, object_coordinates=0))
    return {"paper": paper, "paper with dense hints": paper_with_dense_losses, "plus": plus}


class Trainer:
    """Trains from one echo buffer that is filled once from `store`, so that the loader does not limit the step rate."""

    def __init__(
        self, recipe: Recipe, store: Store, context: DistributedContext, batch_size: int, worker_count: int | None
    ) -> None:
        self.store, self.context, self.batch_size = store, context, batch_size
        self.hand_models = hand_models(store.manifest.hand_fingerprint, store.path)
        step_count = len(store) // batch_size
        recipe = replace(recipe, batch_size=batch_size, echo_factor=1, step_count=step_count)
        stride = recipe.get_stride(recipe.build_model(pretrained=False))
        self.source = build_batch_source(recipe, [store], self.hand_models, stride, context)
        with self.source.open_loader(range(step_count), worker_count) as loader:
            for step, patches in enumerate(loader):
                self.source.prepare_step(step, patches)

    def build_train_step(self, recipe: Recipe) -> TrainStep:
        recipe = replace(recipe, batch_size=self.batch_size, echo_factor=1)
        model = initialize_model(recipe, None, None, is_resuming=False)[0]
        step_class = CudaGraphTrainStep if self.context.device.type == "cuda" else TrainStep
        return step_class(model, recipe.build_loss(model, self.hand_models["right"]), recipe, self.context)

    def measure_step_time_s(self, recipes: Mapping[str, Recipe], round_count: int, step_count: int) -> dict[str, float]:
        """Return each recipe's median seconds per step over `round_count` interleaved rounds, after a warm-up round."""
        train_steps = {name: self.build_train_step(recipe) for name, recipe in recipes.items()}
        durations_s: dict[str, list[float]] = {name: [] for name in recipes}
        for count in (CUDA_GRAPH_WARMUP_STEP_COUNT + 3, *[step_count] * round_count):
            for name, train_step in train_steps.items():
                start_s = time.perf_counter()
                for _ in range(count):
                    terms = train_step(self.source, 1e-4)
                torch.stack(list(terms.values())).sum().item()  # synchronize with the device
                durations_s[name].append((time.perf_counter() - start_s) / count)
        return {name: statistics.median(values[1:]) for name, values in durations_s.items()}

    def train_recipe(self, recipe: Recipe, step_count: int) -> Weights:
        train_step = self.build_train_step(recipe)
        for step in range(step_count):
            self.source.prepare_step(step, ())  # only seeds the step, so that all recipes draw the same crops
            train_step(self.source, recipe.compute_learning_rate(step, step_count))
        objects = dict(sorted(self.store.objects.items()))
        return Weights(train_step.model.eval(), recipe.view, objects, self.hand_models["right"].fingerprint)


def score_weights(weights: Weights, store_path: Path) -> dict[str, Any]:
    scores = evaluate(store_path, weights, progress=False)
    return {key: scores[key] for key in (*VALIDATION_KEYS, "mean_pose")}


def main(
    data: Path,
    val: Path,
    test: Path,
    out: Path = Path("benchmarks/beyond.json"),
    size: ModelSize = "lcp-plus-tiny",
    seconds: float = 24,
    rates: tuple[float, ...] = (1e-3, 2e-3, 4e-3),
    batch: int = 128,
    device: str | None = None,
    workers: int | None = None,
) -> None:
    """Select each architecture's learning rate on `val`, and score the selected runs on `test`.

    Args:
        data: The training store.
        val: The validation store.
        test: The test store.
        out: The JSON report, which notebook 14 reads.
        size: The preset of both networks. The classroom preset suits a CPU.
        seconds: The training time of the paper's architecture. The learning rate of LCP+ is tuned at half of it.
        rates: The learning rates to try.
        batch: The batch size.
        device: Such as cuda:1 (default: a GPU if there is one).
        workers: The number of loader processes that fill the buffer.
    """
    with open_distributed_context(device) as context:
        recipes = build_recipes(size)
        trainer = Trainer(recipes["plus"], open_store(data), context, batch, workers)
        step_time_s = trainer.measure_step_time_s(recipes, 9, 10 if context.device.type == "cuda" else 2)
        print("seconds per step:", step_time_s, flush=True)
        runs: list[dict[str, Any]] = []
        report = {
            "machine": context.description,
            "torch": torch.__version__,
            "size": size,
            "batch": batch,
            "runs": runs,
        }
        report |= {
            name: {"count": len(store), **store.manifest.origin}
            for name, store in (("data", trainer.store), ("val", open_store(val)), ("test", open_store(test)))
        }

        def select_learning_rate(name: str, time_fraction: float, learning_rates: tuple[float, ...]) -> float:
            """Train the recipe `name` at each of `learning_rates`, and test the run with the best validation MPJPE."""
            step_count, candidates = max(1, int(time_fraction * seconds / step_time_s[name])), []
            for rate in learning_rates:
                weights = trainer.train_recipe(replace(recipes[name], learning_rate=rate), step_count)
                runs.append(
                    {"model": name, "seconds": step_count * step_time_s[name], "steps": step_count, "rate": rate}
                )
                if len(learning_rates) > 1:
                    runs[-1]["val"] = score_weights(weights, val)
                candidates.append((runs[-1], weights))
            best_run, best_weights = min(candidates, key=lambda x: x[0].get("val", {}).get("mpjpe_mm", 0))
            best_run["test"] = score_weights(best_weights, test)
            files.write_json(out, report)
            print(best_run, flush=True)
            return best_run["rate"]

        paper_rate, plus_rate = select_learning_rate("paper", 1, rates), select_learning_rate("plus", 0.5, rates)
        select_learning_rate("plus", 1, (plus_rate,))
        select_learning_rate("paper with dense hints", 1, (paper_rate,))


if __name__ == "__main__":
    tyro.cli(main)
