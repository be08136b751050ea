"""`lcp_lab.ablate`: trains and scores the paper's ablations over several seeds, and keeps one table of results."""

import multiprocessing
import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.io import files
from data_prep.store.sample_set import SampleSet
from data_prep.store.store import Store, open_store
from data_prep.workers import initialize_worker, limit_worker_count
from lcp_core.errors import InputError, require_choice, require_in_range
from lcp_core.hand.lookup import require_same_hand_model
from lcp_core.presets import ModelConfig, ablations
from lcp_lab.analysis.ablation_report import format_ablation_report
from lcp_lab.analysis.ablation_results import STORES_FILE, AblationResults, AblationRun, get_ablation_run_directory
from lcp_lab.evaluation.evaluate import evaluate
from lcp_lab.training.config import Recipe
from lcp_lab.training.data_settings import find_settings_unused_by_data
from lcp_lab.training.recipes import get_recipe
from lcp_lab.training.run import RunDirectory, migrate_stored_recipe
from lcp_lab.training.settings import (
    UnusedSettings,
    apply_overrides,
    describe_setting_differences,
    find_changed_settings,
    find_unused_settings,
    reject_unused_settings,
    resolve_overrides,
    validate_choices,
)
from lcp_lab.training.train import StoreLike, find_settings_unused_by_arguments, train

ABLATED_SETTINGS = (
    *("cfm", "context_layers", "region_layers", "share_context", "share_regions"),
    *("hand_context_boxes", "object_context_boxes", "hand_uses_full_map", "joint_queries"),
)
"""The model settings that the rows vary. If the recipe changed one, the rows would not match their names."""


@dataclass(frozen=True)
class _AblationStudy:
    recipe: Recipe
    train_store: Store
    test_store: Store
    output_directory: Path
    train_options: dict[str, Any]

    def get_row_recipe(self, row: str) -> Recipe:
        return replace(self.recipe, model=ablations(self.recipe.model)[row])

    def find_unused_settings(self, rows: Collection[str]) -> UnusedSettings:
        """Return the settings that have no effect on any of `rows`."""
        first, *others = (find_unused_settings(self.get_row_recipe(row)) for row in rows)
        return {name: reason for name, reason in first.items() if all(name in unused for unused in others)}

    def find_settings_unused_by_inputs(self, names: Collection[str] | None = None) -> UnusedSettings:
        """Return the settings that the arguments, or for `names` (default: all) the data, leave without effect."""
        unused_settings = find_settings_unused_by_arguments(self.recipe, has_stores=True)
        if self.recipe.stream:  # each run opens its own stream, so the data is not known here
            return unused_settings
        return unused_settings | find_settings_unused_by_data(self.recipe, [self.train_store], names=names)

    def train_and_score(self, row: str, seed: int) -> AblationRun:
        # A setting may apply to only some of the rows, so `train` must not reject it.
        recipe = replace(self.get_row_recipe(row), seed=seed).make_baseline()
        run = RunDirectory(get_ablation_run_directory(self.output_directory, row, seed))
        print(f"training {row}, seed {seed}", flush=True)
        weights = train(recipe, self.train_store, run.path, **self.train_options)
        scores = evaluate(self.test_store, weights, progress=False)
        return AblationRun(row, seed, asdict(recipe.model), run.commit, run.training_s, scores)


def ablate(
    recipe: Recipe | str,
    data: StoreLike,
    test: StoreLike,
    out: str | os.PathLike,
    rows: Sequence[str] = (),
    seeds: Sequence[int] = (0, 1),
    *,
    jobs: int = 1,
    processes: int = 1,
    device: str | None = None,
    checkpoint_every: int = 500,
    **settings: Any,
) -> AblationResults:
    """Train each of `rows` with each of `seeds` on `data`, in `out/ROW/seed-N`, and score its last step on `test`.

    `out/results.json` and `out/results.md` are rewritten after every run. A second call resumes, and may add rows and
    seeds.

    Args:
        recipe: Its model is the row "lcp", from which the others are derived.
        rows: Names from `lcp_core.presets.ablations`; all 16 by default.
        jobs: The number of concurrent runs, which share the CPU's cores or one GPU.
        processes: The number of GPUs or cores that each run trains on.
        settings: Overrides of the recipe's fields, as for `train`. One that affects none of `rows` is an `InputError`.
    """
    overrides = resolve_overrides(settings)
    base_recipe = apply_overrides(get_recipe(recipe), overrides)
    if not isinstance(base_recipe, Recipe):
        raise InputError("ablations are derived from plain LCP, and this recipe trains a detector")
    train_store, test_store, output_directory = open_store(data), open_store(test), Path(out)
    train_options = {"processes": processes, "device": device, "checkpoint_every": checkpoint_every}
    study = _AblationStudy(base_recipe, train_store, test_store, output_directory, train_options)
    rows = rows or list(ablations(base_recipe.model))
    require_in_range("jobs", jobs, 1, 1024)
    _validate_study(study, rows, seeds, overrides)

    with files.lock_directory(output_directory):
        results = _open_results(study)
        store_paths = {"data": str(train_store.path.resolve()), "test": str(test_store.path.resolve())}
        files.write_json(output_directory / STORES_FILE, store_paths)
        finished_runs = {(run.row, run.seed) for run in results.runs}
        requested_runs = dict.fromkeys((row, seed) for seed in seeds for row in rows)
        pending = [pair for pair in requested_runs if pair not in finished_runs]

        def record_result(run: AblationRun) -> None:
            results.runs.append(run)
            files.write_bytes(output_directory / "results.md", format_ablation_report(results).encode())
            results.save(output_directory / "results.json")
            print(f"scored {run.row}, seed {run.seed}", flush=True)

        if (job_count := min(jobs, len(pending))) <= 1:
            for pair in pending:
                record_result(study.train_and_score(*pair))
        else:
            _run_concurrently(study, pending, job_count, record_result)
    return results


def _validate_study(
    study: _AblationStudy, rows: Sequence[str], seeds: Sequence[int], override_names: Collection[str]
) -> None:
    recipe, train_store, test_store = study.recipe, study.train_store, study.test_store
    validate_choices(recipe)
    for row in rows:
        require_choice("row", row, ablations(recipe.model))
    for seed in seeds:
        require_in_range("seed", seed, 0, 2**63)
    if not seeds or recipe.seed or "seed" in override_names:
        raise InputError("name at least one seed, and name it in `seeds` (--seeds), not in `seed` (--seed)")
    if changed_names := [
        name for name in ABLATED_SETTINGS if getattr(recipe.model, name) != getattr(ModelConfig(), name)
    ]:
        raise InputError(
            f"ablations are derived from plain LCP, and the rows set model.{changed_names[0]}: "
            "start from a recipe such as dexycb-lcp or classroom"
        )
    reject_unused_settings(recipe, {*override_names, *find_changed_settings(recipe)}, study.find_unused_settings(rows))
    reject_unused_settings(recipe, override_names, study.find_settings_unused_by_inputs(override_names))
    require_same_hand_model({store.path: store.manifest.hand_fingerprint for store in (train_store, test_store)})
    overlap_count = SampleSet.from_stores([train_store]).count_overlap(test_store)
    if overlap_count or _have_same_first_sample(train_store, test_store):
        raise InputError(
            f"{test_store.path} holds the same samples as {train_store.path} "
            f"({overlap_count or 'at least 1'} of its {len(test_store)}): score on a store that is not trained on"
        )


def _have_same_first_sample(first_store: Store, second_store: Store) -> bool:
    """Compare the first hand poses, which also detects a copy in another kind of store, or with resized images."""
    first, second = first_store[0].hands, second_store[0].hands
    return any(np.allclose(first[side].joints_cam_m, second[side].joints_cam_m) for side in first.keys() & second)


def _open_results(study: _AblationStudy) -> AblationResults:
    """Load or create the study's results. All runs must share one recipe and the same data, to be comparable."""
    directory, path = study.output_directory, study.output_directory / "results.json"
    settings = {
        "recipe": {name: value for name, value in asdict(study.recipe).items() if name != "seed"},
        "data": asdict(study.train_store.manifest),
        "test": asdict(study.test_store.manifest),
    }
    if path.is_file():
        results = AblationResults.load(path)
        stored_settings = results.settings | {"recipe": migrate_stored_recipe(results.settings["recipe"])}
        unused = study.find_unused_settings(ablations(study.recipe.model)) | study.find_settings_unused_by_inputs()
        unused_names = [f"recipe.{name}" for name in unused]
        if not (differences := describe_setting_differences(stored_settings, settings, unused_names)):
            return replace(results, settings=settings)
        if results.runs or any(directory.glob("*/*/*.safetensors")):  # otherwise, the first attempt saved nothing
            raise InputError(f"{directory} holds other ablations ({'; '.join(differences)}); choose a new directory")
    elif not files.is_directory_empty(directory):
        raise InputError(f"{directory} holds other files; choose a new directory")
    results = AblationResults(settings, [])
    results.save(path)
    return results


def _run_concurrently(
    study: _AblationStudy, pending: list[tuple[str, int]], job_count: int, on_result: Callable[[AblationRun], None]
) -> None:
    """Run each (row, seed) of `pending` in a pool of `job_count` processes.

    A run is submitted only when a worker is free, since an interrupted worker would otherwise start the next one.
    """
    job_count = limit_worker_count(job_count)
    thread_count, queue = max(1, (os.process_cpu_count() or 1) // job_count), iter(pending)
    initializer = partial(initialize_worker, thread_count=thread_count)
    with ProcessPoolExecutor(job_count, multiprocessing.get_context("spawn"), initializer) as executor:
        try:
            running_futures = {executor.submit(study.train_and_score, *pair) for pair in islice(queue, job_count)}
            while running_futures:
                completed_futures, running_futures = wait(running_futures, return_when=FIRST_COMPLETED)
                for future in completed_futures:
                    on_result(future.result())
                running_futures |= {
                    executor.submit(study.train_and_score, *pair) for pair in islice(queue, len(completed_futures))
                }
        except BaseException:
            executor.terminate_workers()  # on SIGTERM, each run saves a checkpoint
            raise
